"""Resolves the names in one select, by the rules of SQL."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs

from puppi.engine.lineage.relations import Output, Relation, Trace
from puppi.engine.lineage.syntax import Node, Syntax


@attrs.define(eq=False)
class Scope:
    """What an expression can name. Its dicts are by folded name."""

    syntax: Syntax
    ctes: dict[str, Relation] = attrs.field(factory=dict)
    outer: Scope | None = None
    # What `*` gives.
    row: Relation = attrs.field(factory=Relation)
    tables: dict[str, Relation] = attrs.field(factory=dict)
    # The earlier items of the select list, where the engine lets a later one name them.
    aliases: dict[str, Output] = attrs.field(factory=dict)
    windows: dict[str, Node] = attrs.field(factory=dict)
    # Whether it holds the tables beside a subquery that is not marked `lateral`, which then seldom reads them.
    last_resort: bool = False

    def inner(self) -> Scope:
        return Scope(self.syntax, self.ctes, self)

    def outwards(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.outer

    def table(self, name: str) -> Relation | None:
        key = self.syntax.fold(name)
        return next((scope.tables[key] for scope in self.outwards() if key in scope.tables), None)

    def resolve(self, parts: Sequence[str]) -> Output:
        """Resolve a dotted name, which may start with a table and end with the fields of a struct."""
        table = self.table(parts[0]) if len(parts) > 1 else None
        if table and (found := table.find(parts[1], self.syntax.fold)):
            used = 2
        else:
            found, used = self.column(parts[0], may_be_row=table is None), 1
        if found is None:
            return Output(
                parts[-1], Trace(doubt=f"its SQL names {'.'.join(parts)!r}, which was not found in its inputs")
            )
        return Output(found.name if used == len(parts) else parts[-1], found.trace)

    def column(self, name: str, *, may_be_row: bool = True) -> Output | None:
        """Resolve a bare name. If it may be a column of a table that is not known, or else another, it is in doubt."""
        fold, guess, doubt = self.syntax.fold, None, ""
        for scope in self.outwards():
            if guess and scope.last_resort:
                continue
            found, rests = scope.row.listed(name, fold), scope.row.rests_with(name, fold)
            if not found and (alias := scope.aliases.get(fold(name))):
                # In `trim(a) as a`, the table must have that column, which comes before the alias.
                is_column = any(origin.column.lower() == name.lower() for origin in alias.trace.origins)
                if rests and not is_column:
                    return Output(name, Trace(doubt=rests[0].doubt))
                found = None if rests else alias
            if not found and may_be_row and (table := scope.tables.get(fold(name))):
                unbuilt = next((rest.doubt for rest in rests if rest.asset), None)
                found = Output(name, Trace(doubt=unbuilt) if unbuilt else table.whole())
            if guess and (found or rests):
                return Output(name, Trace(doubt=doubt))
            if found:
                return found
            if rests:
                guess, doubt = scope.row.find(name, fold), rests[0].doubt
        return guess
