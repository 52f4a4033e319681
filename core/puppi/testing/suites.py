"""What the conformance suites share."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
import pytest

from puppi.data.arrow import conform_batch
from puppi.data.columns import Column
from puppi.data.json_text import to_json
from puppi.data.tables import Commits, Dataset, Part, Table
from puppi.data.values import array_of, json_array
from puppi.spi.connector import Connection
from puppi.spi.storage import Storage
from puppi.testing.projects import Project
from puppi.testing.samples import SAMPLES

Values = Mapping[str, Any] | Callable[[pytest.FixtureRequest], Mapping[str, Any]]


def reader_of(columns: Sequence[Column], rows: Sequence[Sequence[Any]]) -> pa.RecordBatchReader:
    arrays = [
        (json_array if c.type == "json" else array_of)(c.name, [r[n] for r in rows]) for n, c in enumerate(columns)
    ]
    batch = conform_batch(pa.RecordBatch.from_arrays(arrays, names=[column.name for column in columns]), columns)
    return pa.RecordBatchReader.from_batches(batch.schema, [batch])


def table_named(name: str, columns: Sequence[Column], commits: Commits | None = None, temporary: bool = False) -> Table:
    return Table(tuple(c for c in columns if not c.hidden), (Part(name, tuple(columns), commits, temporary),))


def store(storage: Storage, columns: Sequence[Column], rows: Sequence[Sequence[Any]]) -> Table:
    name = f"d{uuid.uuid4().hex}"
    expect_equal(storage.write(Dataset(name), reader_of(columns, rows)), len(rows), "the count that `write` gives")
    return table_named(name, columns)


def expect_equal(found: Any, expected: Any, what: str) -> None:
    if found != expected:
        raise AssertionError(f"{what}: expected {str(expected)[:1000]}, and got {str(found)[:1000]}")


def spelled(column: Column, rows: Sequence[Sequence[Any]]) -> list[Any]:
    """Spell numbered values so that NaN equals itself, and -0.0 is not 0.0, nor 1 True."""
    spell: Any = {"json": to_json, "decimal": lambda value: (type(value), value)}.get(column.type, ascii)
    return [(number, spell(value)) for number, value in rows]


def sample_rows(column: Column) -> list[list[Any]]:
    return [[number, value] for number, value in enumerate([*SAMPLES[column], None])]


every_type = pytest.mark.parametrize("column", SAMPLES, ids=lambda column: f"{column.type}{column.scale or ''}")


def connection_for(request: pytest.FixtureRequest, type: str, config: Values, secrets: Values | None) -> Connection:
    values = [dict(given(request) if callable(given) else given or {}) for given in (config, secrets)]
    return Connection("under_test", type, values[0], values[1])


def new_name() -> str:
    """Make a name for an environment or a table that no other test uses."""
    return f"t{uuid.uuid4().hex[:12]}"


def project_for(request: pytest.FixtureRequest, folder: Path) -> Project:
    """Return the `puppi_project` fixture if the tests define one, or else a new project under `folder`."""
    with contextlib.suppress(pytest.FixtureLookupError):
        return cast(Project, request.getfixturevalue("puppi_project"))
    return Project(folder / "project")
