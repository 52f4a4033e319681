"""Commits a change to a Delta table."""

from __future__ import annotations

import io
import json
import shutil
import time
import urllib.parse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import CommitProperties, DeltaTable, Schema, write_deltalake
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from puppi import PuppiError
from puppi.plugin import quote
from puppi_adapter_deltalake.receipts import FOLDER, write_receipt
from puppi_adapter_deltalake.store import Store
from puppi_adapter_filesystem import LakeChange

# Readers take both for null in a partition's value.
_LIKE_NULL = pa.array(["", "__HIVE_DEFAULT_PARTITION__"])
_STATISTICS = ("delta.dataSkippingNumIndexedCols", "delta.dataSkippingStatsColumns")
_UNESCAPED = "!$&'()+,/:;=@"
_FILE_BYTES = 32_000_000


def commit(store: Store, table: DeltaTable | None, change: LakeChange, *, is_plain: bool) -> None:
    """Write the rows and commit them with the record. Only new columns get a commit of their own, just before."""
    if table is None:
        _claim_folder(store)
        adds = _write_files(store, change, {})
        properties = write_receipt(store, None, change.record)
        schema, partition_by = Schema.from_arrow(change.schema), list(change.partition_by)
        create_table_with_add_actions(
            store.url,
            schema,
            adds,
            partition_by=partition_by,
            storage_options=store.options,
            commit_properties=properties,
        )
    elif is_plain and not change.reshapes:
        adds = _write_files(store, change, table.metadata().configuration)
        now = int(time.time() * 1000)
        removes = [RemoveAction(unquote(file["path"]), True, now, file["size_bytes"]) for file in change.removed]
        _add_columns(table, change)
        _commit_files(store, table, change, [*adds, *removes])
    elif change.edits:
        _merge(store, table, change, change.edits())
    else:
        _write(store, table, change)


def expect_removable(store: Store, paths: Iterable[str]) -> None:
    """Refuse to remove a file whose path the library would spell unlike the log, so that its rows would stay."""
    for path in paths:
        if urllib.parse.quote(unquote(path), _UNESCAPED) != path:
            raise PuppiError(
                f"{store} lists a file as {path!r}, in a spelling that the deltalake library cannot remove, so rows "
                "would be doubled. Have its writer partition it by plain ASCII values, or deliver to a new table."
            )


def _claim_folder(store: Store) -> None:
    """Refuse a folder with other files, which a vacuum of the table would delete, and mark an empty one."""
    if (names := [name for name in store.names("") if name[0] not in "._"]) and not store.names(FOLDER):
        raise PuppiError(f"{store} is not a Delta table, and holds {names[0]!r}. Give the destination another `path`.")
    store.write(f"{FOLDER}/README", io.BytesIO(b"Puppi's receipts for this table. Keep them with it.\n"))


def _refusing_null_words(change: LakeChange, pieces: Iterable[Any]) -> Iterator[Any]:
    """Pass rows on, unless a partition column holds text that readers would take for null."""
    for piece in pieces:
        for name in change.partition_by:
            if pa.types.is_string(piece[name].type) and pc.any(pc.is_in(piece[name], _LIKE_NULL)).as_py():
                raise PuppiError(
                    f"Column {name!r} holds empty text, or Hive's word for null. Delta Lake reads either as null in a "
                    "partition. Replace it in a model, or partition by another column."
                )
        yield piece
        del piece


def _write_files(store: Store, change: LakeChange, settings: dict[str, str]) -> list[AddAction]:
    """Have the library write each piece as a local table, and move the files over.

    Given the whole stream, it would hold each partition's file in memory until the end.
    """
    adds, local = [], Path(change.scratch, "piece")
    statistics = {name: settings[name] for name in _STATISTICS if name in settings}
    for piece in _refusing_null_words(change, change.rows()):
        write_deltalake(local.as_uri(), piece, partition_by=list(change.partition_by), configuration=statistics)
        del piece
        for line in next(local.glob("_delta_log/*.json")).read_bytes().splitlines():
            if add := json.loads(line).get("add"):
                with (local / (path := unquote(add["path"]))).open("rb") as file:
                    store.write(path, file)
                stats = _without_decimals(add["stats"], change.schema)
                adds.append(AddAction(path, add["size"], add["partitionValues"], add["modificationTime"], True, stats))
        shutil.rmtree(local)
    return adds


def _without_decimals(stats: str, schema: pa.Schema) -> str:
    """Drop the bounds of decimals. The library rounds them to floats, by which a reader would skip rows that match."""
    found = json.loads(stats)
    for end in ("minValues", "maxValues"):
        found[end] = {k: v for k, v in found.get(end, {}).items() if "decimal" not in str(schema.field(k).type)}
    return json.dumps(found)


def _add_columns(table: DeltaTable, change: LakeChange) -> None:
    held = {field.name for field in table.schema().fields}
    if new := [field for field in change.schema if field.name not in held]:
        fields = Schema.from_arrow(pa.schema(new)).fields
        table.alter.add_columns(fields, commit_properties=CommitProperties(max_commit_retries=0))


def _commit_files(store: Store, table: DeltaTable, change: LakeChange, actions: list[AddAction | RemoveAction]) -> None:
    mode, properties = "overwrite" if change.replaces else "append", write_receipt(store, table, change.record)
    table.create_write_transaction(
        actions, mode, table.schema(), list(change.partition_by), commit_properties=properties
    )


def _write(store: Store, table: DeltaTable, change: LakeChange) -> None:
    if not change.reshapes:
        _add_columns(table, change)
    batches = (batch for piece in _refusing_null_words(change, change.rows()) for batch in piece.to_batches())
    with _Stream(change.schema, batches) as rows:
        write_deltalake(
            table,
            rows,
            mode="overwrite" if change.replaces else "append",
            schema_mode="overwrite" if change.reshapes else None,
            partition_by=list(change.partition_by),
            target_file_size=_FILE_BYTES,
            commit_properties=write_receipt(store, table, change.record),
        )


def _merge(store: Store, table: DeltaTable, change: LakeChange, edits: pa.RecordBatchReader) -> None:
    _add_columns(table, change)
    before, is_gone = table.version(), f"s.{quote(edits.schema.names[-1])}"
    same = " and ".join(f"(t.{quote(name)} is not distinct from s.{quote(name)})" for name in change.key)
    values = {quote(name): f"s.{quote(name)}" for name in change.schema.names}
    with _Stream(edits.schema, _refusing_null_words(change, edits)) as rows:
        merge = table.merge(rows, same, "s", "t", commit_properties=write_receipt(store, table, change.record))
        merge.when_matched_delete(is_gone).when_matched_update(values).when_not_matched_insert(values).execute()
    if table.version() == before:
        # The library commits nothing for a merge that changes nothing.
        _commit_files(store, table, change, [])


class _Stream:
    """Gives the library a stream, and raises the stream's own error in place of the library's account of it."""

    def __init__(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        self._schema, self._batches = schema, batches
        self._fault: Exception | None = None

    def __enter__(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(self._schema, self._watched())

    def __exit__(self, *_: object) -> None:
        if self._fault:
            raise self._fault

    def _watched(self) -> Iterator[pa.RecordBatch]:
        try:
            yield from self._batches
        except Exception as error:
            self._fault = error
            raise
