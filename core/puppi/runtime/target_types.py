"""Gives a batch the types that its target has."""

from __future__ import annotations

import attrs

from puppi.data.columns import Column, portable
from puppi.project.enums import Types
from puppi.project.manifest import AssetSpec
from puppi.spi.queries import fit_query, read_rows
from puppi.spi.storage import supported_by
from puppi.spi.target import Batch, Target


def fit_batch(batch: Batch, target: Target, asset: AssetSpec) -> Batch:
    """Convert the columns whose types a target lacks, or that a `portable` destination does not want."""
    in_target = supported_by(target)

    def supports(column: Column) -> bool:
        return in_target(column) and (asset.types is not Types.PORTABLE or portable(column) == column)

    if not batch.columns:
        return batch
    sql, columns = fit_query(batch.source, batch.sql, batch.columns, supports)
    return attrs.evolve(batch, columns=columns, sql=sql, rows=lambda: read_rows(batch.source, sql, columns))
