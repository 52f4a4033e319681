"""The SQL that is particular to Postgres."""

from __future__ import annotations

from collections.abc import Sequence

from puppi.plugin import Column, Dialect, quote
from puppi_adapter_postgres import types


class PostgresDialect(Dialect):
    def sql_type(self, column: Column) -> str:
        return types.sql_type(column)

    def convert(self, expression: str, have: Column, to: Column) -> str:
        if to.type == "json" and have.type != "json":
            return f"to_jsonb({expression})"
        if (have.type, to.type) == ("numeric", "integer"):
            # Through text, which refuses a fraction that a cast would round.
            return self.cast(f"cast(trim_scale({expression}) as text)", to)
        return super().convert(expression, have, to)

    def union_all(self, names: Sequence[str], branches: Sequence[tuple[str, str, str]]) -> str:
        if len(branches) == 1 or not any(condition for _, _, condition in branches):
            return super().union_all(names, branches)
        # A join reaches the indexes of a union's tables only if no branch has a `where`.
        bare = [
            (f"{listed}, {condition or 'true'} as _puppi_shown", source, "") for listed, source, condition in branches
        ]
        return f"select {self.quote_all(names)} from ({super().union_all(names, bare)}) u where _puppi_shown"

    def fingerprint(self, columns: Sequence[Column]) -> str:
        return f"cast({self._md5(columns)} as uuid)"

    def checksum(self, columns: Sequence[Column]) -> str:
        return _sum_of_halves(self._md5(columns))

    def checksums(self, relation: str, columns: Sequence[Column], by: str | None = None) -> str:
        if self.checksum(columns) != _sum_of_halves(md5 := self._md5(columns)):
            return super().checksums(relation, columns, by)
        # Without `offset 0`, each row would be hashed once for each half.
        key, groups = (f"t.{quote(by)} as k, ", " group by k") if by else ("", "")
        rows = f"select {key}{md5} as h from {relation} t offset 0"
        return f"select {'k, ' * bool(by)}count(*) as n, {_sum_of_halves('h')} as c from ({rows}) t{groups}"

    def _md5(self, columns: Sequence[Column]) -> str:
        # 1.5 and 1.50 are one number, and a `decimal` that has widened to `numeric` has such zeros.
        values = [
            f"trim_scale({quote(column.name)})" if column.type == "numeric" else self.cast(quote(column.name), column)
            for column in columns
            if column.type != "null"
        ]
        return f"md5(record_send(row({', '.join(values)})))"


def _sum_of_halves(md5: str) -> str:
    halves = [f"sum(('x' || substr({md5}, {start}, 16))::bit(64)::bigint)" for start in (1, 17)]
    return f"concat({halves[0]}, ':', {halves[1]})"
