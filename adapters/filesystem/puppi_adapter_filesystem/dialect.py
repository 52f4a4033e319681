"""The SQL that is particular to DuckDB."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from puppi.plugin import DECIMAL_DIGITS, LONG_SCALE, Column, Dialect, literal, quote

# What follows the first group adds nothing to a number.
TRAILING_ZEROS = r"(\.\d*[1-9])0+$|\.0+$"
_BARE_WORD = literal(r"(^|[\[:,])\s*-?(?i:nan|inf)")
_STRING_OR_WORD = literal(r'("(?:[^"\\]|\\.)*")|(-?(?i:nan|inf(?:inity)?))')


class DuckDialect(Dialect):
    def fingerprint(self, columns: Sequence[Column]) -> str:
        # As text, or JSON's null would equal SQL's; and a blob's own JSON form is not one to one.
        wrap = {"binary": "hex({})", **dict.fromkeys(("json", "list", "struct", "map"), "cast({} as text)")}
        values = ", ".join(
            f"c{n} := {wrap.get(c.base_type(), '{}').format(quote(c.name))}" for n, c in enumerate(columns)
        )
        return f"md5_number(to_json(struct_pack({values})))"

    def checksum(self, columns: Sequence[Column]) -> str:
        row = f"cast({self.fingerprint(columns)} as uhugeint)"
        return f"concat(sum(cast({row} >> 64 as ubigint)), ':', sum(cast({row} & 18446744073709551615 as ubigint)))"

    def anti_join(self, left: str, right: str, condition: str) -> str:
        # For a correlated `not exists` that compares by order, DuckDB first gathers the left side's distinct values.
        return f"{left} anti join {right} on {condition}"

    def null(self, column: Column) -> str:
        return "null" if column.type == "null" else super().null(column)

    def convert(self, expression: str, have: Column, to: Column) -> str:
        if have.scale == LONG_SCALE:
            text = f"({expression} ->> '$')"
            return valid_json(self.cast(text, to)) if to.type == "json" else self.cast(text, to)
        if to.scale == LONG_SCALE:
            text = without_trailing_zeros(f"cast({expression} as text)")
            return f"case when contains({text}, '.') then to_json({text}) else cast({text} as json) end"
        if to.type == "json" and have.type != "json":
            return valid_json(f"to_json({expression})") if have.holds("float") else f"to_json({expression})"
        return super().convert(expression, have, to)

    def computable(self, expression: str, column: Column) -> str:
        return f"cast({expression} ->> '$' as double)" if column.scale == LONG_SCALE else expression

    def sql_type(self, column: Column) -> str:
        if column.scale == LONG_SCALE:
            return "json"
        if column.type == "numeric":
            # What a sum of integers is, and by which Puppi knows to give Python integers.
            return f"decimal({DECIMAL_DIGITS}, {column.scale})" if column.scale else "hugeint"
        if not (children := column.children()):
            return "blob" if column.type == "binary" else super().sql_type(column)
        inner = ['"null"' if child.type == "null" else self.sql_type(child) for child in children]
        if column.base_type() == "struct":
            return f"struct({', '.join(f'{quote(c.name)} {kind}' for c, kind in zip(children, inner, strict=True))})"
        return f"{inner[0]}[]" if column.base_type() == "list" else f"map({', '.join(inner)})"


DIALECT = DuckDialect()


def without_trailing_zeros(text: str) -> str:
    """Build an expression that gives the text of a number its shortest spelling."""
    return f"regexp_replace({text}, {literal(TRAILING_ZEROS)}, '\\1')"


def valid_json(json: str) -> str:
    """Quote NaN and the infinities in a JSON expression. DuckDB writes them bare, which other parsers refuse."""
    # Each string and each word is followed by a pair of marks, which is empty unless it holds a word.
    marked = rf"regexp_replace({json}, {_STRING_OR_WORD}, '\1' || chr(1) || '\2' || chr(1), 'g')"
    quoted = f"""replace(replace({marked}, chr(1) || chr(1), ''), chr(1), '"')"""
    return f"case when regexp_matches({json}, {_BARE_WORD}) then cast({quoted} as json) else {json} end"


def each_leaf(value: str, column: Column, kinds: Sequence[str], change: Callable[[str, Column], str]) -> str:
    """Build an expression that applies `change` to a value of one of these kinds, or to each that a value holds."""

    def walk(value: str, column: Column, depth: int) -> str:
        if not column.holds(*kinds):
            return value
        if not (children := column.children()):
            return change(value, column)
        item = f"_puppi_{depth}"
        if column.base_type() == "list":
            return f"list_transform({value}, lambda {item}: {walk(item, children[0], depth + 1)})"
        record = item if column.base_type() == "map" else value
        fields = ", ".join(f"{quote(c.name)} := {walk(f'({record}).{quote(c.name)}', c, depth + 1)}" for c in children)
        if column.base_type() == "map":
            return f"map_from_entries(list_transform(map_entries({value}), lambda {item}: struct_pack({fields})))"
        return f"case when {value} is not null then struct_pack({fields}) end"

    return walk(value, column, 0)
