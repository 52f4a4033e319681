import json
import os
import signal
import subprocess
import sys

import pexpect
import pytest

from support.projects import mentions
from support.servers import is_gone, wait_for

WAITING = """
    @source("s/slow")
    def slow(ctx):
        Path("pid.new").write_text(str(os.getpid()))
        Path("pid.new").rename("pid")
        while fed():
            time.sleep(0.05)
        return [{"n": 1}]

    model("m/after", sql='select * from {{ input("s/slow") }}')
"""


@pytest.mark.processes
def test_each_fault_stays_with_its_asset(project):
    project.declare("""
        def helper():
            raise KeyError("mine")

        source("s/raises", run=lambda ctx: helper())
        source("s/crashes", run=lambda ctx: os._exit(3))
        source("s/exits", run=lambda ctx: exit(0))
        source("s/hangs", timeout="0.3s", run=lambda ctx: time.sleep(600))
        source("s/fine", run=lambda ctx: [{"n": 1}])
        model("m/sql", sql='select nope from {{ input("s/fine") }}')
        model("m/blocked", sql='select * from {{ input("s/raises") }}')
        model("m/fine", sql='select * from {{ input("s/fine") }}')
    """)
    attempts = project.attempts(code=1)
    assert {key: attempts[key]["status"] for key in ("m/blocked", "m/fine", "s/exits")} == {
        "m/blocked": "blocked",
        "m/fine": "materialized",
        "s/exits": "failed",
    }
    assert mentions(attempts["s/raises"]["error"], "KeyError", "src/pipeline.py", "in helper")
    assert "puppi" not in attempts["s/raises"]["error"]
    assert "exited with code 3" in attempts["s/crashes"]["error"]
    assert "timeout" in attempts["s/hangs"]["error"]
    assert mentions(attempts["m/sql"]["error"], "nope", "src/pipeline.py")
    assert [key for key, asset in project.assets().items() if asset["latest"]] == ["s/fine", "m/fine"]


def test_only_transient_faults_are_tried_again(project):
    project.declare("""
        def failing(name, error, times):
            def run(ctx):
                ctx.emit({"n": 1})
                with open(name, "a") as file:
                    if file.write("x") + file.tell() <= times + 1:
                        raise error("not now")
            return run

        source("s/once", run=failing("once", ConnectionError, 1))
        source("s/always", retries=1, run=failing("always", TransientError, 9))
        source("s/bug", run=failing("bug", ValueError, 9))
    """)
    found = {key: (attempt["status"], attempt["tries"]) for key, attempt in project.attempts(code=1).items()}
    assert found == {"s/once": ("materialized", 2), "s/always": ("failed", 2), "s/bug": ("failed", 1)}
    assert project.rows("s/once") == [{"n": 1}]


def test_independent_assets_run_at_once(project):
    project.declare("""
        def meeting(mine, other):
            def run(ctx):
                Path(mine).touch()
                while not Path(other).exists():
                    time.sleep(0.02)
                return [{"pid": os.getpid()}]
            return run

        source("s/a", timeout="60s", run=meeting("a", "b"))
        source("s/b", timeout="60s", run=meeting("b", "a"))
    """)
    project.run("--jobs", "2")
    assert project.rows("s/a") != project.rows("s/b")


@pytest.mark.parametrize("how", ["ctrl-c", "kill"])
def test_a_stopped_run_leaves_nothing_to_clear(project, how):
    project.declare(WAITING)
    project.feed(True)
    command = [sys.executable, "-m", "puppi_cli", "-C", project.root, "run"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        wait_for((project.root / "pid").exists)
        process.send_signal(signal.SIGKILL if how == "kill" else signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    wait_for(lambda: is_gone((project.root / "pid").read_text()))
    status = project.json("status")
    expected = "failed" if how == "kill" else "cancelled"
    assert (status["status"], {attempt["status"] for attempt in status["attempts"]}) == (expected, {expected})
    assert set(project.load(False).values()) == {"materialized"}


@pytest.mark.processes
def test_logs_and_the_trace_land_on_the_attempt(project):
    project.declare("""
        import logging
        print("while loading")

        @source("s/a")
        def a(ctx):
            with ctx.telemetry.span("fetch", page=1):
                ctx.log("by ctx", level="debug")
                print("by print [red]\\x1b[2J")
                logging.warning("by logging")
            ctx.telemetry.gauge("lag", 2.5)
            return [{"n": 1}]
    """)
    result = project.puppi("run", "--json")
    assert json.loads(result.out)["status"] == "succeeded"
    assert "\x1b" not in result.err
    lines = project.json("logs")
    assert [(line["level"], line["message"][:10]) for line in lines[:3]] == [
        ("debug", "by ctx"),
        ("info", "by print ["),
        ("warn", "by logging"),
    ]
    assert [(line["message"], line["trace"]["type"]) for line in lines[3:]] == [("fetch", "span"), ("lag", "gauge")]


def test_try_stores_nothing(stored):
    stored.declare("""
        source("s/a", mode="append", cursor="n", run=lambda ctx: [{"n": 1, "b": b"a"}] * 2,
               checks=[check("unique", columns=["n"])])
    """)
    report = stored.json("try", "s/a", code=1)
    assert (report["rows"], report["checks"][0]["passed"]) == ([{"n": 1, "b": "YQ=="}] * 2, False)
    assert (stored.json("runs"), stored.json("history", "s/a")) == ([], [])
    assert not (stored.root / "warehouse").exists()


def test_stored_versions_cannot_be_changed_by_sql(stored):
    stored.declare("""
        source("s/a", run=lambda ctx: [{"n": 1}])
        model("m/b", run=lambda ctx: ctx.query(f"delete from {ctx.input('s/a')}"))
    """)
    assert stored.run(code=1)["m/b"] == "failed"
    assert "single select" in stored.fails("query", "delete from s.a")
    assert "Did you mean 's.a'" in stored.fails("query", "select * from ss.a")
    assert stored.rows("s/a") == [{"n": 1}]


def test_a_terminal_gets_live_progress(project):
    project.declare(WAITING)
    project.feed(True)
    arguments = ["-m", "puppi_cli", "-C", str(project.root), "run"]
    with pexpect.spawn(
        sys.executable, arguments, env=os.environ | {"TERM": "xterm"}, encoding="utf-8", timeout=60
    ) as child:
        child.expect("s/slow.*0:00:0")
        project.feed(False)
        child.expect("never materialized")
        child.expect(pexpect.EOF)
    assert child.exitstatus == 0


@pytest.mark.processes
def test_the_executor_can_be_another_python(project):
    project.declare('source("s/a", run=lambda ctx: [{"by": os.environ.get("BY")}])')
    python = project.write("python", f'#!/bin/sh\nBY=other exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    project.variables["PUPPI_EXECUTOR"] = str(python)
    project.run()
    assert project.rows("s/a") == [{"by": "other"}]
    project.variables["PUPPI_EXECUTOR"] = "/no/python"
    assert "Check PUPPI_EXECUTOR" in project.fails("run")
