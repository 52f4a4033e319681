from support import servers


def test_the_environment_and_the_engine_are_chosen_in_order(project):
    project.declare('source("s/a", run=lambda ctx: [{"n": 1}])')
    project.write(
        "other.json", '{"environment": "filed", "bindings": {"warehouse": {"config": {"root": "warehouse"}}}}'
    )
    project.run("--bindings", "other.json")
    project.variables["PUPPI_ENV"] = "varied"
    project.run("--local", "--bindings", "other.json")
    project.run("--local", "--env", "flagged")
    assert sorted(folder.name for folder in (project.root / "warehouse").iterdir()) == ["filed", "flagged", "varied"]
    assert "cannot name an environment" in project.fails("run", "--local", "--env", "../x")
    assert "--local" in project.fails("run", "--local", "--engine-url", "http://127.0.0.1:1", code=2)


SIMPLE = """
    source("s/a", run=lambda ctx: [{"n": 1, "from": os.getcwd()}])
    model("m/b", sql='select n + 1 as n from {{ input("s/a") }}')
"""


def test_a_chosen_server_never_falls_back(project):
    project.declare(SIMPLE)
    assert "Cannot reach the engine" in project.fails(
        "run", "--engine-url", f"http://127.0.0.1:{servers.free_ports(1)[0]}"
    )
    assert "bindings.local.json. Edit that file" in project.fails("env", "unbind", "warehouse")
    assert project.json("runs") == []
