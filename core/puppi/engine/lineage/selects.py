"""Traces the columns of a query to those of its inputs.

sqlglot only parses here. Its own lineage needs every input's columns, and does not say when it has lost a trail.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping

import attrs
from sqlglot import exp

from puppi.engine.lineage.combining import combined, joined, renamed, starred
from puppi.engine.lineage.expressions import BY_PATTERN, Expressions
from puppi.engine.lineage.relations import Output, Relation, Rest, Trace, merged, unknown
from puppi.engine.lineage.scopes import Scope
from puppi.engine.lineage.syntax import Node, Syntax, function_name

_SERIES = ("generate_series", "exploding_generate_series", "range")
_UNREAD = "its SQL has a form that lineage cannot follow"


@functools.lru_cache(4096)
def trace_query(sql: str, syntax: Syntax, inputs: tuple[tuple[str, Relation], ...]) -> Relation:
    """Trace a query in which each of `inputs` is named `"@key"`. Whatever cannot be followed is in doubt."""
    try:
        statements = syntax.parse(sql)
    except Exception:
        return unknown("its SQL could not be parsed")
    try:
        (statement,) = statements
        return _Tracer(syntax, {f"@{key}": relation for key, relation in inputs}).query(statement, Scope(syntax))
    except Exception:
        # sqlglot accepts more than any engine does, and gives that trees of other shapes.
        return unknown(_UNREAD)


@attrs.frozen
class _Tracer:
    syntax: Syntax
    inputs: Mapping[str, Relation]

    def query(self, node: Node, outer: Scope) -> Relation:
        if ctes := node.args.get("with_"):
            outer = self._with(ctes, outer)
        if isinstance(node, exp.Select):
            return self._select(node, outer.inner())
        if isinstance(node, exp.SetOperation):
            # With no recursion, since a long union is a deep tree.
            operations = [node]
            while isinstance(first := operations[-1].this, exp.SetOperation) and not first.args.get("with_"):
                operations.append(first)
            return self._set_operations(first, operations[::-1], outer)
        if isinstance(node, exp.Subquery | exp.Table):
            return self._without_repeats(self._item(node, outer.inner()))
        if isinstance(node, exp.Values):
            rows = [row.expressions if isinstance(row, exp.Tuple) else [row] for row in node.expressions]
            traces = [self._in(outer).trace(*column) for column in zip(*rows, strict=True)]
            prefix, first = ("col", 0) if self.syntax.is_duckdb else ("column", 1)
            return Relation(tuple(Output(f"{prefix}{n}", trace) for n, trace in enumerate(traces, first)))
        if isinstance(node, exp.Pivot):
            return self._pivot(self._from(node.this, outer.inner()), node, outer)
        return unknown(_UNREAD)

    def _in(self, scope: Scope) -> Expressions:
        return Expressions(scope, self.query)

    def _set_operations(self, first: Node, operations: list[Node], outer: Scope) -> Relation:
        found, pending = self.query(first, outer), None
        # sqlglot reads them from left to right, but `intersect` binds more tightly than the others.
        for operation in operations:
            side = self.query(operation.expression, outer)
            if pending and isinstance(operation, exp.Intersect):
                pending = combined(pending[0], side, operation, self.syntax), pending[1]
                continue
            found, pending = combined(found, *pending, self.syntax) if pending else found, (side, operation)
        return combined(found, *pending, self.syntax) if pending else found

    def _with(self, ctes: Node, outer: Scope) -> Scope:
        scope = Scope(self.syntax, dict(outer.ctes), outer)
        for cte in ctes.expressions:
            key, names, body = self.syntax.key(cte.args["alias"].this), self._column_names(cte), cte.this.unnest()
            tables = body.find_all(exp.Table) if ctes.args.get("recursive") and isinstance(body, exp.Union) else ()
            if not any(isinstance(each.this, exp.Identifier) and self.syntax.key(each.this) == key for each in tables):
                scope.ctes[key] = renamed(self.query(cte.this, scope), names)
                continue
            # Each round takes the values one step further, until that adds nothing.
            scope.ctes[key] = unknown(_UNREAD)
            anchor = self._with(body.args["with_"], scope) if body.args.get("with_") else scope
            found = renamed(self.query(body.this, anchor), names)
            for _ in range(2 * len(found.outputs) + 2):
                scope.ctes[key] = found
                if (found := renamed(self.query(body, scope), names)) == scope.ctes[key]:
                    break
            else:
                scope.ctes[key] = found.with_trace(Trace(doubt=_UNREAD))
        return scope

    def _select(self, node: Node, scope: Scope) -> Relation:
        if source := node.args.get("from_"):
            scope.row = self._from(source.this, scope)
        scope.row = self._joins(scope.row, node, scope)
        for pivot in node.args.get("pivots") or ():
            scope.row = self._pivot(scope.row, pivot, scope)
        scope.windows = {self.syntax.key(window.this): window for window in node.args.get("windows") or ()}
        items = []
        for expression in node.expressions:
            items.append(item := self._projection(expression, scope))
            if isinstance(expression, exp.Alias) and self.syntax.is_duckdb:
                scope.aliases |= {self.syntax.fold(each.name): each for each in item.outputs if each.name}
        outputs = tuple(output for item in items for output in item.outputs)
        return self._without_repeats(Relation(outputs, tuple(rest for item in items for rest in item.rests)))

    def _without_repeats(self, relation: Relation) -> Relation:
        """Take the name from each column that repeats one, since the engine chooses another."""
        seen, outputs = set(), []
        for each in relation.outputs:
            key = each.name and self.syntax.fold(each.name)
            outputs.append(Output(None if key in seen else each.name, each.trace))
            seen.add(key)
        return Relation(tuple(outputs), relation.rests)

    def _projection(self, node: Node, scope: Scope) -> Relation:
        """Return the columns that one item of a select list gives."""
        expressions, value = self._in(scope), node.this if isinstance(node, exp.Alias) else node
        if function_name(value) == "columns" and isinstance(first := next(value.iter_expressions()), exp.Star):
            value = first if value is node else value
        if isinstance(value, exp.Star) and not value.args.get("ilike"):
            return starred(scope.row, value, expressions)
        if isinstance(value, exp.Column) and isinstance(value.this, exp.Star) and not value.this.args.get("ilike"):
            parts = expressions.parts(value)
            table = scope.table(parts[0]) if len(parts) == 1 else None
            return starred(table or Relation(rests=(Rest(trace=scope.resolve(parts).trace),)), value.this, expressions)
        if any(map(_is_pattern, value.walk(prune=lambda each: isinstance(each, exp.Query)))):
            return unknown(BY_PATTERN)
        trace = expressions.trace(value)
        # In DuckDB, `unnest` gives a column for each field of a struct.
        unnests = self.syntax.is_duckdb and function_name(value) == "unnest"
        if (unnests and (value is node or value.find(exp.PropertyEQ, exp.Kwarg))) or (
            isinstance(value, exp.Dot) and isinstance(value.expression, exp.Star)
        ):
            return Relation(rests=(Rest(trace=trace),))
        name = self._name_of(value, scope) if value is node else self.syntax.name(node.args["alias"])
        return Relation((Output(name or None, trace),))

    def _name_of(self, node: Node, scope: Scope) -> str | None:
        """Return the name that the engine gives a column with no alias, if that is known."""
        if isinstance(node, exp.Column):
            return scope.resolve(self._in(scope).parts(node)).name
        if isinstance(node, exp.Paren):
            return self._name_of(node.this, scope)
        if self.syntax.dialect != "postgres":
            return None
        if isinstance(node, exp.Cast | exp.Window | exp.Filter | exp.Bracket):
            return self._name_of(node.this, scope)
        return function_name(node) if isinstance(node, exp.Anonymous) else None

    def _joins(self, row: Relation, node: Node, scope: Scope) -> Relation:
        before = Relation() if scope.row is row else scope.row
        # A comma binds less tightly than a join, so `using` looks only at what follows it.
        done = Relation()
        for join in node.args.get("joins") or ():
            if not any(value for name, value in join.args.items() if name != "this"):
                done, row = done + row, Relation()
            scope.row = before + done + row
            row = joined(row, self._from(join.this, scope), join, self.syntax)
            for pivot in join.args.get("pivots") or ():
                row = self._pivot(row, pivot, scope)
                self._name_table(row, pivot, scope)
        return done + row

    def _from(self, node: Node, scope: Scope) -> Relation:
        """Return the columns of a `from` item with any joins inside it, and add its tables to the scope."""
        row = self._item(node, scope)
        return self._joins(row, node, scope) if node.args.get("joins") else row

    def _item(self, node: Node, scope: Scope) -> Relation:
        inner = node.this if isinstance(node, exp.Table | exp.Lateral | exp.Subquery) else node
        default, names = None, self._column_names(node)
        if isinstance(inner, exp.Identifier):
            found, default = renamed(self._table(node, scope), names), self.syntax.key(inner)
        elif isinstance(inner, exp.Func | exp.Unnest | exp.Dot):
            function = inner.expression if isinstance(inner, exp.Dot) else inner
            found, default = self._function(function, node, scope), function_name(function)
        elif isinstance(node, exp.Subquery) and (isinstance(inner, exp.Table) or _has_joins_alone(inner)):
            found = renamed(self._from(inner, scope), names)
        elif inner is None:
            found = unknown(_UNREAD)
        else:
            beside = attrs.evolve(scope, last_resort=not isinstance(node, exp.Lateral))
            sees_beside = isinstance(node, exp.Lateral) or self.syntax.is_duckdb
            outer = beside if sees_beside else Scope(self.syntax, scope.ctes, scope.outer)
            found = renamed(self.query(inner, outer), names)
        found = self._name_table(found, node if node.args.get("alias") or inner is None else inner, scope, default)
        for pivot in node.args.get("pivots") or ():
            found = self._name_table(self._pivot(found, pivot, scope), pivot, scope, self._alias(node) or default)
        return found

    def _name_table(self, relation: Relation, node: Node, scope: Scope, default: str | None = None) -> Relation:
        if isinstance(node, exp.Table) and not default and isinstance(node.parent, exp.Subquery):
            # The tables of a join in parentheses have their aliases already.
            return relation
        if isinstance(node, exp.Pivot):
            relation = renamed(relation, self._column_names(node))
        if (key := self._alias(node) or default) is not None:
            scope.tables[key] = relation = relation.under(key)
        return relation

    def _alias(self, node: Node) -> str | None:
        alias = node.args.get("alias")
        return self.syntax.key(alias.this) if isinstance(alias, exp.TableAlias) and alias.this else None

    def _column_names(self, node: Node) -> list[str]:
        alias = node.args.get("alias")
        return [self.syntax.name(column) for column in alias.columns] if isinstance(alias, exp.TableAlias) else []

    def _table(self, node: Node, scope: Scope) -> Relation:
        name = self.syntax.name(node.this)
        if not node.db and (found := scope.ctes.get(self.syntax.fold(name)) or self.inputs.get(name)):
            return found
        spelled = ".".join(map(self.syntax.name, node.parts)).removeprefix("@")
        return unknown(f"it reads {spelled or 'a file'}, which is not one of its inputs")

    def _function(self, function: Node, item: Node, scope: Scope) -> Relation:
        """Return the columns of a table function. They come from its arguments, unless it reads something else."""
        name, names, expressions = function_name(function), self._column_names(item), self._in(scope)
        arguments = function.expressions if isinstance(function, exp.Unnest) else list(function.iter_expressions())
        traces = [expressions.trace(argument) for argument in arguments]
        trace, ordinal = merged(traces), function.args.get("offset") or item.args.get("ordinality")
        if isinstance(ordinal, exp.Identifier):
            names.append(self.syntax.name(ordinal))
        if name == "unnest" or name in _SERIES:
            own = name.removeprefix("exploding_")
            if self.syntax.is_duckdb and isinstance(function, exp.GenerateSeries):
                own = "range" if function.args.get("is_end_exclusive") else own
            own = own if self.syntax.is_duckdb else self._alias(item) or own
            values = traces if name == "unnest" and not self.syntax.is_duckdb else [trace]
            outputs = [*(Output(own, each) for each in values), *[Output("ordinality", trace)] * bool(ordinal)]
            return renamed(Relation(tuple(outputs)), names)
        if name.startswith(("read_", "query")) or not (trace.origins or function.find(exp.Column)):
            trace = Trace(doubt=f"it reads the table function {name}, which is not one of its inputs")
        return Relation(tuple(Output(each, trace) for each in names)) if names else Relation(rests=(Rest(trace=trace),))

    def _pivot(self, source: Relation, node: Node, outer: Scope) -> Relation:
        """Return the columns of an `unpivot` with one column of values. Those of a `pivot` follow from its data."""
        if not node.args.get("unpivot"):
            return unknown("the columns of its `pivot` depend on values")
        if fields := node.args.get("fields"):
            label, values, melted = fields[0].this, node.expressions, fields[0].expressions
        else:
            into, melted = node.args.get("into"), node.expressions
            label = into.this if into else exp.to_identifier("name")
            values = into.expressions if into else [exp.to_identifier("value")]
        melted = [each.this if isinstance(each, exp.Alias) else each for each in melted]
        if len(values) > 1 or isinstance(values[0], exp.Tuple) or not all(isinstance(c, exp.Column) for c in melted):
            return unknown(_UNREAD)
        scope, gone = attrs.evolve(outer, row=source), {self.syntax.key(column) for column in melted}
        kept = [each for each in source.outputs if each.name is None or self.syntax.fold(each.name) not in gone]
        own = Output(self.syntax.name(label)), Output(self.syntax.name(values[0]), self._in(scope).trace(*melted))
        return Relation((*kept, *own), tuple(rest.hiding(gone) for rest in source.rests))


def _has_joins_alone(node: Node) -> bool:
    """Say whether a node is the first table of a join in parentheses, and not a select that has joins."""
    return bool(node.args.get("joins")) and not isinstance(node, exp.Select)


def _is_pattern(node: Node) -> bool:
    """Say whether a node makes several columns in a way that is not followed, as `min(columns(*))` or `* like` do."""
    if isinstance(node, exp.Star):
        parent = node.parent.parent if isinstance(node.parent, exp.Column) else node.parent
        is_operand = isinstance(parent, exp.Binary) and not isinstance(parent, exp.Dot)
        return is_operand or bool(node.args.get("ilike"))
    return function_name(node) == "columns"
