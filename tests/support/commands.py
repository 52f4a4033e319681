"""The two ways to run a command: in the test's own process, and in a new one."""

import atexit
import contextlib
import functools
import gc
import logging
import os
import signal
import subprocess
import sys
import tempfile
from unittest import mock

import importlib_metadata

from puppi.plugin import Executor
from puppi.testing import CommandResult
from puppi_cli.main import cli
from puppi_plugins.executors import pool

PATIENCE_SECONDS = 180
# These differ for each test, and no worker reads them.
_PER_TEST = ("PYTEST_CURRENT_TEST", "XDG_STATE_HOME")
# Listing them is half of a short command, and no test installs a package into its own process.
_entry_points = functools.cache(importlib_metadata.entry_points)


class WarmWorkers(Executor):
    """The real pool of worker processes, kept open between commands. Starting a worker is most of a short run."""

    _make_pool = pool.ProcessPool

    def __init__(self):
        self._pool = self._variables = None

    def prepare(self):
        """Replace the workers if they began with other variables than the next command's."""
        variables = {name: value for name, value in os.environ.items() if name not in _PER_TEST}
        if variables != self._variables:
            self.stop()
            # A worker moves to the project's folder for each attempt.
            self._pool, self._variables = self._make_pool(os.sep), variables
        return self

    def run(self, job, receive, cancel):
        return self._pool.run(job, receive, cancel)

    def stop(self):
        if self._pool:
            self._pool.close()
        self._pool = self._variables = None


workers = WarmWorkers()
atexit.register(workers.stop)


def call(arguments, variables):
    """Run a command in this process, on warm workers, and undo what it changes in the process."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        with (
            mock.patch.dict(os.environ, variables),
            mock.patch.object(pool, "ProcessPool", lambda *_: workers.prepare()),
            mock.patch.object(importlib_metadata, "entry_points", _entry_points),
            mock.patch.object(logging.getLogger(), "handlers", []),
            mock.patch.object(logging.getLogger("puppi"), "handlers", []),
            contextlib.chdir(os.sep),
            _redirected("stdout", 1, out),
            _redirected("stderr", 2, err),
            _deadline(),
        ):
            thresholds, code = gc.get_threshold(), 0
            try:
                cli(arguments, prog_name="puppi")
            except SystemExit as end:
                code = end.code or 0
            finally:
                gc.set_threshold(*thresholds)
        return CommandResult(code, _text(out), _text(err))


class Command(subprocess.Popen):
    """A command in a process of its own, which starts its own workers."""

    def __init__(self, arguments, variables, stdin=""):
        self._files = [tempfile.TemporaryFile() for _ in range(2)]  # noqa: SIM115 - closed by result()
        with tempfile.TemporaryFile() as given:
            given.write(stdin.encode())
            given.seek(0)
            super().__init__(
                [sys.executable, "-P", "-m", "puppi_cli", *arguments],
                cwd=os.sep,
                env=os.environ | variables,
                stdin=given,
                stdout=self._files[0],
                stderr=self._files[1],
            )

    def said(self):
        """Return its output so far."""
        return "".join(map(_text, self._files))

    def result(self):
        try:
            code = self.wait(PATIENCE_SECONDS)
        finally:
            self.kill()
        with self._files[0] as out, self._files[1] as err:
            result = CommandResult(code, _text(out), _text(err))
        assert "Traceback (most recent call last)" not in result.err, result.err
        return result


def _text(file):
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")


@contextlib.contextmanager
def _redirected(name, descriptor, file):
    """Redirect a stream and its descriptor, since `--json` moves the descriptors themselves."""
    before = os.dup(descriptor)
    os.dup2(file.fileno(), descriptor)
    try:
        with (
            open(descriptor, "w", buffering=1, encoding="utf-8", closefd=False) as stream,
            mock.patch.object(sys, name, stream),
        ):
            yield
    finally:
        os.dup2(before, descriptor)
        os.close(before)


@contextlib.contextmanager
def _deadline():
    def give_up(*_):
        raise AssertionError("The command hangs.")

    before = signal.signal(signal.SIGALRM, give_up)
    signal.alarm(PATIENCE_SECONDS)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)
