"""Traces one expression to the columns that its value is computed from."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

import attrs
from sqlglot import exp

from puppi.engine.lineage.relations import Relation, Trace, merged
from puppi.engine.lineage.scopes import Scope
from puppi.engine.lineage.syntax import Node, function_name

BY_PATTERN = "it chooses columns with `columns(...)` or a pattern"
_TAKES_A_LAMBDA = re.compile(r"((list|array)_)?(transform|apply|filter|reduce)")
_SCHEMAS = ("pg_catalog", "main", "system")


@attrs.frozen
class Expressions:
    """The expressions of one scope. `query` gives the columns of a subquery, and `bound` are lambdas' parameters."""

    scope: Scope
    query: Callable[[Node, Scope], Relation]
    bound: frozenset[str] = frozenset()

    def trace(self, *nodes: Node) -> Trace:
        # With no recursion, since a long chain of `+` or `or` is a deep tree.
        found, todo = [], list(reversed(nodes))
        while todo:
            trace, more = self._step(todo.pop())
            found.append(trace)
            todo += reversed(list(more))
        return merged(found)

    def parts(self, column: Node) -> list[str]:
        """List the names in a column's dotted name, without any `*` at its end."""
        return [self.scope.syntax.name(part) for part in column.parts if not isinstance(part, exp.Star)]

    def _step(self, node: Node) -> tuple[Trace, Iterable[Node]]:
        """Return what a node itself reads, and the nodes in it that are still to be traced."""
        scope, function = self.scope, function_name(node)
        if isinstance(node, exp.Exists) or (function == "count" and any(map(_is_star, node.iter_expressions()))):
            return Trace(), ()
        if isinstance(node, exp.Column):
            table = scope.table(self.parts(node)[0]) if _is_star(node) and len(node.parts) == 2 else None
            return table.whole() if table else self._named(self.parts(node)), ()
        if isinstance(node, exp.Star):
            return Trace() if isinstance(node.parent, exp.Dot) else scope.row.whole(), ()
        if isinstance(node, exp.Query | exp.Values | exp.Pivot):
            return self.query(node, scope).whole(), ()
        if function == "columns":
            return Trace(doubt=BY_PATTERN), ()
        if isinstance(node, exp.PositionalColumn):
            return Trace(doubt="it names a column by its position"), ()
        if isinstance(node, exp.Identifier) and node.arg_key == "this" and _is_map_entry(node.parent):
            # Early releases of sqlglot read the key in `map {a: b}` as they do a struct's.
            return self._named([scope.syntax.name(node)]) if node.name else Trace(), ()
        if isinstance(node, exp.Lambda):
            return self._lambda(node), ()
        if isinstance(node, exp.Comprehension):
            names = [name for name in (node.expression, node.args.get("position")) if name]
            body = [each for each in (node.this, node.args.get("condition")) if each]
            return self._binding(names).trace(*body), [node.args["iterator"]]
        if isinstance(node, exp.Window) and (name := node.args.get("alias")):
            named = scope.windows.get(scope.syntax.key(name))
            return self.trace(named) if named is not None and named is not node else Trace(), node.iter_expressions()
        if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Func) and self._is_schema(node.this):
            return Trace(), [node.expression]
        return Trace(), node.iter_expressions()

    def _named(self, parts: list[str]) -> Trace:
        return Trace() if self.scope.syntax.fold(parts[0]) in self.bound else self.scope.resolve(parts).trace

    def _binding(self, names: Iterable[Node]) -> Expressions:
        return attrs.evolve(self, bound=self.bound | {self.scope.syntax.key(name) for name in names})

    def _lambda(self, node: Node) -> Trace:
        body = self._binding(node.expressions).trace(node.this)
        is_later_argument = node.parent.this is not node and (node.index or isinstance(node.parent.parent, exp.Dot))
        takes_one = _TAKES_A_LAMBDA.fullmatch(function_name(node.parent))
        if node.args.get("colon") or (takes_one and (is_later_argument or node.arg_key == "expression")):
            return body
        # As an argument, the JSON operator in `payload -> 'id'` parses as a lambda too.
        return merged([*(self._named([self.scope.syntax.name(name)]) for name in node.expressions), body])

    def _is_schema(self, node: Node) -> bool:
        """Say whether the `a` in `a.f()` is the function's schema. In DuckDB it may be its first argument."""
        if not isinstance(node, exp.Column):
            return False
        syntax, name = self.scope.syntax, self.parts(node)[0]
        return not syntax.is_duckdb or (name.lower() in _SCHEMAS and not self.scope.row.listed(name, syntax.fold))


def _is_star(node: Node) -> bool:
    return isinstance(node.this if isinstance(node, exp.Column) else node, exp.Star)


def _is_map_entry(node: Node) -> bool:
    return isinstance(node, exp.PropertyEQ) and node.parent is not None and isinstance(node.parent.parent, exp.ToMap)
