"""A server's tokens, its shutdown, its shared state, and `puppi dev`."""

import contextlib
import os
import signal
import stat

import pytest

from support import servers
from support.engines import Server
from support.projects import mentions
from support.servers import wait_for

SIMPLE = """
    source("s/a", run=lambda ctx: [{"n": 1, "from": os.getcwd()}])
    model("m/b", sql='select n + 1 as n from {{ input("s/a") }}')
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


@pytest.mark.long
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
    watching = """
        from puppi.plugin import generate
        generate(lambda build: (build.watch("../other"), build.warn("a.yml", Path("../other/a.yml").read_text())))
    """
    project.write("../other/a.yml", "first words")
    project.declare(SIMPLE, watching)
    with contextlib.closing(Server(project, "dev", "--no-schedules")) as server:
        project.run()
        project.variables["PUPPI_ENGINE_URL"] = server.url
        assert project.run()["m/b"] == "skipped"
        project.edit("n + 1", "n + 2")
        wait_for(lambda: server.command.said().count("Stale: m/b") == 2)
        project.write("../other/a.yml", "later words")
        wait_for(lambda: "later words" in server.command.said())
        project.edit('model("m/b"', 'model(("m/b"')
        wait_for(lambda: mentions(server.command.said(), "SyntaxError", "last good deployment"))
        project.run()
        assert (project.rows("m/b"), project.rows("s/a")[0]["from"]) == ([{"n": 3}], str(project.root))
