"""Records to JSON and back."""

from __future__ import annotations

import datetime as dt
import functools
from decimal import Decimal
from typing import TYPE_CHECKING, Any, TypeVar

import attrs

if TYPE_CHECKING:
    import cattrs

T = TypeVar("T")


@functools.cache
def _converter() -> cattrs.Converter:
    from cattrs.preconf.json import make_converter

    return make_converter(detailed_validation=False, unstruct_collection_overrides={tuple: list})


def dump(record: object) -> Any:
    return _converter().unstructure(record)


def load(data: Any, kind: type[T]) -> T:
    return _converter().structure(data, kind)


def prepare(loaded: type, dumped: type) -> None:
    """Do now the work of the first `load` of one kind, and the first `dump` of another."""
    _converter().get_structure_hook(loaded)
    _converter().get_unstructure_hook(dumped)


@attrs.frozen
class Scalar:
    """A typed value that survives JSON, such as a watermark."""

    type: str
    text: str

    @classmethod
    def of(cls, value: Any) -> Scalar:
        if isinstance(value, dt.datetime):
            return cls("timestamp" if value.utcoffset() is None else "timestamptz", value.isoformat())
        if isinstance(value, dt.date):
            return cls("date", value.isoformat())
        return cls({str: "string", int: "integer", float: "float", Decimal: "decimal"}[type(value)], str(value))

    @property
    def value(self) -> Any:
        if self.type.startswith("timestamp"):
            return dt.datetime.fromisoformat(self.text)
        if self.type == "date":
            return dt.date.fromisoformat(self.text)
        return {"string": str, "integer": int, "float": float, "decimal": Decimal}[self.type](self.text)
