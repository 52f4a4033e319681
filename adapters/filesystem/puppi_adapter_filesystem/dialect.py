"""The SQL that is particular to DuckDB."""

from __future__ import annotations

from collections.abc import Sequence

from puppi.plugin import Column, Dialect, quote


class DuckDialect(Dialect):
    def fingerprint(self, columns: Sequence[Column]) -> str:
        # As text, or JSON's null would equal SQL's; and a blob's own JSON form is not one to one.
        wrap = {"json": "cast({} as text)", "binary": "hex({})"}
        values = ", ".join(f"c{n} := {wrap.get(c.type, '{}').format(quote(c.name))}" for n, c in enumerate(columns))
        return f"md5_number(to_json(struct_pack({values})))"

    def checksum(self, columns: Sequence[Column]) -> str:
        row = f"cast({self.fingerprint(columns)} as uhugeint)"
        return f"concat(sum(cast({row} >> 64 as ubigint)), ':', sum(cast({row} & 18446744073709551615 as ubigint)))"

    def null(self, column: Column) -> str:
        return "null" if column.type == "null" else super().null(column)

    def sql_type(self, column: Column) -> str:
        return "blob" if column.type == "binary" else super().sql_type(column)
