"""Keeps an asset's partitions readable as one table."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from puppi.data.columns import PLACEHOLDER, Column
from puppi.data.tables import Table, union
from puppi.data.versions import Version
from puppi.data.widen import widen_columns
from puppi.spi.storage import Storage, check_widening
from puppi.state.records import AssetState, Content

_REMEDY = "Partitions are read as one table, so give the column one type, with a `schema` or a cast."
_REBUILD = "Rebuild the partitions that hold such a value first, or keep the column's type."


def _has_same_code(one: Content, other: Content) -> bool:
    """Say whether the same code wrote two versions. Another value of a variable counts as other code."""
    ours, theirs = one.version.vars, other.version.vars
    return one.code_version == other.code_version and all(ours[name] == theirs[name] for name in ours.keys() & theirs)


def expect_one_type(state: AssetState, label: str | None, content: Content) -> None:
    """Refuse a partition whose types cannot widen to those of the others that the same code wrote."""
    for table in _filled([content.version]):
        others = (each for key, each in state.contents.items() if key not in (label, None))
        unlike = (each for each in others if each.version.table and each.version.table.columns != table.columns)
        alike = [each.version for each in unlike if _has_same_code(each, content)]
        for layout in {each.columns for each in _filled(alike)} - {(PLACEHOLDER,)}:
            widen_columns(layout, table.columns, _REMEDY)


def expect_exact_together(
    storage: Storage, before: Mapping[str | None, Version], after: Mapping[str | None, Version]
) -> None:
    """Refuse a set of partitions in which a value would change when they are read as one table.

    Only those that are new since `before` are read, unless a column must widen further.
    """
    if len({table.columns for table in _filled(after.values(), empty_too=True)}) < 2:
        return
    wide, was = _columns(after.values()), _columns(before.values())
    widened = [column for column in wide if column not in was]
    kept = [version for label, version in after.items() if before.get(label) is version]
    added = [version for label, version in after.items() if before.get(label) is not version]
    for versions, columns, remedy in ((added, wide, _REMEDY), (kept, widened, f"{_REMEDY} {_REBUILD}")):
        layouts: dict[tuple[Column, ...], list[Table]] = {}
        for table in _filled(versions):
            layouts.setdefault(table.columns, []).append(table)
        for layout, tables in layouts.items():
            changes = {column.name for column in set(columns) - set(layout)} & {column.name for column in layout}
            # What is missing cannot be read, and is checked when it is built again.
            if changes and storage.exists((whole := union(tables)).parts):
                check_widening(storage, f"({storage.select(whole)})", layout, columns, remedy)


def _filled(versions: Collection[Version], *, empty_too: bool = False) -> list[Table]:
    return [version.table for version in versions if version.table and (version.row_count or empty_too)]


def _columns(versions: Collection[Version]) -> tuple[Column, ...]:
    layouts = dict.fromkeys(table.columns for table in _filled(versions, empty_too=True))
    return union([Table(layout) for layout in layouts]).columns
