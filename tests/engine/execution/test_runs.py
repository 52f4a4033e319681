import signal
import subprocess
import sys

import pytest

from support.pipelines import WAITING
from support.projects import mentions
from support.servers import is_gone, wait_for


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


def test_try_stores_nothing(stored):
    stored.declare("""
        source("s/a", mode="append", cursor="n", run=lambda ctx: [{"n": 1, "b": b"a"}] * 2,
               checks=[check("unique", columns=["n"])])
    """)
    report = stored.json("try", "s/a", code=1)
    assert (report["rows"], report["checks"][0]["passed"]) == ([{"n": 1, "b": "YQ=="}] * 2, False)
    assert (stored.json("runs"), stored.json("history", "s/a")) == ([], [])
    assert not (stored.root / "warehouse").exists()


def test_skipping_many_at_once_passes_over_none_that_has_work(project):
    project.declare('for n in range(40): model(f"m/n{n}", sql=f"select {n + (n == 7) * 100} as n")')
    project.run()
    project.edit("* 100", "* 200")
    (file,) = project.root.glob("warehouse/dev/m_n9_*/*.parquet")
    file.unlink()
    outcomes = project.run()
    assert (len(outcomes), {key for key in outcomes if outcomes[key] != "skipped"}) == (40, {"m/n7", "m/n9"})
