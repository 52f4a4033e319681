"""Keeps an asset's partitions readable as one table."""

from __future__ import annotations

from puppi.data.columns import PLACEHOLDER
from puppi.data.tables import union
from puppi.data.widen import widen_columns
from puppi.spi.storage import Storage, check_widening
from puppi.state.records import AssetState, Content

_REMEDY = "Partitions are read as one table, so give the column one type, with a `schema` or a cast."


def expect_readable_together(storage: Storage, state: AssetState, label: str | None, content: Content) -> None:
    """Refuse a partition whose types cannot widen to those of the others that the same code wrote."""
    table = content.version.table
    assert table
    if not content.version.row_count:
        return
    others = [each.materialization for key, each in state.latests.items() if key not in (label, None)]
    tables = [m.table for m in others if m.content.code_version == content.code_version and m.version.row_count]
    for layout in {each.columns for each in tables} - {table.columns, (PLACEHOLDER,)}:
        wide = widen_columns(layout, table.columns, _REMEDY)
        for side in (table, union([each for each in tables if each.columns == layout])):
            check_widening(storage, f"({storage.select(side)})", side.columns, wide, _REMEDY)
