"""Compares the types that a schema declares with those that rows have."""

from __future__ import annotations

import attrs

from puppi.data.columns import Column, Field


def declared_column(field: Field, observed: Column | None = None) -> Column:
    """Return a field's column. A schema gives no scales, so each decimal takes that of the `observed` column."""
    return _with_scales(Column(field.name, field.kind), observed)


def _with_scales(declared: Column, observed: Column | None) -> Column:
    if observed is None:
        return declared
    if declared.type == "decimal":
        return attrs.evolve(declared, scale=observed.scale)
    found = {child.name: child for child in observed.children()}
    return declared.with_children(_with_scales(child, found.get(child.name)) for child in declared.children())


def satisfies(observed: Column, field: Field) -> bool:
    """Say whether a column has the type that a field declares. A `numeric` is a decimal, and nulls are anything."""
    return _satisfies(observed, Column(field.name, field.kind))


def _satisfies(observed: Column, declared: Column) -> bool:
    if observed.type == "null" or (observed.type, declared.type) == ("numeric", "decimal"):
        return True
    found = {child.name: child for child in observed.children()}
    return (
        observed.base_type() == declared.base_type()
        and found.keys() == {child.name for child in declared.children()}
        and all(_satisfies(found[child.name], child) for child in declared.children())
    )
