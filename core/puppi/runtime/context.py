"""The `ctx` of a producer."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from puppi.build.fields import columns as read_columns
from puppi.build.fields import primary_key
from puppi.data.policy import set_policy
from puppi.errors import PuppiError
from puppi.project.partitions import Partition, partition_of
from puppi.runtime.clients import Clients
from puppi.runtime.ingest.checkpoints import Checkpoints, json_state
from puppi.runtime.ingest.emitter import Emitter
from puppi.runtime.ingest.results import Queries
from puppi.runtime.reporter import Reporter
from puppi.runtime.session import Session
from puppi.runtime.write.base import Writer
from puppi.sdk.declarations import key_of
from puppi.spi.context import Telemetry
from puppi.spi.ledger import Ledger


class Context:
    """The `Ctx` that a producer is called with."""

    def __init__(
        self,
        session: Session,
        queries: Queries,
        emitter: Emitter,
        writer: Writer[Any],
        checkpoints: Checkpoints,
        clients: Clients,
        reporter: Reporter,
    ) -> None:
        self._session, self._queries, self._emitter, self._writer = session, queries, emitter, writer
        self._checkpoints, self._clients, self._reporter, self._asset = checkpoints, clients, reporter, session.asset
        resumed, plan = session.task.checkpoint, session.task.plan
        inherited = plan.previous.state if plan.previous and not plan.full_refresh else {}
        self._state: dict[str, Any] = json_state(resumed.own_state if resumed else inherited, "ctx.state")
        self._pages = list(resumed.pages) if resumed else []
        self._page_loops = 0

    def input(self, key: Any) -> str:
        return self._session.input(key_of(key))

    def delta(self, key: Any) -> str:
        return self._writer.delta(key_of(key))

    def query(self, sql: str, params: Sequence[Any] | None = None, row_type: Any = None) -> Any:
        return self._queries.start(sql, params)

    def emit(self, rows: Any) -> None:
        self._writer.expect_rows()
        self._emitter.emit(rows)

    def keep_latest(self) -> bool:
        return self._writer.keep_latest()

    def discard(self, column: str, values: Iterable[Any]) -> None:
        self._writer.discard(column, values)

    def delete(self, keys: Any) -> None:
        with self._session.lock:
            self._writer.removals.deleted.add(keys, self._writer.key_for("ctx.delete"), self._emitter.count)

    def keep_only(self, keys: Any) -> None:
        with self._session.lock:
            self._writer.removals.kept.add(keys, self._writer.key_for("ctx.keep_only"), self._emitter.count)

    def truncate(self) -> None:
        with self._session.lock:
            self._writer.truncate()
            self._emitter.clear()
            self._checkpoints.clear()

    def replace_by(self, columns: str | Sequence[str]) -> None:
        self._writer.replace_by(read_columns(columns, "ctx.replace_by"))

    def connection(self, name: Any) -> Any:
        if name not in self._asset.connections:
            raise PuppiError(
                f"{self._asset.key!r} uses the connection {name!r}, which the build did not see. "
                f"Add connections=[{name!r}] to its declaration."
            )
        with self._session.lock:
            set_policy(client := self._clients.get(name), self._session.policy)
            return client

    def var(self, name: str) -> Any:
        return self._session.reads.var(name)

    def checkpoint(self, state: Any) -> None:
        self._checkpoints.save(
            json_state(state, "A checkpoint's state"),
            self.saved_state(),
            list(self._pages),
            list(self._writer.discarded),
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
        seen = {_hash(self._pages[loop]["cursor"])}
        while not self._pages[loop]["done"]:
            page = fetch(self._pages[loop]["cursor"])
            if not isinstance(page, tuple) or len(page) != 2:
                raise PuppiError("`fetch` must return (records, next_cursor), with None as the last cursor.")
            records, cursor = page[0], json_state(page[1], "A page's cursor")
            if cursor is not None and _hash(cursor) in seen:
                raise PuppiError(f"`fetch` gave the cursor {cursor!r} twice, so paging would never end. Check it.")
            seen.add(_hash(cursor))
            (write or self.emit)(transform(records) if transform else records)
            self._pages[loop] = {"cursor": cursor, "done": cursor is None}
            self.checkpoint(self.checkpoint_state)

    def log(self, message: object, level: str = "info") -> None:
        self._reporter.log(message, level)

    @property
    def checkpoint_state(self) -> Any:
        return json_state(self._checkpoints.last.state, "") if self._checkpoints.last else None

    @property
    def cursor(self) -> str | None:
        return self._asset.cursor

    @property
    def primary_key(self) -> tuple[str, ...]:
        return self._writer.primary_key

    @primary_key.setter
    def primary_key(self, value: Sequence[str]) -> None:
        if not self._asset.finds_key:
            raise PuppiError('ctx.primary_key can be set only in a source with mode="append" and finds_key=True.')
        self._writer.primary_key = primary_key(value)

    @property
    def this(self) -> str | None:
        return self._writer.this()

    @property
    def environment(self) -> str:
        return self._session.reads.environment()

    @property
    def cursor_from(self) -> Any:
        return self._writer.cursor_from

    @property
    def state(self) -> dict[str, Any]:
        return self._state

    @state.setter
    def state(self, value: dict[str, Any]) -> None:
        if not isinstance(value, dict):
            raise PuppiError(f"ctx.state must be a dict, not a {type(value).__name__}.")
        self._state = value

    @property
    def ledger(self) -> Ledger:
        return self._writer.ledger

    def saved_state(self) -> dict[str, Any]:
        return dict(json_state(self._state, "ctx.state"))

    @property
    def telemetry(self) -> Telemetry:
        return self._reporter

    @property
    def partition(self) -> Partition | None:
        label = self._session.task.partition
        return None if label is None else partition_of(label, self._asset.partitioning)


def _hash(cursor: Any) -> bytes:
    return hashlib.blake2b(ascii(cursor).encode(), digest_size=12).digest()
