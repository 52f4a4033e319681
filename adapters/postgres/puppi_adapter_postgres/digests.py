"""The hash of the table that a stable name points at, which `_puppi_views` stores.

The text that is hashed is part of storage format 1. It looks like Python, but is written out field by field, so that
renaming a class or adding a field changes no stored hash. Spell a new field only where it is not at its default.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence

from puppi.plugin import Column, History, Part, Table


def table_digest(table: Table) -> str:
    spelled = _tuple([_columns(table.columns), _parts(table.parts), ascii(table.key), _view(table)])
    return hashlib.sha256(spelled.encode()).hexdigest()


def _view(table: Table) -> str:
    if table.view is None:
        return "None"
    inputs = ", ".join(f"{name!a}: {_input(pinned)}" for name, pinned in table.view.inputs.items())
    return f"View(sql={table.view.sql!a}, inputs={{{inputs}}})"


def _input(table: Table) -> str:
    return (
        f"Table(columns={_columns(table.columns)}, parts={_parts(table.parts)}, view={_view(table)}, "
        f"key={table.key!a}, history={_history(table.history)})"
    )


def _columns(columns: Sequence[Column]) -> str:
    return _tuple(f"Column(name={each.name!a}, type={each.type!a}, scale={each.scale})" for each in columns)


def _parts(parts: Sequence[Part]) -> str:
    return _tuple(
        f"Part(dataset={each.dataset!a}, columns={_columns(each.columns)}, commits={each.commits!a}, "
        f"temporary={each.temporary})"
        for each in parts
    )


def _history(history: History | None) -> str:
    return "None" if history is None else f"History(stream={history.stream!a}, commits={history.commits!a})"


def _tuple(items: Iterable[str]) -> str:
    listed = list(items)
    return f"({', '.join(listed)}{',' * (len(listed) == 1)})"
