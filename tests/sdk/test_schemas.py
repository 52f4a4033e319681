import dataclasses
from typing import NotRequired, TypedDict

import attrs
import pyarrow as pa
import pydantic
import pytest

from puppi import source
from puppi.testing import run_asset

ROWS = [{"id": 1, "note": "a"}, {"id": 2, "note": None}]


@attrs.define
class AttrsRow:
    id: int
    note: str | None


@dataclasses.dataclass
class DataclassRow:
    id: int
    note: str | None


class DictRow(TypedDict):
    id: int
    note: NotRequired[str]


class PydanticRow(pydantic.BaseModel):
    id: int
    note: str | None


CLASSES = [AttrsRow, DataclassRow, DictRow, PydanticRow]
SCHEMAS = [
    *CLASSES,
    {"columns": [{"name": "id", "type": "integer"}, {"name": "note", "type": "string|null"}]},
    pa.schema([pa.field("id", pa.int32(), nullable=False), ("note", pa.string())]),
]


@pytest.mark.parametrize("schema", SCHEMAS)
def test_every_schema_form_is_the_same_contract(schema):
    good = [schema(**row) for row in ROWS] if schema in CLASSES else ROWS
    result = run_asset(source("s/a", schema=schema, run=lambda ctx: good))
    assert (result.rows, [(c.name, c.passed) for c in result.checks]) == (ROWS, [("schema_contract", True)])
    assert not run_asset(source("s/a", schema=schema, run=lambda ctx: [{"id": None, "note": "x"}])).passed
