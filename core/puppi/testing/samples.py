"""For each column type, the values that a storage is most likely to change."""

from __future__ import annotations

import datetime as dt
import math
import uuid
from decimal import Decimal
from typing import Any

from puppi.data.columns import Column

_MOMENTS = [
    dt.datetime(1, 1, 1),
    dt.datetime(1582, 10, 10, 12),
    dt.datetime(1969, 12, 31, 23, 59, 59, 999_999),
    dt.datetime(2026, 3, 8, 2, 30, 0, 1),
    dt.datetime(9999, 12, 31, 23, 59, 59, 999_999),
]
_TEXTS = [
    "",
    " ",
    "NULL",
    "\\N",
    "\\.",
    "007",
    "NA",
    "a,b",
    'a"b',
    "a'b",
    "a\\b",
    "a\nb\r\n",
    "\t",
    "größe 😀",
    "$1 %s",
]

SAMPLES: dict[Column, list[Any]] = {
    Column("value", "string"): [*_TEXTS, "x" * 100_000],
    Column("value", "integer"): [0, -1, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)],
    Column("value", "float"): [
        0.0,
        -0.0,
        0.1 + 0.2,
        1e15,
        5e-324,
        1.7976931348623157e308,
        math.inf,
        -math.inf,
        math.nan,
    ],
    Column("value", "boolean"): [True, False],
    Column("value", "json"): [[], {}, "", "null", 0, 1.5, True, 2**70, {"b": [1, None, {"c": "\\u0000 é"}], "aa": {}}],
    Column("value", "null"): [],
    Column("value", "date"): [moment.date() for moment in _MOMENTS],
    Column("value", "timestamp"): _MOMENTS,
    Column("value", "timestamptz"): [moment.replace(tzinfo=dt.UTC) for moment in _MOMENTS],
    Column("value", "decimal"): [Decimal(0), Decimal(2**63), Decimal("9" * 38), Decimal("-" + "9" * 38)],
    Column("value", "decimal", 12): [Decimal("0.000000000001"), Decimal("-12345.678"), Decimal("9" * 26 + ".5")],
    Column("value", "binary"): [b"", b"\0", b"\\x00", b"a", bytes(range(256))],
}
# For the storages that say that they support them.
FURTHER_SAMPLES: dict[Column, list[Any]] = {
    Column("value", "numeric"): [0, -1, 2**63, 10**38 - 1],
    Column("value", "interval"): [dt.timedelta(0), dt.timedelta(microseconds=-1), dt.timedelta(10**6, 86_399, 999_999)],
    Column("value", "time"): [dt.time(0), dt.time(23, 59, 59, 999_999)],
    Column("value", "uuid"): [uuid.UUID(int=0), uuid.UUID(int=2**128 - 1)],
    Column("value", "list<string>"): [[], [None], ["NULL"], ["a", "b"], ["a, b"], ["{}"], _TEXTS],
    Column("value", "list<float>"): [[0.1 + 0.2, 5e-324], [math.inf, -0.0]],
    Column("value", "list<timestamptz>"): [[moment.replace(tzinfo=dt.UTC)] for moment in _MOMENTS],
    Column("value", 'struct<"a b": binary, "c": list<interval>>'): [
        {"a b": None, "c": None},
        {"a b": b"\0", "c": [dt.timedelta(-1), None]},
    ],
    Column("value", "map<string, integer>"): [{}, {"": None}, {"a": 1, "A": 2**63 - 1}],
}
NAMES = ["order", 'a"b', "x; drop table t", "../x", "größe", "Mixed Case", "$1", "%s", "a.b", "a_b", "1"]
