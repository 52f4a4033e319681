"""Kills a command just before its Nth durable change, whichever of its processes makes it.

A durable change is a commit to the state or to Postgres, or a stored file that is moved, linked or removed.
"""

import os
import signal
import sys

import psycopg
import sqlalchemy as sa


def arm(*, is_engine):
    number, counter = os.environ["PUPPI_TEST_FAULT"].split(":", 1)
    if is_engine:
        os.environ["PUPPI_TEST_ENGINE"] = str(os.getpid())
    descriptor = os.open(counter, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def boundary():
        os.write(descriptor, b".")
        if os.fstat(descriptor).st_size >= int(number):
            for pid in (int(os.environ["PUPPI_TEST_ENGINE"]), os.getpid()):
                os.kill(pid, signal.SIGKILL)

    def audit(event, arguments):
        if event in ("os.rename", "os.link", "os.remove"):
            path = str(arguments[0])
            stored = "/warehouse/" in path or "/out/" in path
            if stored and not (event == "os.remove" and path.endswith(".draft")):
                boundary()

    @sa.event.listens_for(sa.Engine, "commit")
    def state_commit(connection):
        changes = connection.connection.driver_connection.total_changes
        if changes != connection.info.get("changes", 0):
            connection.info["changes"] = changes
            boundary()

    def leaving(transaction, *fault, usual=psycopg.Transaction.__exit__):
        if not transaction.savepoint_name and not fault[0]:
            boundary()
        return usual(transaction, *fault)

    sys.addaudithook(audit)
    psycopg.Transaction.__exit__ = leaving
