"""Deployments, environments, secrets, tokens, and a server's life."""

import base64
import contextlib
import io
import json
import os
import signal
import stat
import zipfile

import pytest

from support import servers
from support.engines import Server
from support.projects import Pipeline, mentions
from support.servers import wait_for

SIMPLE = """
    source("s/a", run=lambda ctx: [{"n": 1, "from": os.getcwd()}])
    model("m/b", sql='select n + 1 as n from {{ input("s/a") }}')
"""
SECRET = "correct horse battery"
USING_A_SECRET = """
    class Client:
        def __init__(self, config, secrets):
            self.values = config | secrets

    adapter(type="api", client=Client, config_schema={"port": "integer"}, secret_fields=["key"])

    @source("s/a")
    def a(ctx):
        values = ctx.connection("api").values
        ctx.log(values["key"])
        return [{"port": values["port"], "key": values["key"][::-1], "env": [n for n in os.environ if n in NAMES]}]

    NAMES = ("PUPPI_API_TOKEN", "PUPPI_SECRET_KEY")
"""


def waiting(project):
    return f"""
        @source("s/slow", mode="append", cursor="n")
        def slow(ctx):
            Path({str(project.root)!r}, "started").touch()
            while not Path({str(project.root)!r}, "go").exists():
                time.sleep(0.02)
            return [{{"n": 1}}]
    """


def finished(server, count=1):
    return wait_for(lambda: (runs := server.runs()) and sum(bool(run["finished_at"]) for run in runs) >= count and runs)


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


def test_secrets_are_encrypted_and_never_come_back(project, serve):
    project.connect("api", "api")
    project.declare(USING_A_SECRET)
    server = serve().take(project)
    project.json("env", "create", "dev")
    project.json("deploy")
    for arguments, words in {
        ("api", "--config", '{"prot": 1}'): "Did you mean 'port'",
        ("api", "--config", json.dumps({"port": 1, "key": SECRET})): "--secret-ref key=NAME",
        ("apy",): "Did you mean 'api'",
    }.items():
        assert words in project.fails("env", "bind", *arguments)
    assert SECRET not in project.fails("env", "secret", "k", SECRET, code=2)

    bindings = {
        "warehouse": {"config": {"root": "w"}},
        "api": {"config": {"port": {"env": "PORT"}}, "secret_refs": {"key": "k"}},
    }
    project.write("prod.json", json.dumps({"bindings": bindings, "secrets": {"k": {"env": "KEY"}}}))
    assert "KEY is not set" in project.fails("env", "apply", "prod.json")
    project.variables |= {"PORT": "81", "KEY": "an earlier one"}
    project.json("env", "apply", "prod.json")
    assert project.start("env", "secret", "k", stdin=f"{SECRET}\n").result().code == 0
    said = "".join(str(project.puppi(*command.split())) for command in ("run", "logs", "env show", "env list --json"))
    assert project.rows("s/a") == [{"port": 81, "key": SECRET[::-1], "env": []}]
    assert "key=k" in said and SECRET not in said + server.command.said()
    assert not [file for file in server.root.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()]
    assert stat.S_IMODE((server.root / ".puppi-server/secret.key").stat().st_mode) == 0o600

    project.json("env", "unbind", "api")
    assert "is not bound" in project.fails("run")
    refused = Pipeline(server.root).start("serve", "--port", "0", PUPPI_SECRET_KEY="another").result()
    assert (refused.code, "another key" in refused.err) == (1, True)


def test_the_generated_token_is_found_on_its_own_machine(project, serve, tmp_path):
    project.variables["PUPPI_ENGINE_URL"] = serve(PUPPI_API_TOKEN="").url
    made = project.puppi("token", "create", "bi", "--scope", "read").out.strip()
    assert [stat.S_IMODE(file.stat().st_mode) for file in tmp_path.glob("state/puppi/*")] == [0o600]
    assert made.encode() not in b"".join(file.read_bytes() for file in tmp_path.glob("server/.puppi-server/state.db*"))
    assert project.start("env", "list", PUPPI_API_TOKEN=made).result().code == 0
    assert "scope admin" in project.start("token", "list", PUPPI_API_TOKEN=made).result().err
    project.json("token", "revoke", "bi")
    assert "revoked" in project.start("env", "list", PUPPI_API_TOKEN=made).result().err
    assert [bool(token["revoked_at"]) for token in project.json("token", "list")] == [False, True]


def test_a_chosen_server_never_falls_back(project):
    project.declare(SIMPLE)
    assert "Cannot reach the engine" in project.fails(
        "run", "--engine-url", f"http://127.0.0.1:{servers.free_ports(1)[0]}"
    )
    assert "bindings.local.json. Edit that file" in project.fails("env", "unbind", "warehouse")
    assert project.json("runs") == []


@pytest.mark.parametrize(("signals", "status"), [(1, "succeeded"), (2, "cancelled")])
def test_sigterm_drains(project, serve, signals, status):
    project.declare(waiting(project))
    server = serve().host(project)
    watching = project.start("run")
    wait_for((project.root / "started").exists)
    os.kill(server.command.pid, signal.SIGTERM)
    wait_for(lambda: server.api.get("/health").status_code == 503)
    assert project.json("run", "--no-wait")["status"] == "queued"
    os.kill(server.command.pid, signal.SIGTERM) if signals == 2 else project.write("go", "")
    assert (f"Run 1 {status}" in watching.result().out, server.command.wait(60)) == (True, 0)
    project.write("go", "")
    assert [run["status"] for run in finished(serve(), 2)] == ["succeeded", status]


def test_two_engines_share_a_postgres_state_and_outlive_its_restart(project, serve, tmp_path):
    project.declare(waiting(project))
    project.connect("warehouse", "filesystem", {"root": str(tmp_path / "shared")})
    with servers.postgres("fsync=off") as state:
        first = serve("--state", state.url, folder="first").host(project)
        project.json("run", "--no-wait")
        wait_for((project.root / "started").exists)
        second = serve(folder="second", PUPPI_STATE_URL=state.url).take(project)
        state.stop()
        assert second.api.get("/health").status_code == 503
        state.start()
        project.write("go", "")
        assert finished(second)[0]["status"] == "succeeded"

        # Only the first is free to take the next run, and it dies with that run's lock.
        for name in ("go", "started"):
            (project.root / name).unlink()
        second.command.kill()
        first.take(project)
        project.json("run", "--no-wait")
        wait_for((project.root / "started").exists)
        third = serve("--state", state.url, folder="second").take(project)
        first.command.kill()
        project.write("go", "")
        assert project.run() == {"s/slow": "unchanged"}
        assert [run["status"] for run in third.runs()] == ["succeeded", "failed", "succeeded"]
        assert project.rows("s/slow") == [{"n": 1}]
        assert servers.PASSWORD not in first.command.said() + second.command.said()


def test_dev_deploys_each_save_and_keeps_the_last_good_one(project):
    project.declare(SIMPLE)
    with contextlib.closing(Server(project, "dev", "--no-schedules")) as server:
        project.run()
        project.variables["PUPPI_ENGINE_URL"] = server.url
        assert project.run()["m/b"] == "skipped"
        project.edit("n + 1", "n + 2")
        wait_for(lambda: server.command.said().count("Stale: m/b") == 2)
        project.edit('model("m/b"', 'model(("m/b"')
        wait_for(lambda: mentions(server.command.said(), "SyntaxError", "last good deployment"))
        project.run()
        assert (project.rows("m/b"), project.rows("s/a")[0]["from"]) == ([{"n": 3}], str(project.root))
