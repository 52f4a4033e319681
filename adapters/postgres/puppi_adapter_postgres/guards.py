"""Keeps a producer's own statements from changing tables in a preview, which has its base's login."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from puppi import PuppiError
from puppi_adapter_postgres.server import Server

# The numbers below 16384 are those of the system's own catalogs.
_LASTING = "select oid from pg_class where relpersistence <> 't' and oid >= 16384"
_WRITTEN = """
    select relation from pg_locks
    where pid = pg_backend_pid() and locktype = 'relation' and mode not in ('AccessShareLock', 'RowShareLock')
"""


@contextlib.contextmanager
def only_temporary_writes(server: Server) -> Iterator[None]:
    """Raise after the block if its transaction has written, made or dropped a table that is not temporary."""
    before = {oid for (oid,) in server.rows(_LASTING)}
    yield
    written = {oid for (oid,) in server.rows(_WRITTEN)}
    if written & before or server.value(f"{_LASTING} and oid in ({_WRITTEN})"):
        raise PuppiError(
            "A preview changes only temporary tables, so this statement was undone. Emit the rows, or leave it out "
            "unless ctx.environment is the one that you mean."
        )
