"""Columns and their types."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import attrs

from puppi.data import type_names
from puppi.errors import PuppiError

if TYPE_CHECKING:
    import pyarrow as pa

# The types that every storage and target holds.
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
# With `list`, `struct` and `map`, these are what `types="native"` keeps.
NATIVE_TYPES = ("interval", "time", "uuid")
# The precision of every `decimal` column: its digits before and after the point together.
DECIMAL_DIGITS = 38
# The scale of a `numeric` whose values need over `DECIMAL_DIGITS` digits, on a storage that needs a scale.
LONG_SCALE = 1000
# A value that is nested deeper than this is JSON.
MAX_NESTING = 16
MAX_COLUMNS = 1500
HIDDEN_PREFIX = "_puppi_"
_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"[T ]\d\d:\d\d(:\d\d(\.\d{1,6}0{0,3})?)?"
# For `date`, `timestamp` and `timestamptz`: a regular expression, with no anchors, for the ISO 8601 text that converts
# to that type exactly.
ISO_PATTERNS = {"date": _DATE, "timestamp": _DATE + _TIME, "timestamptz": _DATE + _TIME + r"(Z|[+-]\d\d(:?\d\d)?)"}


@attrs.frozen
class Column:
    """A column of stored or delivered rows, with its type."""

    # The column's name, in its own case.
    name: str
    # One of `string`, `integer`, `float`, `decimal`, `boolean`, `binary`, `date`, `timestamp`, `timestamptz`, `json`
    # and `null`. Where a place supports them, it may also be `numeric`, `interval`, `time`, `uuid`, or a nested type
    # that spells what it holds, as in `list<date>`.
    type: str
    # The number of digits after the point of a `decimal`. A `numeric` has one only on a storage that needs it.
    scale: int = 0

    @property
    def hidden(self) -> bool:
        """Whether Puppi added the column for its own use, so that its name starts with `_puppi_`."""
        return self.name.startswith(HIDDEN_PREFIX)

    # These are not properties, which would enter the `code_version` of a producer that uses a column.
    def base_type(self) -> str:
        """Return the type without what it holds: `list` for `list<date>`."""
        return self.type.partition("<")[0]

    def children(self) -> tuple[Column, ...]:
        """Return a list's element, a struct's fields, or a map's key and value. Other types have none."""
        return tuple(Column(*child) for child in type_names.children(self.type)) if "<" in self.type else ()

    @classmethod
    def nested(cls, name: str, kind: str, children: Iterable[Column]) -> Column:
        """Make a `list`, `struct` or `map` column. Only a struct keeps its children's names."""
        return cls(name, type_names.spell(kind, layout_of(children)))

    def with_children(self, children: Iterable[Column]) -> Column:
        """Return a list, struct or map column with other children. A plain column is returned as it is."""
        return Column.nested(self.name, self.base_type(), children) if self.children() else self

    def with_leaves(self, change: Callable[[Column], Column]) -> Column:
        """Return the column with `change` applied to it if it is plain, or else to each plain one inside it."""
        children = self.children()
        return self.with_children(child.with_leaves(change) for child in children) if children else change(self)

    def holds(self, *kinds: str) -> bool:
        """Say whether the column, or anything inside it, has one of these as its `base_type`."""
        return self.base_type() in kinds or any(child.holds(*kinds) for child in self.children())

    def arrow_type(self) -> pa.DataType:
        """Return the Arrow type in which the column is written and read. A `numeric` is text in an opaque type."""
        import pyarrow as pa

        if self.type == "decimal":
            return pa.decimal128(DECIMAL_DIGITS, self.scale)
        if self.type == "numeric":
            return pa.opaque(pa.string(), f"numeric:{self.scale}", "puppi")
        if children := self.children():
            if self.base_type() == "struct":
                return pa.struct(arrow_schema(children))
            return (pa.list_ if self.base_type() == "list" else pa.map_)(*(child.arrow_type() for child in children))
        return _arrow_types()[self.type]


@functools.cache
def _arrow_types() -> dict[str, pa.DataType]:
    import pyarrow as pa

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
        "interval": pa.month_day_nano_interval(),
        "time": pa.time64("us"),
        "uuid": pa.uuid(),
    }


@attrs.frozen
class Field:
    """A column as an asset's `schema` declares it."""

    # The column's name.
    name: str
    # A type as `Column` spells it, followed by `|null` if it allows nulls.
    type: str
    # Whether the rows must have the column. If not, it may be absent.
    required: bool = True

    @property
    def kind(self) -> str:
        """The type without `|null`."""
        return self.type.removesuffix("|null")

    @property
    def nullable(self) -> bool:
        """Whether the type allows nulls."""
        return self.type.endswith("null")


# The hidden column with the number of the write that a row came in, in a dataset that several versions share.
COMMIT = Column("_puppi_commit", "integer")
# The hidden column that is true on a keyed row which replaces one from an earlier commit.
REPLACES = Column("_puppi_replaces", "boolean")
# True on a tombstone: a row that has only a key, and replaces that key's row with nothing.
DELETED = Column("_puppi_deleted", "boolean")
# The key of a table whose rows can go, and have no key of their own.
ROW = Column("_puppi_row_id", "integer")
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
    """Make an Arrow field for exact numbers, as decimals or text, that have no fixed scale. Its column is `numeric`."""
    import pyarrow as pa

    return pa.field(name, kind, metadata={"puppi.type": "number"})


def columns_of(schema: pa.Schema) -> tuple[Column, ...]:
    """Return the columns of a schema that `arrow_schema` made."""
    return tuple(column_of(field.name, field.type) for field in schema)


def column_of(name: str, kind: pa.DataType) -> Column:
    import pyarrow as pa

    if isinstance(kind, pa.Decimal128Type):
        return Column(name, "decimal", kind.scale)
    if isinstance(kind, pa.OpaqueType):
        return Column(name, "numeric", int(kind.type_name.partition(":")[2]))
    if isinstance(kind, pa.MapType):
        return Column.nested(name, "map", [column_of("", kind.key_type), column_of("", kind.item_type)])
    if isinstance(kind, pa.ListType):
        return Column.nested(name, "list", [column_of("", kind.value_type)])
    if isinstance(kind, pa.StructType):
        return Column.nested(name, "struct", columns_of(kind))
    return Column(name, next(type for type, plain in _arrow_types().items() if plain == kind))


def portable(column: Column) -> Column:
    """Return what an interval, time, UUID, list, struct or map is without its own type: text or JSON."""
    if column.children():
        return Column(column.name, "json")
    return Column(column.name, "string") if column.type in NATIVE_TYPES else column


def are_field_names(names: Sequence[str]) -> bool:
    """Say whether SQL could tell the fields of a struct apart by these names."""
    return 0 < len({name.lower() for name in names if name and "\0" not in name}) == len(names)


def check_names(names: Sequence[object], *, allow_hidden: bool = False) -> None:
    """Raise `PuppiError` for column names that a storage would merge, rename or drop, or for over 1,500 of them.

    Names that start with `_puppi_` are refused too, unless `allow_hidden`.
    """
    if len(names) > MAX_COLUMNS:
        raise PuppiError(f"There are over {MAX_COLUMNS} columns, which is the limit. Nest some in a json column.")
    seen: dict[str, str] = {}
    for name in names:
        if not isinstance(name, str):
            raise PuppiError(f"{name!r} cannot name a column, since it is not text. Convert the names with str().")
        if not name or "\0" in name:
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
