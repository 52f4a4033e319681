import base64
import io
import zipfile

import pytest

SIMPLE = """
    source("s/a", run=lambda ctx: [{"n": 1, "from": os.getcwd()}])
    model("m/b", sql='select n + 1 as n from {{ input("s/a") }}')
"""


def test_deployments_are_immutable_and_say_what_is_stale(project, serve):
    project.declare(SIMPLE)
    server = serve().take(project)
    assert "puppi env create" in project.fails("deploy")
    project.json("env", "create", "dev")
    assert "puppi deploy" in project.fails("run")
    first = project.json("deploy")
    assert (first["added"], project.json("deploy")["id"]) == (["s/a", "m/b"], first["id"])
    assert "puppi env bind warehouse" in first["warnings"][0] and "is not bound" in project.fails("run")
    project.json("env", "bind", "warehouse", "--config", '{"root": "data"}')
    project.run()
    assert project.rows("s/a")[0]["from"].startswith(str(server.root))

    project.edit("n + 1", "n + 2")
    assert project.run()["m/b"] == "skipped"
    second = project.json("deploy", "--no-activate")
    assert (second["stale"], project.stale()) == ([{"asset": "m/b", "reasons": ["definition_changed"]}], {})
    assert "m/b its code changed" in " ".join(project.puppi("activate", second["id"]).out.split())
    assert project.rows("m/b") == [{"n": 2}]
    assert project.json("run")["deployment"] == second["id"]
    assert project.rows("m/b") == [{"n": 3}]


def test_a_rejected_deployment_changes_nothing(project, serve, tmp_path):
    project.declare(SIMPLE)
    serve().host(project)
    before = project.json("deployments")
    project.write("data.txt", "s/x")
    for code, words in {
        'source("s/z", run=print, schedule={"every": "1d", "timezone": "Europe/Pariss"})': "mean 'Europe/Paris'",
        "def lazy():\n    import only_on_my_laptop": "only_on_my_laptop (src/pipeline.py:",
        'source(Path("data.txt").read_text(), run=print)': "FileNotFoundError",
    }.items():
        project.declare(SIMPLE, code)
        assert words in project.fails("deploy")
    project.declare(SIMPLE, "try:\n    import optional\nexcept ImportError:\n    pass")
    project.connect("odd", "undescribed")
    assert "puppi-adapter-undescribed" in project.fails("deploy")
    assert project.json("deployments") == before


@pytest.mark.parametrize(
    ("name", "size", "words"),
    [
        ("../../escaped.py", 1, "leaves its folder"),
        ("{folder}/escaped.py", 1, "leaves its folder"),
        ("big.py", 60_000_000, "limit"),
    ],
)
def test_a_bundle_stays_in_its_folder_and_its_limits(project, serve, tmp_path, name, size, words):
    project.declare(SIMPLE)
    server = serve().host(project)
    bundle = io.BytesIO((project.root / "dist/bundle.zip").read_bytes())
    with zipfile.ZipFile(bundle, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name.format(folder=tmp_path), b" " * size)
    body = {
        "manifest": (project.root / "dist/manifest.json").read_text(),
        "bundle": base64.b64encode(bundle.getvalue()).decode(),
    }
    response = server.api.post("/environments/dev/deployments", json=body)
    assert (response.status_code, words in response.json()["error"]) == (400, True)
    assert not list(tmp_path.rglob("escaped.py"))


def test_a_deployment_that_an_activation_names_outlasts_its_runs(project, monkeypatch):
    for number in (*range(12), 0, 12):
        project.declare(f'source("s/a", run=lambda ctx: [{{"n": {number}}}])')
        project.run()
    oldest = project.json("deployments")[-1]["id"]
    monkeypatch.setattr("puppi.engine.versions.retention.RUN_DAYS", 0)
    project.json("gc")
    kept = [each["id"] for each in project.json("deployments")]
    assert (len(kept), kept[-1]) == (11, oldest)
