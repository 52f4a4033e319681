"""What plugin authors build on. The hooks themselves are in `puppi.hookspecs`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from puppi.data.columns import (
    COMMIT,
    DECIMAL_DIGITS,
    ISO_PATTERNS,
    LONG_SCALE,
    REPLACES,
    Column,
    Field,
    arrow_schema,
    check_names,
    columns_of,
    number_field,
)
from puppi.data.declared import satisfies
from puppi.data.json_text import from_json, json_number, to_json
from puppi.data.policy import TypePolicy
from puppi.data.tables import Commits, Dataset, History, Part, StableName, Table, add_commits, subtract_commits
from puppi.data.widen import widen_columns
from puppi.errors import StartOver, refuse_newer, suggest
from puppi.project.durations import seconds
from puppi.project.enums import WriteMode
from puppi.project.templates import expand, expand_with_vars
from puppi.protocol.events import Event, RunContext
from puppi.sdk.declarations import key_of
from puppi.sdk.generators import generate
from puppi.sdk.schemas import read_schema as fields_of_schema
from puppi.sdk.tables import TableRead, split_table_name
from puppi.spi.check import CheckKind, CheckSubject, CheckWarning
from puppi.spi.connector import Connection, Connector, Environment
from puppi.spi.executor import Cancelled, Executor, Job
from puppi.spi.generation import Generation, ProjectFiles
from puppi.spi.ledger import Ledger
from puppi.spi.producer import Producer, Production, Provenance, Sibling, Siblings
from puppi.spi.scaffold import Scaffold
from puppi.spi.secrets import Secrets
from puppi.spi.site import Site
from puppi.spi.storage import RemoteQuery, Storage, check_widening, projection
from puppi.spi.target import Address, Batch, Changes, Delivery, Difference, Drift, Owner, Receipt, Target, check_owner
from puppi.sql.dialect import Dialect, literal, quote, quote_all, same_key
from puppi.sql.relations import in_commits, input_sql
from puppi.sql.tokens import Token, subquery, tokenize

if TYPE_CHECKING:
    from puppi.data.arrow import conform_reader, convert_array
    from puppi.data.nested import map_leaves
    from puppi.data.values import array_of
    from puppi.runtime.ingest.python_values import array_under
    from puppi.runtime.ingest.results import Rows
    from puppi.runtime.worker import Worker

# These import pyarrow, which describing a connector must not.
_LATE = {
    "array_of": "puppi.data.values",
    "array_under": "puppi.runtime.ingest.python_values",
    "conform_reader": "puppi.data.arrow",
    "convert_array": "puppi.data.arrow",
    "map_leaves": "puppi.data.nested",
    "Rows": "puppi.runtime.ingest.results",
    "Worker": "puppi.runtime.worker",
}

__all__ = [
    "COMMIT",
    "DECIMAL_DIGITS",
    "ISO_PATTERNS",
    "LONG_SCALE",
    "REPLACES",
    "Address",
    "Batch",
    "Cancelled",
    "Changes",
    "CheckKind",
    "CheckSubject",
    "CheckWarning",
    "Column",
    "Commits",
    "Connection",
    "Connector",
    "Dataset",
    "Delivery",
    "Dialect",
    "Difference",
    "Drift",
    "Environment",
    "Event",
    "Executor",
    "Field",
    "Generation",
    "History",
    "Job",
    "Ledger",
    "Owner",
    "Part",
    "Producer",
    "Production",
    "ProjectFiles",
    "Provenance",
    "Receipt",
    "RemoteQuery",
    "Rows",
    "RunContext",
    "Scaffold",
    "Secrets",
    "Sibling",
    "Siblings",
    "Site",
    "StableName",
    "StartOver",
    "Storage",
    "Table",
    "TableRead",
    "Target",
    "Token",
    "TypePolicy",
    "Worker",
    "WriteMode",
    "add_commits",
    "array_of",
    "array_under",
    "arrow_schema",
    "check_names",
    "check_owner",
    "check_widening",
    "columns_of",
    "conform_reader",
    "convert_array",
    "expand",
    "expand_with_vars",
    "fields_of_schema",
    "from_json",
    "generate",
    "in_commits",
    "input_sql",
    "json_number",
    "key_of",
    "literal",
    "map_leaves",
    "number_field",
    "projection",
    "quote",
    "quote_all",
    "refuse_newer",
    "same_key",
    "satisfies",
    "seconds",
    "split_table_name",
    "subquery",
    "subtract_commits",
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
