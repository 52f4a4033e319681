"""gc on a real disk with no room: a small tmpfs, which only the test's own commands can see."""

import contextlib
import json
import shlex
import sqlite3
import subprocess
import sys

import pytest

# Mounts a disk, copies the project there, and then runs each line of its input as a command in it.
SHELL = 'mount -t tmpfs -o size=8m disk "$1" && cp -a "$0/." "$1" && cd "$1" && exec sh'


@pytest.fixture
def on_small_disk(project, tmp_path):
    (disk := tmp_path / "disk").mkdir()

    def run(*commands):
        unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c", SHELL, project.root, disk]
        script = f'puppi() {{ {shlex.quote(sys.executable)} -m puppi_cli "$@" </dev/null; }}\n' + "\n".join(commands)
        return subprocess.run(unshare, input=script, capture_output=True, text=True, check=False)

    try:
        run().check_returncode()
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this machine does not let a process mount a tmpfs of its own")
    return run


@pytest.mark.parametrize("reserve", [True, False])
def test_gc_frees_a_full_disk(project, on_small_disk, reserve):
    project.declare("""
        source("s/a", run=lambda ctx: [{"v": os.urandom(100_000)}], retention={"versions": 9})
        source("s/e", mode="append", cursor="t", primary_key="id", retention={"versions": 1},
               run=lambda ctx: [{"id": 1, "t": time.time()}, {"id": time.time_ns(), "t": time.time()}])
    """)
    for _ in range(4):
        project.run()
    project.edit('"versions": 9', '"versions": 1')
    # What an engine leaves when it cannot write its last transaction.
    with contextlib.closing(sqlite3.connect(project.root / ".puppi/state.db")) as state, state:
        state.execute(
            """insert into pins (environment, owner, assets) select id, 'gone', '["s/a"]' from environments"""
        )
    if not reserve:
        (project.root / ".puppi/reserve").unlink()
    done = on_small_disk(
        "cat /dev/zero > filler 2>/dev/null",
        "puppi show s/a",
        "cat /dev/zero >> filler 2>/dev/null",
        "puppi --json gc && puppi run s/e >/dev/null",
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
    assert "Free some space" in done.stderr
    report = json.loads(done.stdout)
    assert [report[name] for name in ("versions", "datasets", "replaced_rows")] == [3, 3, 3]
