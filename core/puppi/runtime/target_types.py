"""Gives a batch the types that its target has."""

from __future__ import annotations

import functools

import attrs

from puppi.data.columns import Column, portable
from puppi.data.versions import Version
from puppi.project.enums import Types
from puppi.project.manifest import AssetSpec
from puppi.spi.queries import digest, fit_query, read_rows, value_digest
from puppi.spi.storage import Storage, supported_by
from puppi.spi.target import Batch, Target


def delivery_digest(storage: Storage, version: Version) -> str:
    """Return the hash by which a target's receipt knows a whole copy."""
    assert version.table
    if any(column.type == "numeric" for column in version.table.columns):
        return value_digest(storage, version.table)
    return version.content_hash or digest(storage, version.table)


def fit_batch(batch: Batch, target: Target, asset: AssetSpec) -> Batch:
    """Convert the columns whose types a target lacks, or that a `portable` destination does not want."""
    in_target = functools.cache(supported_by(target))

    def supports(column: Column) -> bool:
        return in_target(column) and (asset.types is not Types.PORTABLE or portable(column) == column)

    if not batch.columns:
        return batch
    sql, columns = fit_query(batch.source, batch.sql, batch.columns, supports)
    return attrs.evolve(batch, columns=columns, sql=sql, rows=lambda: read_rows(batch.source, sql, columns))
