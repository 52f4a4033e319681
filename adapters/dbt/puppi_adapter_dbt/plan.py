"""The plan: all that Puppi needs to know of a dbt project without loading dbt. It is stored in the bundle."""

from __future__ import annotations

import fnmatch
import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

import attrs

from puppi.plugin import refuse_newer

FORMAT = 1
DUCKDB, POSTGRES = "duckdb", "postgres"


@attrs.frozen(kw_only=True)
class Settings:
    """The arguments of `project` that a parse depends on, and the dialect of the storage."""

    dialect: str
    prefix: str
    # The project's folder, from Puppi's, and the one that its files are under in the bundle.
    folder: str
    bundled_in: str
    names: dict[str, str]
    vars: dict[str, Any]
    sources: dict[str, str]
    exclude: list[str]
    skip_hooks: bool
    adopt: bool
    database: str
    schema: str
    target: str | None
    # The DuckDB file that has the tables which are not assets, from Puppi's folder.
    duckdb: str | None

    @property
    def has_tables(self) -> bool:
        """Whether there can be tables that are not assets."""
        return self.dialect == POSTGRES or self.duckdb is not None

    def excludes(self, name: str) -> bool:
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in self.exclude)

    def shown(self, file: str) -> str:
        """Name one of the project's files as the user knows it."""
        return str(PurePosixPath(self.folder, file))

    def bundled(self, file: str) -> str:
        """Name one of the project's files in the bundle."""
        return str(PurePosixPath(self.bundled_in, file))


@attrs.frozen(kw_only=True)
class Relation:
    """A table as dbt names it, and the asset that has its rows. A source that is not mapped has no `key`."""

    database: str
    schema: str
    identifier: str
    key: str | None
    is_view: bool = False
    # Its name in `sources`, if it can be mapped.
    source: str | None = None


@attrs.frozen(kw_only=True)
class Step:
    """What a model and a test have in common. `id` is dbt's, and `reads` has the keys of assets."""

    id: str
    name: str
    file: str
    # A hash of all in the project that can change its result.
    digest: str
    reads: list[str]
    # Its SQL, if rendering that looks at nothing outside the project's files. A worker then needs no dbt.
    sql: str | None = None


@attrs.frozen(kw_only=True)
class Model(Step):
    """A model, a seed or a snapshot. `kind` is table, view, incremental, seed or snapshot."""

    key: str
    kind: str
    # A view that reads what no version pins has its rows stored.
    stores_rows: bool
    is_ephemeral: bool = False
    restart: str | None = None
    # The text of those of its hooks that change its rows. The others do not run.
    hooks: list[str] = attrs.field(factory=list)
    description: str = ""
    columns: dict[str, str] = attrs.field(factory=dict)
    tags: list[str] = attrs.field(factory=list)
    # The macros and the vars that `digest` covers, and whether it covers the list of the project's tables.
    macros: list[str] = attrs.field(factory=list)
    vars: list[str] = attrs.field(factory=list)
    lists_tables: bool = False
    # The assets that are made from it, which do not exist as far as its macros can tell.
    hidden: list[str] = attrs.field(factory=list)


@attrs.frozen(kw_only=True)
class Test(Step):
    """A data test, a unit test or a source's freshness. `kind` names its kind of check."""

    kind: str
    # The keys of the assets that it is a check of.
    owners: list[str]
    blocks: bool
    # With `sql`: the query for its `failures`, `should_warn` and `should_error`.
    verdict: str | None = None
    # The `warn_if` and `error_if` of a data test, or the seconds of a freshness, by `warn` and `error`.
    limits: dict[str, Any] = attrs.field(factory=dict)


@attrs.frozen(kw_only=True)
class Plan:
    """A parsed project. `errors` and `warnings` are each a file and a message."""

    settings: Settings
    # The hash of each of its files, by name, and a hash of those and of the settings.
    files: dict[str, str]
    digest: str
    # The `hash_variables` of the variables of the environment that the parse read.
    variables: dict[str, str] = attrs.field(factory=dict)
    relations: list[Relation] = attrs.field(factory=list)
    models: dict[str, Model] = attrs.field(factory=dict)
    tests: dict[str, Test] = attrs.field(factory=dict)
    errors: list[list[str]] = attrs.field(factory=list)
    warnings: list[list[str]] = attrs.field(factory=list)

    @property
    def holds_here(self) -> bool:
        """Whether this process has the variables that the parse had."""
        return hash_variables(self.variables) == self.variables

    @property
    def id(self) -> str:
        return digest_of(self.digest, self.variables)

    def to_json(self) -> bytes:
        return json.dumps({"format": FORMAT, **attrs.asdict(self)}).encode()

    @classmethod
    def from_json(cls, text: bytes) -> Plan:
        data = json.loads(text)
        refuse_newer("The bundle's plan of a dbt project", data.pop("format"), FORMAT)
        data["settings"] = Settings(**data["settings"])
        data["relations"] = [Relation(**each) for each in data["relations"]]
        data["models"] = {name: Model(**each) for name, each in data["models"].items()}
        data["tests"] = {name: Test(**each) for name, each in data["tests"].items()}
        return cls(**data)


def plan_file(prefix: str) -> str:
    """Name a project's plan in the bundle."""
    return f"_dbt/{prefix}/plan.json"


def digest_of(*values: Any) -> str:
    """Hash plain values. The order of a dict counts, as it does for a macro that loops over one."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:20]


def hash_variables(names: Iterable[str]) -> dict[str, str]:
    return {name: digest_of(name, os.environ.get(name)) for name in sorted(names)}
