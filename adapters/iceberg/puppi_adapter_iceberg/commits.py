"""Commits a change to an Iceberg table, as one snapshot."""

from __future__ import annotations

import json

import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.io.pyarrow import _dataframe_to_data_files, _pyarrow_to_schema_without_ids
from pyiceberg.table import Table, Transaction
from pyiceberg.transforms import parse_transform

from puppi import PuppiError
from puppi_adapter_filesystem import LakeChange
from puppi_adapter_iceberg.partitions import parse_entry


def create(catalog: Catalog, identifier: tuple[str, ...], change: LakeChange, property: str) -> Table:
    """Create the table with no rows and no receipt. Not every catalog can create one in the commit of its rows."""
    for depth in range(1, len(identifier)):
        # Asked first, since a user may have the right to create tables and not namespaces.
        if not catalog.namespace_exists(identifier[:depth]):
            catalog.create_namespace_if_not_exists(identifier[:depth])
    claim = json.dumps({"record": change.claim(), "ids": {}})
    return catalog.create_table(identifier, change.schema, properties={property: claim})


def commit(table: Table, change: LakeChange, property: str, *, repartitions: bool) -> None:
    removed = [task.file for task in (table.scan().plan_files() if change.replaces else change.removed)]
    transaction = table.transaction()
    _fit_columns(transaction, change)
    if repartitions:
        _repartition(transaction, change)
    metadata, update = transaction.table_metadata, transaction.update_snapshot()
    with update.overwrite() if removed else update.fast_append() as snapshot:
        for file in removed:
            snapshot.delete_data_file(file)
        for piece in change.rows():
            for file in _dataframe_to_data_files(metadata, piece, table.io):
                snapshot.append_data_file(file)
            del piece
    made = transaction.table_metadata.current_snapshot()
    assert made
    ids = {field.name: field.field_id for field in metadata.schema().fields}
    # In version 1 of the format, every sequence number is 0.
    order = [made.sequence_number, made.timestamp_ms]
    receipt = {"record": change.record, "snapshot": made.snapshot_id, "order": order, "ids": ids}
    transaction.set_properties({property: json.dumps(receipt)})
    # PyIceberg would retry an append on top of another delivery of the same rows. It would also delete the manifests
    # of a commit that landed though its answer was lost.
    transaction._snapshot_producers.clear()
    transaction.commit_transaction()


def _fit_columns(transaction: Transaction, change: LakeChange) -> None:
    """Add and drop columns. One whose type changes is a new column, so that earlier snapshots can still be read."""
    metadata, names = transaction.table_metadata, change.schema.names
    held = {field.name: field for field in metadata.schema().fields}
    partitioning = {field.source_id for spec in metadata.partition_specs for field in spec.fields}
    dropped = [name for name in held if name not in names or name in change.retyped]
    for name in dropped:
        if held[name].field_id in partitioning:
            raise PuppiError(
                f"Column {name!r} has another type now, and Iceberg cannot change one that a table has been "
                "partitioned by. Cast it back in a model, or drop the table."
            )
    if not (new := [field for field in change.schema if field.name not in held or field.name in change.retyped]):
        return
    with transaction.update_schema() as update:
        for name in dropped:
            update.delete_column((name,))
        for field in _pyarrow_to_schema_without_ids(pa.schema(new)).fields:
            update.add_column((field.name,), field.field_type, held[field.name].doc if field.name in held else None)
    if change.retyped:
        with transaction.update_schema() as update:
            for name in reversed(names):
                update.move_first((name,))


def _repartition(transaction: Transaction, change: LakeChange) -> None:
    if old := [field.name for field in transaction.table_metadata.spec().fields if str(field.transform) != "void"]:
        with transaction.update_spec() as update:
            for name in old:
                update.remove_field(name)
    if change.partition_by:
        with transaction.update_spec() as update:
            for entry in change.partition_by:
                column, spelled = parse_entry(entry)
                transform, kind = parse_transform(spelled), transaction.table_metadata.schema().find_type(column)
                if not transform.can_transform(kind):
                    raise PuppiError(
                        f"`partition_by` has {entry!r}, which does not suit a column of {kind}. Change it."
                    )
                update.add_field(column, transform)
