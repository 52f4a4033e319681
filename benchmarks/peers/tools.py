"""Installs each tool by itself, times a whole command, and sums up rows so that tools can be compared."""

import contextlib
import functools
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import duckdb

SCRIPTS = Path(__file__).parent / "scripts"
_CHECKOUT = Path(__file__).parents[2]
_PACKAGES = {
    "dlt": ["dlt[duckdb,postgres,parquet,sql_database,filesystem]", "connectorx", "adbc-driver-postgresql"],
    # Later ones download a binary.
    "dbt": ["dbt-core<1.12", "dbt-duckdb"],
    "sqlmesh": ["sqlmesh"],
    "apitap": ["apitap"],
    "tpch": ["tpchgen-cli"],
    "floor": ["duckdb", "pyarrow", "adbc-driver-postgresql"],
    "puppi": ["--reinstall-package", "puppi", str(_CHECKOUT)],
}
_NO_TELEMETRY = {
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "DO_NOT_TRACK": "1",
    "SQLMESH__DISABLE_ANONYMIZED_ANALYTICS": "true",
}
_ROW = "concat_ws('|', id, account, name, email, status, cast(amount as double), active, epoch_us(created))"
SUMMARY = f"select count(*) as n, cast(sum(md5_number({_ROW}) % 1000000007) as bigint) as hash from {{}}"


class Tools:
    def __init__(self, folder, scale):
        self._folder, self.scale, self._used = folder, scale, []
        self._install = functools.cache(self._install)

    def _install(self, tool):
        venv, uv = self._folder / tool, [sys.executable, "-m", "uv", "-q"]
        if not venv.exists():
            subprocess.run([*uv, "venv", "-p", sys.executable, venv], check=True)
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "-p", venv, *_PACKAGES[tool]], check=True)
        self._used.append(venv)
        return venv

    def versions(self):
        names = [path.name for venv in self._used for path in venv.glob("lib/*/site-packages/*.dist-info")]
        found = (
            re.match(r"(apitap|dlt|dbt_core|dbt_duckdb|sqlmesh|connectorx|duckdb|puppi)-(.*)\.dist", name)
            for name in names
        )
        return sorted({f"{match[1]} {match[2]}" for match in found if match})

    def run(self, tool, program, *arguments, cwd, **variables):
        """Seconds, the peak MB of all its processes together, and that of the largest. Also what it printed."""
        command = [self._install(tool) / "bin" / program, *map(str, arguments)]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "PUPPI_"))}
        env = inherited | _NO_TELEMETRY | {"HOME": str(cwd), "PYTHONPATH": str(SCRIPTS)} | variables
        # So that no tool pays for writing back what the one before it left in the cache.
        os.sync()
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            began = time.perf_counter()
            process = subprocess.Popen(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
            with _watching(process.pid) as peaks:
                process.wait()
                seconds = time.perf_counter() - began
            said = [os.pread(file.fileno(), 10**8, 0).decode() for file in (out, err)]
        assert process.returncode == 0, f"{command}\n{said[0][-2000:]}\n{said[1][-4000:]}"
        return (seconds, *peaks), said[0]


@contextlib.contextmanager
def _watching(pid):
    peaks, ended = [0, 0], threading.Event()

    def watch():
        while not ended.wait(0.05):
            sizes = list(_sizes(pid))
            peaks[:] = max(peaks[0], sum(now for now, _ in sizes)), max([peaks[1], *(most for _, most in sizes)])

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield peaks
    finally:
        ended.set()
        thread.join()


def _sizes(pid):
    """For a process and those under it: the MB that it has resident, and the most that it has had."""
    with contextlib.suppress(OSError, ValueError):
        most, now = re.findall(r"Vm(?:HWM|RSS):\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
        yield int(now) / 1024, int(most) / 1024
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from _sizes(child)


def summary(relation, database=":memory:"):
    with duckdb.connect(str(database), config={"autoinstall_known_extensions": False}) as db:
        return db.execute(SUMMARY.format(relation)).fetchone()
