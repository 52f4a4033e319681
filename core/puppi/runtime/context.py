"""The `ctx` of a producer."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs

from puppi.contracts.context import Partition, Telemetry
from puppi.contracts.errors import PuppiError
from puppi.contracts.partitions import partition_of
from puppi.contracts.records import Scalar, dump
from puppi.contracts.tables import Table
from puppi.runtime.checkpoints import Checkpoints, json_state
from puppi.runtime.cursors import resume_from
from puppi.runtime.emitter import Emitter
from puppi.runtime.reporting import Reporter
from puppi.runtime.session import Session
from puppi.sdk.assets import key_of


class Clients:
    """Opens each connection's client at most once, and closes them all."""

    def __init__(self, open_client: Callable[[str], Any]) -> None:
        self._open_client = open_client
        self._clients: dict[str, Any] = {}

    def get(self, name: str) -> Any:
        if name not in self._clients:
            self._clients[name] = self._open_client(name)
        return self._clients[name]

    def close(self) -> None:
        """A client that fails to close may not have flushed, so that fails the attempt."""

        def close(client: Any) -> None:
            if inspect.iscoroutine(result := client.close()):
                import asyncio

                asyncio.run(result)

        with contextlib.ExitStack() as stack:
            for client in self._clients.values():
                if callable(getattr(client, "close", None)):
                    stack.callback(close, client)
            self._clients = {}


class Context:
    def __init__(
        self, session: Session, emitter: Emitter, checkpoints: Checkpoints, clients: Clients, reporter: Reporter
    ) -> None:
        self._session, self._emitter, self._checkpoints = session, emitter, checkpoints
        self._clients, self._reporter = clients, reporter
        self._assignment = assignment = session.assignment
        self._asset = assignment.asset
        resumed = assignment.checkpoint
        inherited = assignment.previous.state if assignment.previous and not assignment.full_refresh else {}
        self._state: dict[str, Any] = json_state(resumed.own_state if resumed else inherited, "ctx.state")
        self._pages = list(resumed.pages) if resumed else []
        self._page_loops = 0
        self.discarded: list[Any] = list(resumed.discarded) if resumed else []

    def input(self, key: Any) -> str:
        return self._session.input(key_of(key))

    def delta(self, key: Any) -> str:
        key = key_of(key)
        if self._asset.mode != "incremental" or key != self._asset.cursor:
            raise PuppiError(f'ctx.delta({key!r}) needs mode="incremental" and cursor={key!r}. Or use ctx.input.')
        if not self._assignment.extends:
            return self.input(key)
        version, consumed = self._assignment.inputs[key].version, self._assignment.consumed
        assert version.table
        table = version.table.since(consumed) if consumed else Table(version.table.columns)
        return self._session.bring(f"@{key}+", attrs.evolve(version, table=table))

    def query(self, sql: str, params: Sequence[Any] | None = None, row_type: Any = None) -> Any:
        return self._session.query(sql, params)

    def emit(self, rows: Any) -> None:
        if self._asset.mode == "view":
            raise PuppiError('A view stores no rows. Return its SQL, or use mode="table".')
        self._emitter.emit(rows)

    def discard(self, column: str, values: Iterable[Any]) -> None:
        if self._asset.mode != "append":
            raise PuppiError('ctx.discard is for a source with mode="append", since others keep no earlier rows.')
        self.discarded.append(
            [column, [dump(Scalar.of(value)) for value in ([values] if isinstance(values, str) else values)]]
        )

    def connection(self, name: Any) -> Any:
        if name not in self._asset.connections:
            raise PuppiError(
                f"{self._asset.key!r} uses the connection {name!r}, which the build did not see. "
                f"Add connections=[{name!r}] to its declaration."
            )
        with self._session.lock:
            return self._clients.get(name)

    def checkpoint(self, state: Any) -> None:
        self._checkpoints.save(
            json_state(state, "A checkpoint's state"), self.saved_state(), list(self._pages), list(self.discarded)
        )

    def process_pages(
        self,
        *,
        fetch: Callable[[Any], tuple[Any, Any]],
        transform: Callable[[Any], Any] | None = None,
        write: Callable[[Any], object] | None = None,
    ) -> None:
        loop, self._page_loops = self._page_loops, self._page_loops + 1
        if loop == len(self._pages):
            self._pages.append({"cursor": None, "done": False})
        seen = {_brief(self._pages[loop]["cursor"])}
        while not self._pages[loop]["done"]:
            page = fetch(self._pages[loop]["cursor"])
            if not isinstance(page, tuple) or len(page) != 2:
                raise PuppiError("`fetch` must return (records, next_cursor), with None as the last cursor.")
            records, cursor = page[0], json_state(page[1], "A page's cursor")
            if cursor is not None and _brief(cursor) in seen:
                raise PuppiError(f"`fetch` gave the cursor {cursor!r} twice, so paging would never end. Check it.")
            seen.add(_brief(cursor))
            (write or self.emit)(transform(records) if transform else records)
            self._pages[loop] = {"cursor": cursor, "done": cursor is None}
            self.checkpoint(self.checkpoint_state)

    def log(self, message: object, level: str = "info") -> None:
        self._reporter.log(message, level)

    @property
    def checkpoint_state(self) -> Any:
        return json_state(self._checkpoints.last.state, "") if self._checkpoints.last else None

    @property
    def cursor_from(self) -> Any:
        assignment = self._assignment
        if self._asset.mode == "append":
            return resume_from(
                self._asset, assignment.previous.watermark if assignment.extends and assignment.previous else None
            )
        return assignment.consumed_watermark.scalar.value if assignment.consumed_watermark else None

    @property
    def state(self) -> dict[str, Any]:
        return self._state

    @state.setter
    def state(self, value: dict[str, Any]) -> None:
        if not isinstance(value, dict):
            raise PuppiError(f"ctx.state must be a dict, not a {type(value).__name__}.")
        self._state = value

    def saved_state(self) -> dict[str, Any]:
        return dict(json_state(self._state, "ctx.state"))

    @property
    def telemetry(self) -> Telemetry:
        return self._reporter

    @property
    def partition(self) -> Partition | None:
        label = self._assignment.partition
        return None if label is None else partition_of(label, self._asset.partitioning)


def _brief(cursor: Any) -> bytes:
    return hashlib.blake2b(ascii(cursor).encode(), digest_size=12).digest()
