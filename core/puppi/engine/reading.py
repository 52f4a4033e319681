"""Reads stored rows: one materialization, or a query over stable names."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from puppi.contracts.attempts import Input
from puppi.contracts.errors import NotFound, PuppiError, suggest
from puppi.contracts.manifest import DEFAULT_SCHEMA, Manifest, stable_name
from puppi.contracts.service import Rows
from puppi.contracts.sql import tokenize
from puppi.contracts.storage import StableName, Storage
from puppi.contracts.tables import Dataset, Part, Table
from puppi.engine.workspace import Storages, Workspace
from puppi.state.records import Materialization
from puppi.state.statements import Record
from puppi.state.store import Transaction

if TYPE_CHECKING:
    import pyarrow as pa


def known_key(workspace: Workspace, manifest: Manifest, key: str) -> str:
    """A key of the manifest, or of a retired asset."""
    if key not in manifest.by_key:
        with workspace.store.reading() as state:
            if key not in state.versions.keys():  # noqa: SIM118 - not a dict
                manifest.asset(key)
    return key


def find_materialization(workspace: Workspace, key: str, number: str) -> Materialization:
    with workspace.store.reading() as state:
        found = state.versions.materialization(key, int(number)) if is_id(number) else None
    if found is None:
        raise NotFound(f"{key} has no materialization {number!r}. `puppi history {key}` lists them.")
    return found


def find_run(state: Transaction, run: str | None) -> Record:
    """With None, the newest."""
    if run is None:
        found = next(iter(state.journal.runs(1)), None)
    else:
        found = state.journal.run(int(run)) if is_id(run) else None
    if found is None:
        raise NotFound(
            f"There is no run {run!r}. `puppi runs` lists them."
            if run
            else "Nothing has run here yet. Start with `puppi run`."
        )
    return found


def is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 18


@contextlib.contextmanager
def show(
    workspace: Workspace, manifest: Manifest, key: str, at: str | None, label: str | None, limit: int | None
) -> Iterator[Rows]:
    with workspace.pinning([known_key(workspace, manifest, key)]), Storages(workspace, manifest) as storages:
        if at is not None:
            content = find_materialization(workspace, key, at).content
            found = Input(role=content.role, version=content.version)
        else:
            state = workspace.store.states([key])[key]
            if state.scheme is None:
                raise PuppiError(f"{key} has nothing published yet. Run it, or see `puppi history {key}`.")
            if label is not None and label not in state.latests:
                raise PuppiError(f"{key} has no partition {label!r}.{suggest(label, filter(None, state.latests))}")
            found = state.input(label)
        assert found.version.table
        storage = storages.get(found.version.storage, found.role)
        sql = storage.select(found.version.table)
        yield _rows(storage.query(sql if limit is None else f"select * from ({sql}) t limit {limit}"))


@contextlib.contextmanager
def query(workspace: Workspace, manifest: Manifest, sql: str) -> Iterator[Rows]:
    """In the dialect of the one storage that holds all that it names. Across storages, in the scratch storage's."""
    words = [token.name.lower() if token.name else token.text for token in tokenize(sql) if not token.blank]
    dotted = {StableName(a, b) for a, dot, b in zip(words, words[1:], words[2:], strict=False) if dot == "."}
    with workspace.store.reading() as state:
        names = {stable_name(key): key for key in [*state.versions.keys(), *manifest.by_key]}
    named = {n: key for n, key in names.items() if n in dotted or (n.schema == DEFAULT_SCHEMA and n.name in words)}
    with workspace.pinning(named.values()), Storages(workspace, manifest) as storages:
        states = workspace.store.states(named.values())
        inputs = {name: states[key].input() for name, key in named.items() if states[key].scheme is not None}
        if unpublished := [key for name, key in named.items() if name not in inputs and name in dotted]:
            raise PuppiError(
                f"{unpublished[0]} has nothing published yet. Run it, or see `puppi history {unpublished[0]}`."
            )
        try:
            reader = _run(workspace, storages, sql, inputs)
        except PuppiError as error:
            missing = "not exist" in str(error) and next(
                (n for n in sorted(dotted - named.keys()) if len(n.schema) > 1), None
            )
            if not missing:
                raise
            raise PuppiError(
                f"{str(error).splitlines()[0]}\n{missing} is no stable name.{suggest(missing, map(str, names))}"
            ) from None
        yield _rows(reader)


def _run(
    workspace: Workspace, storages: Storages, sql: str, inputs: Mapping[StableName, Input]
) -> pa.RecordBatchReader:
    places = {name: storages.get(found.version.storage, found.role) for name, found in inputs.items()}
    tables = {name: found.version.table for name, found in inputs.items() if found.version.table}
    if len(set(places.values())) == 1 and (reader := next(iter(places.values())).query_names(sql, tables)) is not None:
        return reader
    scratch = storages.enter_context(contextlib.closing(workspace.plugins.scratch_storage()))
    copies = {
        name: copied(table, places[name], scratch, f"copy_{index}")
        for index, (name, table) in enumerate(tables.items())
    }
    reader = scratch.query_names(sql, copies)
    assert reader is not None
    return reader


def copied(table: Table, source: Storage, to: Storage, name: str) -> Table:
    from puppi.contracts.arrow import conform_reader

    to.write(Dataset(name, temporary=True), conform_reader(source.query(source.select(table)), table.columns))
    return Table(table.columns, (Part(name, table.columns, temporary=True),))


def _rows(reader: pa.RecordBatchReader) -> Rows:
    from puppi.contracts.reading import rows_of

    rows = rows_of(reader)
    # The first is read now, so that most faults come before any output.
    return Rows(reader.schema.names, itertools.chain(list(itertools.islice(rows, 1)), rows))
