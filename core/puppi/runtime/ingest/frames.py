"""Converts pandas and polars frames to Arrow batches. Each column is kept, or named in a warning or a failure."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from puppi.data.arrow import normalized
from puppi.data.batches import BATCH_BYTES
from puppi.data.columns import check_names
from puppi.data.numerics import numeric_array
from puppi.data.policy import TypePolicy
from puppi.errors import PuppiError

# Makes the array of a named column from Python values.
ArrayOf = Callable[[str, Sequence[Any]], pa.Array]
_BATCH_ROWS, _SAMPLE_ROWS = 20_000, 50


def pandas_batches(frame: Any, policy: TypePolicy, array_of: ArrayOf) -> Iterator[pa.RecordBatch]:
    """Convert a frame column by column, since pyarrow's guess for `object` truncates and drops values."""
    check_names(list(frame.columns))
    frame = _with_index(frame, policy)
    names = list(frame.columns)
    check_names(names)
    if not names:
        return
    sample = frame.iloc[:: max(len(frame) // _SAMPLE_ROWS, 1)]
    texts = [sample[name] for name in names if sample[name].dtype == object]
    size = sum(int(series.memory_usage(deep=True, index=False)) for series in texts) // max(len(sample), 1)
    length = max(min(BATCH_BYTES // (size + 1), _BATCH_ROWS), 1)
    for start in range(0, max(len(frame), 1), length):
        arrays = [_from_pandas(name, frame[name].iloc[start : start + length], policy, array_of) for name in names]
        # A table, since a column that Arrow already backs may be in several pieces.
        yield from normalized(pa.table(arrays, names=names).to_reader(), policy)


def _with_index(frame: Any, policy: TypePolicy) -> Any:
    """Turn the named levels of the index into columns, and warn of any other that is more than row numbers."""
    moved = []
    for level, name in enumerate(frame.index.names):
        labels = frame.index.get_level_values(level)
        if name is not None and name not in frame.columns:
            moved.append(level)
        elif name is not None and not labels.to_series(index=frame.index).equals(frame[name]):
            policy.warn(
                f"The frame's index {name!r} is left out, since a column has its name. Rename one to keep both."
            )
        elif name is None and len(labels) and labels.inferred_type != "integer":
            policy.warn(
                "The frame's index has no name, so its labels are left out. To keep them, name it with "
                '`frame.rename_axis("name")`. To drop them, use `frame.reset_index(drop=True)`.'
            )
    return frame.reset_index(moved) if moved else frame


def _from_pandas(name: str, series: Any, policy: TypePolicy, array_of: ArrayOf) -> Any:
    import pandas as pd

    dtype = series.dtype
    if isinstance(dtype, pd.SparseDtype):
        return _from_pandas(name, series.sparse.to_dense(), policy, array_of)
    if isinstance(dtype, pd.CategoricalDtype):
        if dtype.ordered:
            policy.warn(_unordered(name))
        values = _from_pandas(name, pd.Series(dtype.categories), policy, array_of)
        codes = series.cat.codes.to_numpy()
        return values.take(pa.array(codes, mask=codes < 0))
    if isinstance(dtype, pd.PeriodDtype):
        policy.warn(f"Column {name!r} holds periods, which are stored as text. For dates, use `.dt.to_timestamp()`.")
        return pa.array([None if period is pd.NaT else str(period) for period in series], pa.string())
    if isinstance(dtype, pd.IntervalDtype):
        policy.warn(f"Column {name!r} holds ranges, which are stored as `left` and `right`, without `closed`.")
        ends = [_from_pandas(name, pd.Series(end), policy, array_of) for end in (series.array.left, series.array.right)]
        return pa.StructArray.from_arrays(ends, names=["left", "right"], mask=pa.array(series.isna().to_numpy()))
    if pd.api.types.is_object_dtype(dtype):
        return array_of(name, [None if gap else v for v, gap in zip(series, series.isna().tolist(), strict=True)])
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, TypeError):
        raise _unknown(name, dtype) from None


def polars_batches(frame: Any, policy: TypePolicy, array_of: ArrayOf) -> Iterator[pa.RecordBatch]:
    """Convert a frame column by column, since Arrow has no form for some of its types."""
    if not frame.width:
        return
    for start in range(0, max(frame.height, 1), _BATCH_ROWS):
        arrays = [_from_polars(series, policy, array_of) for series in frame.slice(start, _BATCH_ROWS).get_columns()]
        yield from normalized(pa.table(arrays, names=frame.columns).to_reader(), policy)


def _from_polars(series: Any, policy: TypePolicy, array_of: ArrayOf) -> Any:
    name, kind = series.name, type(series.dtype).__name__
    if kind == "Object":
        return array_of(name, series.to_list())
    if kind in ("Int128", "UInt128"):
        return numeric_array(pa.array(series.cast(str).to_list(), pa.string()))
    if kind == "Enum":
        policy.warn(_unordered(name))
    try:
        return pa.chunked_array(series)
    except pa.ArrowException:
        raise _unknown(name, series.dtype) from None


def _unordered(name: str) -> str:
    return f"Column {name!r} holds ordered categories. Their values are stored, and SQL will not know their order."


def _unknown(name: str, dtype: object) -> PuppiError:
    return PuppiError(f"Column {name!r} is {dtype}, which Puppi cannot store. Convert it to text or a number first.")
