"""The column types that every storage holds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import attrs

from puppi.errors import PuppiError

if TYPE_CHECKING:
    import pyarrow as pa

TYPES = (
    "string",
    "integer",
    "float",
    "boolean",
    "json",
    "null",
    "date",
    "timestamp",
    "timestamptz",
    "decimal",
    "binary",
)
DECIMAL_DIGITS = 38
MAX_COLUMNS = 1500
HIDDEN_PREFIX = "_puppi_"
_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"[T ]\d\d:\d\d(:\d\d(\.\d{1,6}0{0,3})?)?"
# The text that converts to each type exactly.
ISO_PATTERNS = {"date": _DATE, "timestamp": _DATE + _TIME, "timestamptz": _DATE + _TIME + r"(Z|[+-]\d\d(:?\d\d)?)"}


@attrs.frozen
class Column:
    """A stored column. `scale` is the number of digits after the point of a `decimal`."""

    name: str
    type: str
    scale: int = 0

    @property
    def hidden(self) -> bool:
        return self.name.startswith(HIDDEN_PREFIX)

    def arrow_type(self) -> pa.DataType:
        import pyarrow as pa

        if self.type == "decimal":
            return pa.decimal128(DECIMAL_DIGITS, self.scale)
        return {
            "string": pa.string(),
            "integer": pa.int64(),
            "float": pa.float64(),
            "boolean": pa.bool_(),
            "json": pa.json_(),
            "null": pa.null(),
            "date": pa.date32(),
            "timestamp": pa.timestamp("us"),
            "timestamptz": pa.timestamp("us", "UTC"),
            "binary": pa.binary(),
        }[self.type]


@attrs.frozen
class Field:
    """A column as a schema declares it. `type` may end in `|null`; one that is not `required` may be absent."""

    name: str
    type: str
    required: bool = True

    @property
    def kind(self) -> str:
        return self.type.partition("|")[0]

    @property
    def nullable(self) -> bool:
        return self.type.endswith("null")


# Which delta a row belongs to, in a dataset that several versions share.
COMMIT = Column("_puppi_commit", "integer")
# True on a keyed row that supersedes one from an earlier commit.
REPLACES = Column("_puppi_replaces", "boolean")
# The order in which rows were emitted.
POSITION = Column("_puppi_position", "integer")
# Names the typed form of a text cursor, by which its values are compared.
ORDER = "_puppi_order"
# The only column of a table that has no rows and whose columns nobody has seen yet.
PLACEHOLDER = Column("_empty", "null")
# The type to cast to, to read any value as text.
TEXT = Column("", "string")


def arrow_schema(columns: Iterable[Column]) -> pa.Schema:
    """Return the Arrow schema in which these columns are written and read."""
    import pyarrow as pa

    return pa.schema([(column.name, column.arrow_type()) for column in columns])


def number_field(name: str, kind: pa.DataType) -> pa.Field:
    """Make an Arrow field for exact numbers, as decimals or text, whose column type follows from their values."""
    import pyarrow as pa

    return pa.field(name, kind, metadata={"puppi.type": "number"})


def columns_of(schema: pa.Schema) -> tuple[Column, ...]:
    """Return the columns of a schema that `arrow_schema` made."""
    import pyarrow as pa

    plain = {Column("", kind).arrow_type(): kind for kind in TYPES if kind not in ("json", "decimal")}

    def column(name: str, kind: pa.DataType) -> Column:
        if isinstance(kind, pa.Decimal128Type):
            return Column(name, "decimal", kind.scale)
        return Column(name, "json" if isinstance(kind, pa.JsonType) else plain[kind])

    return tuple(column(field.name, field.type) for field in schema)


def check_names(names: Sequence[object], *, allow_hidden: bool = False) -> None:
    """Refuse column names that a storage would merge, rename or drop."""
    if len(names) > MAX_COLUMNS:
        raise PuppiError(f"There are over {MAX_COLUMNS} columns, which is the limit. Nest some in a json column.")
    seen: dict[str, str] = {}
    for name in names:
        if not isinstance(name, str) or not name or "\0" in name:
            raise PuppiError(f"{name!r} cannot name a column. Use text that is not empty and has no NUL character.")
        if name.lower().startswith(HIDDEN_PREFIX) and not allow_hidden:
            raise PuppiError(f"Column {name!r} starts with {HIDDEN_PREFIX!r}, which is reserved. Rename it.")
        if (other := seen.get(name.lower())) is not None:
            clash = f"Two columns are named {name!r}"
            if other != name:
                clash = f"Columns {other!r} and {name!r} differ only in case"
            raise PuppiError(f"{clash}, so SQL cannot tell them apart. Rename one.")
        seen[name.lower()] = name


def by_name(columns: Sequence[Column]) -> list[Column]:
    return sorted(columns, key=lambda column: column.name)


def layout_of(columns: Iterable[Column]) -> list[tuple[str, str, int]]:
    """Spell columns as plain values. Stored hashes are made from this form, so it must never change."""
    return [(column.name, column.type, column.scale) for column in columns]
