"""Starts commands and their workers by forking a process that has done the imports, which are most of a short run.

They are real processes all the same. Tests of installing and of signals start theirs the usual way.
"""

import contextlib
import importlib
import json
import logging
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

ADDRESS = "PUPPI_TEST_FORKS"
_PRELOADED = """
    puppi_cli.main puppi.engine.api.local puppi.engine.versions.diff puppi.build.builder puppi.runtime.worker
    sqlalchemy.dialects.sqlite cattrs.preconf.json rich.console rich.table duckdb pandas pyarrow.parquet pyarrow.csv
    sqlite3 pyarrow.pandas_compat puppi_plugins.executors.pool puppi_adapter_filesystem.scratch
    puppi.engine.hosting.dispatcher puppi_cli.remote puppi_server.server httpcore sqlalchemy.dialects.postgresql
    puppi_adapter_filesystem.readers.reader tenacity puppi_adapter_filesystem.parquet encodings.cp437
    puppi_plugins.observers.alerts puppi_plugins.observers.traces pyarrow.vendored.version puppi_adapter_postgres.bulk
    psycopg s3fs fsspec.implementations.local puppi_plugins.checks puppi_plugins.producers puppi_adapter_s3
    puppi_adapter_postgres.target puppi_adapter_postgres.results puppi_adapter_postgres.copy_in
"""


class Forked:
    """As much of `subprocess.Popen` as Puppi and the tests use. With no `files`, it has pipes."""

    def __init__(self, module, arguments=(), *, cwd, env, files=None):
        self.returncode = None
        if files is None:
            (a, stdin), (stdout, b), (stderr, c) = os.pipe(), os.pipe(), os.pipe()
            self.stdin, self.stdout, self.stderr = (
                os.fdopen(stdin, "wb"),
                os.fdopen(stdout, "rb"),
                os.fdopen(stderr, "rb"),
            )
        self._line = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self._line.connect(env[ADDRESS])
        socket.send_fds(self._line, [b"!"], [file.fileno() for file in files] if files else [a, b, c])
        self._line.sendall(json.dumps([module, list(arguments), str(cwd), dict(env)]).encode() + b"\n")
        for descriptor in () if files else (a, b, c):
            os.close(descriptor)
        self.pid = self._number()

    def _number(self):
        return int(self._line.recv(10, socket.MSG_WAITALL))

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._line], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            self.returncode = self._number()
            self._line.close()
        return self.returncode

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def kill(self):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


def _popen(command, *, usual=subprocess.Popen, **options):
    if command == [sys.executable, "-P", "-m", "puppi_plugins.executors.child"]:
        return Forked(command[3], cwd=options["cwd"], env=os.environ)
    return usual(command, **options)


def _become(descriptors, module, arguments, cwd, env):
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = [module, *arguments]
    subprocess.Popen = _popen if module == "puppi_cli" else subprocess.Popen
    _hand_on_duckdb()
    code = 0
    try:
        if "PUPPI_TEST_FAULT" in env:
            importlib.import_module("support.faults").arm(is_engine=module == "puppi_cli")
        runpy.run_module(module, run_name="__main__")
    except SystemExit as end:
        code = end.code or 0
    except BaseException:
        traceback.print_exc()
        code = 70
    sys.stdout.flush()
    os._exit(code)


def _warm_up():
    import gc

    import importlib_metadata

    for name in _PRELOADED.split():
        importlib.import_module(name)
    points = importlib_metadata.entry_points()
    importlib_metadata.entry_points = lambda **which: points.select(**which) if which else points
    _share_compiled_statements()
    usual = gc.get_threshold()
    _rehearse()
    gc.set_threshold(*usual)
    _start_duckdb()
    gc.freeze()


def _share_compiled_statements():
    """SQLAlchemy keeps them for one engine and its dialect."""
    import sqlalchemy as sa

    def create_engine(url, usual=sa.create_engine, first=[], **options):  # noqa: B006 - the one to share
        engine = usual(url, **options)
        if engine.name == "sqlite":
            first[:] = first or [engine.dialect, engine._compiled_cache]
            engine.dialect, engine._compiled_cache = first
        return engine

    sa.create_engine = create_engine


def _start_duckdb():
    """An instance is safe to fork only while it has no threads."""
    from puppi_adapter_filesystem import Folder, instances

    def threads():
        return len(list(Path("/proc/self/task").glob("*")))

    before, lease = threads(), instances.Lease(Folder("."), "unused")
    for setting in ("threads = 1", "async_threads = 0"):
        with contextlib.suppress(Exception):
            lease.connection.execute(f"set {setting}")
    lease.connection.execute("select to_json(now())").fetchall()
    lease.reusable = 0 < threads() <= before
    lease.end()


def _hand_on_duckdb():
    spare = sys.modules["puppi_adapter_filesystem.instances"]._spare
    for _, memory in list(spare):
        spare[os.getpid(), memory] = instance = spare.popitem()[1]
        instance.execute("set threads = 2")


def _rehearse():
    """Fills the caches that every command would, with commands that leave no thread."""
    from puppi.testing import Project
    from puppi_cli.main import cli

    pipeline = """
        import puppi
        puppi.source("s/a", mode="append", cursor="n", run=lambda ctx: [{"n": 1}])
        puppi.model("m/b", sql='from {{ input("s/a") }}')
    """
    with tempfile.TemporaryDirectory() as folder, Path(os.devnull).open("w") as nowhere:
        Project(Path(folder)).write("src/pipeline.py", pipeline)
        for command in ("build", "run", "run", "plan", "assets", "runs", "gc"):
            with (
                contextlib.redirect_stdout(nowhere),
                contextlib.redirect_stderr(nowhere),
                contextlib.suppress(SystemExit),
            ):
                cli(["-C", folder, command])
    logging.getLogger("puppi").handlers.clear()
    sys.modules["puppi_plugins.observers.traces"]._exporter.cache_clear()


def serve(address):
    _warm_up()
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    listener.bind(address)
    listener.listen(64)
    wake, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    print("ready", flush=True)
    lines = {}
    while 0 not in (ready := select.select([0, listener, wake], [], [])[0]):
        if wake in ready:
            wake.recv(4096)
        while lines and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            with lines.pop(ended[0]) as line, contextlib.suppress(OSError):
                line.sendall(b"%10d" % os.waitstatus_to_exitcode(ended[1]))
        if listener in ready:
            line = listener.accept()[0]
            descriptors = socket.recv_fds(line, 1, 3)[1]
            with line.makefile("rb") as stream:
                request = stream.readline()
            if not request.endswith(b"\n"):
                pass
            elif pid := os.fork():
                lines[pid] = line
            else:
                os.setsid()
                with contextlib.suppress(OSError):
                    line.sendall(b"%10d" % os.getpid())
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for each in (listener, wake, waker, line, *lines.values()):
                    each.close()
                _become(descriptors, *json.loads(request))
            for descriptor in descriptors:
                os.close(descriptor)


if __name__ == "__main__":
    serve(sys.argv[1])
