"""How joins, set operations and `*` make the columns of one relation from those of others."""

from __future__ import annotations

from collections.abc import Sequence

from sqlglot import exp

from puppi.engine.lineage.expressions import Expressions
from puppi.engine.lineage.relations import Output, Relation, Trace, merged, unknown
from puppi.engine.lineage.syntax import Node, Syntax


def joined(left: Relation, right: Relation, join: Node, syntax: Syntax) -> Relation:
    """Return what `*` gives after a join. The columns of `using` appear once."""
    fold, names = syntax.fold, [syntax.name(name) for name in join.args.get("using") or ()]
    if join.kind in ("SEMI", "ANTI"):
        return left
    if join.method == "NATURAL":
        if rests := left.rests + right.rests:
            return (left + right).with_trace(Trace(doubt=rests[0].doubt))
        names = [each.name for each in left.outputs if each.name is not None and right.listed(each.name, fold)]
    # An outer join takes the value from the side that it keeps. In an inner one, both sides have it.
    sides = {"LEFT": [left], "RIGHT": [right], "FULL": [left, right]}.get(join.side)
    sides = sides or ([left] if join.method == "ASOF" else [left, right])
    shared = {}
    for name in names:
        found = [side.find(name, fold) or Output(name, _missing(name)) for side in sides]
        first = left.listed(name, fold) or found[0]
        shared[fold(name)] = Output(first.name, merged(each.trace for each in found), first.table)
    rests = tuple(rest.hiding(shared) for rest in left.rests + right.rests)
    keys = [None if each.name is None else fold(each.name) for each in left.outputs + right.outputs]
    outputs = [each for key, each in zip(keys, left.outputs + right.outputs, strict=True) if key not in shared]
    # Standard SQL puts them first, and DuckDB leaves each where the left side has it.
    places = {key: keys.index(key) if key in keys else 0 for key in shared} if syntax.is_duckdb else {}
    for index, key in enumerate(sorted(shared, key=lambda key: places.get(key, 0))):
        outputs.insert(places.get(key, index), shared[key])
    return Relation(tuple(outputs), rests)


def combined(left: Relation, right: Relation, operation: Node, syntax: Syntax) -> Relation:
    """Return the columns of a union or an intersection. The right side of `except` only filters."""
    if isinstance(operation, exp.Except):
        return left
    if operation.args.get("by_name"):
        return _by_name(left, right, syntax)
    if rests := left.rests + right.rests:
        return left.with_trace(Trace(doubt=rests[0].doubt))
    if len(left.outputs) != len(right.outputs):
        return left.with_trace(Trace(doubt="the sides of its union have different numbers of columns"))
    return Relation(tuple(Output(a.name, a.trace | b.trace) for a, b in zip(left.outputs, right.outputs, strict=True)))


def _by_name(left: Relation, right: Relation, syntax: Syntax) -> Relation:
    both, fold = left + right, syntax.fold
    if all(any(each.name is None for each in side.outputs) for side in (left, right)):
        return unknown("it joins columns by name that have no alias")

    def trace(side: Relation, name: str) -> Trace:
        if found := side.listed(name, fold):
            return found.trace
        return Trace(doubt=next((rest.doubt for rest in side.rests_with(name, fold)), None))

    outputs = [
        each if each.name is None else Output(each.name, trace(left, each.name) | trace(right, each.name))
        for index, each in enumerate(both.outputs)
        if each.name is None or index < len(left.outputs) or not left.listed(each.name, fold)
    ]
    return Relation(tuple(outputs), both.rests)


def starred(row: Relation, star: Node, expressions: Expressions) -> Relation:
    """Apply the `exclude`, `replace` and `rename` of a `*`."""
    syntax = expressions.scope.syntax

    def change(row: Relation, parts: Sequence[str], name: str | None, trace: Trace | None = None) -> Relation:
        """Give a column another name or trace, or with no name remove it."""
        key, table = syntax.fold(parts[-1]), syntax.fold(parts[-2]) if len(parts) > 1 else None
        chosen = Relation(
            tuple(
                each
                for each in row.outputs
                if each.name and syntax.fold(each.name) == key and table in (None, each.table)
            ),
            tuple(rest for rest in row.rests if table in (None, rest.table)),
        )
        outputs = [
            Output(name, trace or each.trace) if each in chosen.outputs else each
            for each in row.outputs
            if name or each not in chosen.outputs
        ]
        if name and not chosen.outputs:
            found = chosen.find(parts[-1], syntax.fold)
            outputs.append(Output(name, trace or (found.trace if found else _missing(parts[-1]))))
        return Relation(
            tuple(outputs), tuple(rest.hiding([key]) if rest in chosen.rests else rest for rest in row.rests)
        )

    for column in star.args.get("except_") or ():
        row = change(row, expressions.parts(column), None)
    for alias in star.args.get("replace") or ():
        name = syntax.name(alias.args["alias"])
        row = change(row, [name], name, expressions.trace(alias.this))
    # All at once, since two columns may swap their names.
    renames = [
        (expressions.parts(each.this), syntax.name(each.args["alias"])) for each in star.args.get("rename") or ()
    ]
    for index, (parts, _) in enumerate(renames):
        row = change(row, parts, f"\0{index}")
    names: dict[str | None, str] = {f"\0{index}": name for index, (_, name) in enumerate(renames)}
    return Relation(tuple(Output(names.get(each.name, each.name), each.trace) for each in row.outputs), row.rests)


def renamed(relation: Relation, names: Sequence[str]) -> Relation:
    """Give the first columns the names of an alias such as `t(a, b)`."""
    if not names:
        return relation
    if relation.rests:
        doubt = relation.rests[0].doubt
        return Relation(tuple(Output(name, Trace(doubt=doubt)) for name in names)) + unknown(doubt)
    first = (Output(name, each.trace) for name, each in zip(names, relation.outputs, strict=False))
    return Relation((*first, *relation.outputs[len(names) :]))


def _missing(name: str) -> Trace:
    return Trace(doubt=f"its SQL names {name!r}, which was not found in its inputs")
