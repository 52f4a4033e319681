"""Reads stored rows: one materialization, or a query over stable names."""

from __future__ import annotations

import contextlib
import inspect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from puppi.data.tables import StableName, Table
from puppi.engine.api.protocol import ArrowStream, RowStream
from puppi.engine.versions.lookup import find_materialization, known_key
from puppi.engine.versions.readers import copy_to_scratch, shared_session
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError, suggest
from puppi.project.enums import Types
from puppi.project.manifest import DEFAULT_SCHEMA, Manifest, stable_name
from puppi.protocol.assignments import Input
from puppi.spi.sessions import Storages
from puppi.spi.storage import Storage, dialect_of
from puppi.sql.faults import missing_table
from puppi.sql.tokens import tokenize

if TYPE_CHECKING:
    import pyarrow as pa


@contextlib.contextmanager
def show_rows(
    workspace: Workspace, manifest: Manifest, key: str, at: str | None, label: str | None, limit: int | None
) -> Iterator[RowStream]:
    with _show(workspace, manifest, key, at, label, limit) as reader:
        yield _rows(reader)


@contextlib.contextmanager
def query_rows(workspace: Workspace, manifest: Manifest, sql: str, params: Sequence[Any]) -> Iterator[RowStream]:
    with _query(workspace, manifest, sql, params) as reader:
        yield _rows(reader)


@contextlib.contextmanager
def show_arrow(
    workspace: Workspace, manifest: Manifest, key: str, at: str | None, label: str | None, limit: int | None
) -> Iterator[ArrowStream]:
    with _show(workspace, manifest, key, at, label, limit) as reader:
        # A stored column keeps whatever type it has.
        yield ArrowStream(reader, native=True)


@contextlib.contextmanager
def query_arrow(workspace: Workspace, manifest: Manifest, sql: str, params: Sequence[Any]) -> Iterator[ArrowStream]:
    with _query(workspace, manifest, sql, params) as reader:
        yield ArrowStream(reader, native=any(asset.types is Types.NATIVE for asset in manifest.assets))


@contextlib.contextmanager
def _show(
    workspace: Workspace, manifest: Manifest, key: str, at: str | None, label: str | None, limit: int | None
) -> Iterator[pa.RecordBatchReader]:
    with workspace.pin([known_key(workspace, manifest, key)]), workspace.storages(manifest) as storages:
        if at is not None:
            content = find_materialization(workspace, key, at).content
            found = Input(role=content.role, version=content.version)
        else:
            state = workspace.store.states([key], {key: ()} if label is None else None)[key]
            if state.scheme is None:
                raise PuppiError(f"{key} has nothing published yet. Run it, or see `puppi history {key}`.")
            if label is not None and label not in state.latests:
                raise PuppiError(f"{key} has no partition {label!r}.{suggest(label, filter(None, state.latests))}")
            found = state.input(label)
        assert found.version.table
        storage = storages.reader(found.version, found.role)
        sql = storage.select(found.version.table)
        yield storage.query(sql if limit is None else dialect_of(storage).limit(f"select * from ({sql}) t", limit))


@contextlib.contextmanager
def _query(workspace: Workspace, manifest: Manifest, sql: str, params: Sequence[Any]) -> Iterator[pa.RecordBatchReader]:
    """Run a query in the one storage that holds all that it names, or else on copies in a scratch storage."""
    words = [token.name.lower() if token.name else token.text for token in tokenize(sql) if not token.blank]
    dotted = {StableName(a, b) for a, dot, b in zip(words, words[1:], words[2:], strict=False) if dot == "."}
    with workspace.store.reading() as state:
        names = {stable_name(key): key for key in [*state.versions.keys(), *manifest.by_key]}
    named = {n: key for n, key in names.items() if n in dotted or (n.schema == DEFAULT_SCHEMA and n.name in words)}
    with workspace.pin(named.values()), workspace.storages(manifest) as storages:
        partitioned = {key: () for key in named.values() if key in manifest.by_key and manifest.by_key[key].partitioned}
        states = workspace.store.states(named.values(), partitioned)
        inputs = {name: states[key].input() for name, key in named.items() if states[key].scheme is not None}
        if unpublished := [key for name, key in named.items() if name not in inputs and name in dotted]:
            raise PuppiError(
                f"{unpublished[0]} has nothing published yet. Run it, or see `puppi history {unpublished[0]}`."
            )
        try:
            reader = _run(workspace, storages, sql, params, inputs)
        except PuppiError as error:
            if not (missing := missing_table(str(error))):
                raise
            raise PuppiError(f"The SQL failed. {_no_such_table(missing, names)}") from None
        yield reader


def _no_such_table(table: str, names: Mapping[StableName, str]) -> str:
    for name, key in names.items():
        if table == str(name) or (name.schema == DEFAULT_SCHEMA and table == name.name):
            return f"{key} has nothing published yet. Run it, or see `puppi history {key}`."
    same = [str(name) for name in names if name.name == table]
    return f"The table {table} does not exist, and is no stable name.{suggest(table, same or map(str, names))}"


def _run(
    workspace: Workspace, storages: Storages, sql: str, params: Sequence[Any], inputs: Mapping[StableName, Input]
) -> pa.RecordBatchReader:
    tables = {name: found.version.table for name, found in inputs.items() if found.version.table}
    storage = shared_session(storages, list(inputs.values()))
    if storage and (reader := _query_names(storage, sql, tables, params)) is not None:
        return reader
    scratch, copies = copy_to_scratch(workspace, storages, list(inputs.values()))
    reader = _query_names(scratch, sql, dict(zip(inputs, copies, strict=True)), params)
    assert reader is not None
    return reader


def _query_names(
    storage: Storage, sql: str, tables: Mapping[StableName, Table], params: Sequence[Any]
) -> pa.RecordBatchReader | None:
    if not params:
        return storage.query_names(sql, tables)
    # A storage that was written for 0.1.0 takes none.
    takes_params = "params" in inspect.signature(storage.query_names).parameters
    return storage.query_names(sql, tables, params=params) if takes_params else None


def _rows(reader: pa.RecordBatchReader) -> RowStream:
    from puppi.data.arrow import rows_of

    rows = rows_of(reader)
    # The first is read now, so that most faults come before any output.
    return RowStream(reader.schema.names, itertools.chain(list(itertools.islice(rows, 1)), rows))
