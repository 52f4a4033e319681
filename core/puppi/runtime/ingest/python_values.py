"""Turns columns of Python values into Arrow arrays under a choice of `types`, and notes what loses its type."""

from __future__ import annotations

import contextlib
import datetime as dt
import math
import pickle
import uuid
from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa

from puppi.data.arrow import convert_array
from puppi.data.columns import Column, Field, column_of
from puppi.data.declared import declared_column
from puppi.data.json_text import fields_of, jsonable, plain_scalar
from puppi.data.native import native_array, snapshot
from puppi.data.policy import TypePolicy
from puppi.data.values import PLAIN_TYPES, array_of, json_array
from puppi.runtime.ingest.spool import Spool

_KIND_NAMES = {str: "string", int: "integer", bool: "boolean", bytes: "binary", Decimal: "decimal"}
_NESTED_KINDS = frozenset({"list", "struct", "map", "json"})
_A_STRUCT = Column.nested("", "struct", [Column("a", "integer")])


class PythonValues:
    """The converter of one attempt's values.

    The columns in `always_json` are JSON, and those in `stay_json` are in place of a native type. Undeclared dicts
    become structs only in a `whole` copy, since deltas and partitions must agree with rows that are still to come.
    """

    def __init__(
        self,
        policy: TypePolicy,
        declared: Sequence[Field],
        *,
        always_json: Collection[str],
        stay_json: Collection[str],
        whole: bool,
    ) -> None:
        self._policy, self._always_json, self._stay_json, self._whole = policy, always_json, stay_json, whole
        self._declared = {field.name: declared_column(field) for field in declared}
        # The kinds that a batch mixed in each column.
        self._mixed: dict[str, set[str]] = {}

    def copy(self, value: Any) -> Any:
        """Copy a value, since producers reuse and change the objects that they emit."""
        if self._policy.native or isinstance(value, uuid.UUID | dt.time):
            return snapshot(value)
        value = plain_scalar(value)
        if isinstance(value, list | tuple | set) or fields_of(value) is not None:
            # If it has no JSON form, the batch reports that, with the column's name.
            with contextlib.suppress(ValueError):
                return jsonable(value)
        return value

    def array(self, name: str, values: Sequence[Any]) -> pa.Array:
        if name in self._always_json:
            return json_array(name, values)
        first = next((value for value in values if value is not None), None)
        if type(first) not in PLAIN_TYPES and (own := self._native(name, values)) is not None:
            return own
        array = array_of(name, values)
        if isinstance(first, uuid.UUID | dt.time):
            self._policy.converted[name] = type(first).__name__
        if isinstance(array.type, pa.JsonType):
            # One value of each type tells its kind, but for floats, which may be NaN.
            samples = [
                *dict(zip(map(type, values), values, strict=True)).values(),
                *(v for v in values if type(v) is float),
            ]
            if (kinds := {_kind(value) for value in samples if value is not None}) - _NESTED_KINDS:
                self._mixed.setdefault(name, set()).update(kinds)
            else:
                self._policy.converted[name] = "list" if kinds == {"list"} else "dict"
        return array

    def note_losses(self, spool: Spool) -> None:
        """Have the policy note the columns that are JSON because no one type holds their values."""
        for column in spool.columns:
            if column.type != "json" or column.name in self._declared or column.name in self._stay_json:
                continue
            kinds = self._mixed.get(column.name, set()) | spool.kinds(column.name)
            if kinds - _NESTED_KINDS:
                self._policy.warn(_why_json(column.name, kinds - {"json"}))
            elif kinds != {"json"}:
                self._policy.converted.setdefault(column.name, "values of several shapes")

    def _native(self, name: str, values: Sequence[Any]) -> pa.Array | None:
        if not self._policy.native or name in self._stay_json:
            return None
        records = self._whole and self._policy.supports(_A_STRUCT)
        if (array := native_array(name, values, self._declared.get(name), records=records)) is None:
            return None
        if self._policy.keeps(column := column_of(name, array.type)):
            return array
        return convert_array(array, Column(name, "string")) if column.type == "interval" else None


def array_under(name: str, values: Sequence[Any], policy: TypePolicy) -> pa.Array:
    """Make an Arrow array from the Python values of the column `name`, in the narrowest type that holds them all.

    Unlike in `array_of`, intervals, times, UUIDs and lists keep their types if `policy`, a client's `type_policy`,
    says so. Otherwise they become text or JSON.
    """
    return PythonValues(policy, (), always_json=(), stay_json=(), whole=False).array(name, values)


def size_of(value: Any) -> int:
    """Estimate the bytes that a value holds beyond those of any small one."""
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, dict | list):
        # Pickling is the quickest way through all that it holds. Python's objects take several times as much.
        with contextlib.suppress(Exception):
            return 4 * len(pickle.dumps(value))
    return 0


def _kind(value: Any) -> str:
    value = plain_scalar(value)
    if isinstance(value, float) and math.isnan(value):
        return "NaN"
    if isinstance(value, list | tuple | set | frozenset):
        return "list"
    return "struct" if fields_of(value) is not None else _KIND_NAMES.get(type(value), type(value).__name__)


def _why_json(name: str, kinds: set[str]) -> str:
    if kinds <= {"integer", "decimal", "numeric"}:
        return f"Column {name!r} has NaN or numbers of over 38 digits, so it is JSON. Round them, or use text."
    if kinds == {"datetime"}:
        return f"Column {name!r} has times with a zone and without, so it is stored as JSON. Give them all a zone."
    listed = " and ".join(sorted(kinds))
    fault = f"Column {name!r} holds {listed}, which no one type holds exactly, so it is stored as JSON."
    if "NaN" in kinds or {"float", "string"} <= kinds:
        return f"{fault} If NaN stands for a missing value, emit None, or emit the frame itself."
    return f"{fault} Give its values one type, or declare it as json."
