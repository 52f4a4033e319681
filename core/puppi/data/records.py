"""Converts attrs records to JSON values and back."""

from __future__ import annotations

import datetime as dt
import functools
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import TYPE_CHECKING, Any, TypeVar

import attrs

from puppi.data.enums import TextEnum
from puppi.data.json_text import from_json, to_json

if TYPE_CHECKING:
    import cattrs

T = TypeVar("T")


class Variant:
    """Marks a direct subclass as the base of a family of records. A field of that type may hold any of them.

    The JSON carries the name of the record's class, so variants are for messages, and are never stored.
    """

    __slots__ = ()


@functools.cache
def _converter() -> cattrs.Converter:
    from cattrs.preconf.json import make_converter

    converter = make_converter(detailed_validation=False, unstruct_collection_overrides={tuple: list})
    converter.register_unstructure_hook_func(
        lambda kind: isinstance(kind, type) and issubclass(kind, TextEnum), lambda member: str(member)
    )
    converter.register_unstructure_hook_func(
        _is_family, lambda record: {"variant": type(record).__name__, **converter.unstructure(record)}
    )
    converter.register_structure_hook_func(
        _is_family, lambda data, family: converter.structure(data, _variants(family)[data["variant"]])
    )
    return converter


def _is_family(kind: Any) -> bool:
    return Variant in getattr(kind, "__bases__", ())


def _variants(family: Any) -> dict[str, type]:
    # attrs replaces a class to give it slots, and the original may linger among the subclasses.
    children: list[type] = [child for child in family.__subclasses__() if "__slots__" in vars(child)]
    return {name: kind for child in children for name, kind in {child.__name__: child, **_variants(child)}.items()}


def dump(record: object) -> Any:
    return _converter().unstructure(record)


def load(data: Any, kind: type[T]) -> T:
    return _converter().structure(data, kind)


def prepare(loaded: Iterable[type], dumped: Iterable[type]) -> None:
    """Generate the converters of these records now, so that the first `load` and `dump` need not."""
    for kind in loaded:
        _converter().get_structure_hook(kind)
    for kind in dumped:
        _converter().get_unstructure_hook(kind)


@attrs.frozen
class Scalar:
    """A typed value that survives JSON, such as a watermark."""

    type: str
    text: str

    @classmethod
    def of(cls, value: Any) -> Scalar:
        """Spell any value that a column can hold, or raise ValueError."""
        if isinstance(value, dt.datetime):
            return cls("timestamp" if value.utcoffset() is None else "timestamptz", value.isoformat())
        if isinstance(value, dt.date):
            return cls("date", value.isoformat())
        if isinstance(value, bytes):
            return cls("binary", value.hex())
        if kind := {str: "string", int: "integer", float: "float", Decimal: "decimal"}.get(type(value)):
            return cls(kind, str(value))
        return cls("json", to_json(value))

    @property
    def value(self) -> Any:
        return _PARSERS[self.type](self.text)


_PARSERS: dict[str, Callable[[str], Any]] = {
    "string": str,
    "integer": int,
    "float": float,
    "decimal": Decimal,
    "date": dt.date.fromisoformat,
    "timestamp": dt.datetime.fromisoformat,
    "timestamptz": dt.datetime.fromisoformat,
    "binary": bytes.fromhex,
    "json": from_json,
}
