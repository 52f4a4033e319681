"""Queries that compare two tables' rows several times faster than their content hashes would."""

from __future__ import annotations

from collections.abc import Sequence

from puppi.plugin import Column, quote
from puppi_adapter_filesystem.dialect import DIALECT


def rough_sum(rows: str, columns: Sequence[Column]) -> str:
    """Build a query for a sum that ignores order. It has 64 weak bits, so it proves a difference and nothing else."""
    values = [DIALECT.cast(quote(column.name), column) for column in columns if column.type != "null"]
    return f"select sum(hash({', '.join(values) or 0})) from ({rows}) t"


def first_difference(old: str, new: str, columns: Sequence[Column]) -> str:
    """Build a query that has a row unless two queries give exactly the same rows in the same order."""
    tests = []
    for column in columns:
        # SQL takes -0.0 for 0.0, and a day for 24 hours.
        forms = ["{}", *["signbit({})"] * (column.type == "float")]
        if column.holds("interval") or (column.children() and column.holds("float")):
            forms.append("cast({} as text)")
        for form in forms:
            tests.append(" is distinct from ".join(form.format(f"{side}.{quote(column.name)}") for side in "ab"))
    return f"select 1 from ({old}) a positional join ({new}) b where {' or '.join(tests)} limit 1"
