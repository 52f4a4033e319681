"""Each type of pandas and polars is kept, or named in a warning or a failure."""

import datetime as dt
import json
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from puppi import PuppiError, source
from puppi.testing import run_asset
from support.projects import mentions

DAY, MOMENT, SPAN = dt.date(2026, 1, 2), dt.datetime(2026, 1, 2, 3), dt.timedelta(hours=1)
AWARE, ID = MOMENT.replace(tzinfo=dt.UTC), uuid.UUID(int=1)
MONTHS = pd.PeriodIndex(["2026-01", None], freq="M")
# A column, and its values as stored.
KEPT = {
    "Int64": (pd.Series([2**53 + 1, None], dtype="Int64"), [2**53 + 1, None]),
    "uint64": (pd.Series([2**64 - 1], dtype="uint64"), [2**64 - 1]),
    "float16": (pd.Series([0.5, None], dtype="float16"), [0.5, None]),
    "boolean": (pd.Series([True, None], dtype="boolean"), [True, None]),
    "str": (pd.Series(["a", None]), ["a", None]),
    "text with a gap": (pd.Series(["a", np.nan], dtype=object), ["a", None]),
    "bytes": (pd.Series(np.array([b"a"])), [b"a"]),
    "Decimal": (pd.Series([Decimal("1.5"), pd.NA]), [Decimal("1.5"), None]),
    "date": (pd.Series([DAY, pd.NaT]), [DAY, None]),
    "datetime": (pd.Series([MOMENT, None], dtype="datetime64[ns]"), [MOMENT, None]),
    "zoned": (pd.Series([AWARE]).dt.tz_convert("Asia/Tokyo"), [AWARE]),
    "category": (pd.Series([3, None, 1], dtype="Int64").astype("category"), [3, None, 1]),
    "no categories": (pd.Series([None], dtype="category"), [None]),
    "sparse": (pd.Series(pd.arrays.SparseArray([0, 2])), [0, 2]),
    "arrow": (pd.concat([pd.Series([DAY], dtype=pd.ArrowDtype(pa.date32()))] * 2), [DAY, DAY]),
    "polars Int128": (pl.Series([2**100, None], dtype=pl.Int128), [2**100, None]),
    "polars UInt64": (pl.Series([2**64 - 1], dtype=pl.UInt64), [2**64 - 1]),
    "polars Float32": (pl.Series([0.5, None], dtype=pl.Float32), [0.5, None]),
    "polars Decimal": (pl.Series([Decimal("1.50")]), [Decimal("1.50")]),
    "polars String": (pl.Series(["a" * 20, None]), ["a" * 20, None]),
    "polars Binary": (pl.Series([b"a"]), [b"a"]),
    "polars Categorical": (pl.Series(["a", None], dtype=pl.Categorical), ["a", None]),
    "polars Datetime": (pl.Series([AWARE]).dt.convert_time_zone("Asia/Tokyo"), [AWARE]),
    "polars Null": (pl.Series([None]), [None]),
    "polars Object": (pl.Series([Decimal(1)], dtype=pl.Object), [1]),
}
# A column, its values under `native`, and its values or its failure by default.
NATIVE = {
    "timedelta": (pd.Series([SPAN, None]), [SPAN, None], "native"),
    "UUID": (pd.Series([ID]), [ID], [str(ID)]),
    "time": (pd.Series([dt.time(1)]), [dt.time(1)], ["01:00:00"]),
    "ndarray": (pd.Series([np.array([1, 2]), None]), [[1, 2], None], [[1, 2], None]),
    "polars Duration": (pl.Series([-SPAN]), [-SPAN], "native"),
    "polars Time": (pl.Series([dt.time(1)]), [dt.time(1)], ["01:00:00.000000000"]),
    "polars List": (pl.Series([[DAY], None]), [[DAY], None], [["2026-01-02"], None]),
    "polars Array": (pl.Series([None, [1]], dtype=pl.Array(pl.Int8, 1)), [None, [1]], [None, [1]]),
    "polars Struct": (pl.Series([{"a": "b"}, None]), [{"a": "b"}, None], [{"a": "b"}, None]),
}
# A column, its values, and a word of its warning.
WARNED = {
    "Period": (pd.Series(MONTHS), ["2026-01", None], "periods"),
    "category of periods": (pd.Series(MONTHS).astype("category"), ["2026-01", None], "periods"),
    "Interval": (pd.Series(pd.cut([1, 9], [0, 5])), [{"left": 0, "right": 5}, None], "closed"),
    "ordered": (pd.Series(pd.Categorical(["low"], ["low", "high"], ordered=True)), ["low"], "order"),
    "mixed": (pd.Series([1, "a"]), [1, "a"], "integer and string"),
    "polars Enum": (pl.Series(["low"], dtype=pl.Enum(["low", "high"])), ["low"], "order"),
}
REFUSED = {
    "complex": pd.Series([1j]),
    "longdouble": pd.Series([1], dtype=np.longdouble),
    "nanoseconds": pd.Series([pd.Timestamp(1)]),
    "nanosecond span": pd.Series([pd.Timedelta(1)]),
    "Period objects": pd.Series([MONTHS[0]], dtype=object),
    "offset": pd.Series([pd.DateOffset(months=1)]),
    "polars nanoseconds": pl.Series([1]).cast(pl.Datetime("ns")),
    "polars nested Int128": pl.Series([[1]], dtype=pl.List(pl.Int128)),
    "polars Object": pl.Series([object()], dtype=pl.Object),
}


def emitted(rows, types=None):
    rows = rows.to_frame("v") if isinstance(rows, pd.Series | pl.Series) else rows
    result = run_asset(source("s/a", types=types, run=lambda ctx: ctx.emit(rows)))
    return [row.get("v") for row in result.rows], "\n".join(result.logs)


@pytest.mark.parametrize("name", KEPT)
def test_a_type_that_is_kept(name):
    assert emitted(KEPT[name][0]) == (KEPT[name][1], "")


@pytest.mark.parametrize("name", NATIVE)
def test_a_type_that_native_keeps(name):
    series, native, portable = NATIVE[name]
    assert emitted(series, "native") == (native, "")
    if portable == "native":
        with pytest.raises(PuppiError, match=r"Column 'v'.*native"):
            emitted(series)
    else:
        values, said = emitted(series)
        assert values == portable and mentions(said, "'v'", "native")


@pytest.mark.parametrize("name", WARNED)
def test_a_type_that_is_named_in_a_warning(name):
    values, said = emitted(WARNED[name][0], "native")
    assert values == WARNED[name][1] and mentions(said, "'v'", WARNED[name][2])


@pytest.mark.parametrize("name", REFUSED)
def test_a_type_that_is_named_in_a_failure(name):
    with pytest.raises(PuppiError, match="Column 'v'"):
        emitted(REFUSED[name], "native")


def test_an_index_is_kept_or_named_unless_it_only_numbers_the_rows():
    frame = pd.DataFrame({"n": [1, 2, 3], "v": ["a", "b", "c"]})
    assert emitted(frame[frame.n > 1]) == (["b", "c"], "")
    assert emitted(frame.set_index("v")) == emitted(frame.set_index("v", drop=False)) == (["a", "b", "c"], "")
    for index in (["x", "y", "z"], pd.date_range(DAY, periods=3), [[1, 2, 3], [0.5, 1.5, 2.5]]):
        assert "index has no name" in emitted(frame.set_axis(index))[1]
    assert "index 'v' is left out" in emitted(frame.rename_axis("v"))[1]


def test_a_nan_gap_in_text_is_named():
    rows = pd.DataFrame({"v": ["Oslo", None]}).to_dict("records")
    for given in (rows, [rows[0], pa.table({}), rows[1]]):
        assert mentions(emitted(given, "portable")[1], "'v'", "JSON", "emit None")


def test_nan_inside_a_record_is_valid_json_everywhere(stored):
    stored.connect("out", "filesystem", {"root": "out"})
    stored.declare("""
        import pyarrow as pa
        LIST = "array[cast('nan' as float8), cast('-infinity' as float8), 1.5]"
        for types in ("portable", "native"):
            model(f"m/{types}", types=types, sql=f"select {LIST} as v")
        model("m/view", mode="view", sql=f"select {LIST} as v")
        model("m/made", sql=f"select to_json({LIST}) as v")
        model("m/rows", run=lambda ctx: [{"v": [float("nan"), float("-inf"), 1.5]}])
        model("m/arrow", run=lambda ctx: pa.table({"v": pa.array(["[NaN, -Infinity, 1.5]"], pa.json_())}))
        model("m/text", run=lambda ctx: pa.table({"v": pa.array([fed()], pa.json_())}))
        for key in ("portable", "native", "view", "made", "rows", "arrow"):
            destination(f"d/{key}", from_=f"m/{key}", connection="out", write="replace", path=f"{key}.jsonl")
    """)
    stored.load(r'[NaN, "a\", [NaN", "inf"]')
    files = sorted((stored.root / "out").glob("*.jsonl"))
    written = [json.loads(file.read_text(), parse_constant=pytest.fail) for file in files]
    assert written == [{"v": ["NaN", "-Infinity", 1.5]}] * 6
    assert [stored.rows(f"m/{file.stem}")[0] for file in files] == written
    assert stored.rows("m/text") == [{"v": ["NaN", 'a", [NaN', "inf"]}]
