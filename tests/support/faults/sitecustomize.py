"""Kill a command just before its Nth durable change, whichever of its processes makes it.

Python runs this file as it starts, in the engine and in each worker, once this folder is on PYTHONPATH.
A durable change is a commit to the state or to Postgres, or a stored file that is moved, linked or removed.
Each one adds a byte to the file that `PUPPI_TEST_FAULT=N:FILE` names.
"""

import os
import signal
import sys

NUMBER, COUNTER = os.environ["PUPPI_TEST_FAULT"].split(":", 1)
ENGINE = int(os.environ.setdefault("PUPPI_TEST_ENGINE", str(os.getpid())))
_counter = os.open(COUNTER, os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def boundary():
    os.write(_counter, b".")
    if os.fstat(_counter).st_size >= int(NUMBER):
        try:
            os.kill(ENGINE, signal.SIGKILL)
        finally:
            os.kill(os.getpid(), signal.SIGKILL)


def watch_files(event, arguments):
    if event in ("os.rename", "os.link", "os.remove"):
        path = str(arguments[0])
        stored = "/warehouse/" in path or "/out/" in path
        if stored and not (event == "os.remove" and path.endswith(".draft")):
            boundary()


def watch_state(sqlalchemy):
    @sqlalchemy.event.listens_for(sqlalchemy.Engine, "commit")
    def commit(connection):
        changes = connection.connection.driver_connection.total_changes
        if changes != connection.info.get("changes", 0):
            connection.info["changes"] = changes
            boundary()


def watch_postgres(psycopg):
    def leave(transaction, *fault, usual=psycopg.Transaction.__exit__):
        if not transaction.savepoint_name and not fault[0]:
            boundary()
        return usual(transaction, *fault)

    psycopg.Transaction.__exit__ = leave


class AfterImport:
    """An import hook that watches a driver once it is loaded, so that a process loads only those that it uses."""

    def __init__(self, **watchers):
        self._watchers = watchers

    def find_spec(self, name, path, target=None):
        if name not in self._watchers:
            return None
        spec = next(filter(None, (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)))
        load = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (load(module), self._watchers[name](module))
        return spec


sys.addaudithook(watch_files)
sys.meta_path.insert(0, AfterImport(sqlalchemy=watch_state, psycopg=watch_postgres))
