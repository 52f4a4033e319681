"""What plugin authors build on. The hooks themselves are in `puppi.hookspecs`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from puppi.contracts.checks import CheckKind, CheckSubject, Field
from puppi.contracts.columns import (
    COMMIT,
    DECIMAL_DIGITS,
    ISO_PATTERNS,
    Column,
    arrow_schema,
    check_names,
    columns_of,
    number_field,
)
from puppi.contracts.connections import Connection, Connector, Environment
from puppi.contracts.durations import seconds
from puppi.contracts.errors import refuse_newer, suggest
from puppi.contracts.events import Event, RunContext
from puppi.contracts.executors import Cancelled, Executor, Job
from puppi.contracts.jsontext import from_json, json_number, to_json
from puppi.contracts.producers import Producer, Production
from puppi.contracts.relations import in_commits, projection
from puppi.contracts.sites import Site
from puppi.contracts.sql import Token, literal, quote, quote_all, same_key, subquery, tokenize
from puppi.contracts.storage import StableName, Storage
from puppi.contracts.tables import Commits, Dataset, History, Part, Table, add_commits
from puppi.contracts.targets import Address, Batch, Delivery, Receipt, Target, check_widening, widen_columns
from puppi.contracts.templates import expand
from puppi.sdk.assets import key_of
from puppi.sdk.schemas import read_schema as fields_of_schema
from puppi.sdk.tables import TableRead, split_table_name

if TYPE_CHECKING:
    from puppi.contracts.arrow import conform_reader
    from puppi.contracts.values import array_of
    from puppi.runtime.results import Rows
    from puppi.runtime.worker import Worker

# These import pyarrow, which describing a connector must not.
_LATE = {
    "array_of": "puppi.contracts.values",
    "conform_reader": "puppi.contracts.arrow",
    "Rows": "puppi.runtime.results",
    "Worker": "puppi.runtime.worker",
}

__all__ = [
    "COMMIT",
    "DECIMAL_DIGITS",
    "ISO_PATTERNS",
    "Address",
    "Batch",
    "Cancelled",
    "CheckKind",
    "CheckSubject",
    "Column",
    "Commits",
    "Connection",
    "Connector",
    "Dataset",
    "Delivery",
    "Environment",
    "Event",
    "Executor",
    "Field",
    "History",
    "Job",
    "Part",
    "Producer",
    "Production",
    "Receipt",
    "Rows",
    "RunContext",
    "Site",
    "StableName",
    "Storage",
    "Table",
    "TableRead",
    "Target",
    "Token",
    "Worker",
    "add_commits",
    "array_of",
    "arrow_schema",
    "check_names",
    "check_widening",
    "columns_of",
    "conform_reader",
    "expand",
    "fields_of_schema",
    "from_json",
    "in_commits",
    "json_number",
    "key_of",
    "literal",
    "number_field",
    "projection",
    "quote",
    "quote_all",
    "refuse_newer",
    "same_key",
    "seconds",
    "split_table_name",
    "subquery",
    "suggest",
    "to_json",
    "tokenize",
    "widen_columns",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LATE:
            raise AttributeError(f"module 'puppi.plugin' has no attribute {name!r}")
        return getattr(importlib.import_module(_LATE[name]), name)
