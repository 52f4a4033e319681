"""The conversion of one declaration into its manifest entry."""

from __future__ import annotations

import functools
import itertools
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import attrs

from puppi.build import fields as read
from puppi.build.checks import CheckReader, DeclaredCheck, expect_some_sql
from puppi.build.code import Code, code_of, query_of
from puppi.build.code_version import Fingerprint, Pipeline
from puppi.build.context import ProjectContext, expect_one_argument, plugin_options
from puppi.build.fingerprint.walker import normalize_sql
from puppi.build.generation import Place
from puppi.build.libraries import is_user_code
from puppi.build.names import code_object
from puppi.build.project import known_connection
from puppi.build.scan import scan
from puppi.build.sql_lines import place_of_line
from puppi.data.records import dump
from puppi.errors import PuppiError, suggest
from puppi.project.changes import CHANGES, Effect
from puppi.project.enums import Mode, Restart, Role, Types, WriteMode
from puppi.project.manifest import AssetSpec, Schema
from puppi.project.modes import MODES, WRITE_MODES, modes_of
from puppi.project.modes.base import Strategy
from puppi.project.schedules import read_schedule
from puppi.project.templates import TemplateError, expand_with_vars
from puppi.sdk.assets import FIELDS
from puppi.sdk.declarations import Asset, Group, key_of
from puppi.sdk.schemas import schema_fields
from puppi.spi.connector import Connector

_NOT_IN_CODE_VERSION = {name for name, effects in CHANGES.items() if effects.derived is Effect.NOTHING}
# The fields of a model that only one mode has.
_FIELD_MODES = {
    "replace_by": Mode.INCREMENTAL,
    "track": Mode.SNAPSHOT,
    "updated_at": Mode.SNAPSHOT,
    "restart": Mode.HISTORY,
}


def read_types(value: Any) -> Types:
    return Types(read.one_of(value, "types", list(Types)))


class Declaration:
    """One declared asset, validated.

    `spec` is its manifest entry, which `set_code_version` completes. `references` locates the mention of each asset
    that its rows depend on. `checks` are those that it declares, and `functions` are its producer and checks.
    """

    def __init__(self, asset: Asset, project: ProjectContext, generated: Place | None = None) -> None:
        self._asset, self._project, self._role = asset, project, Role(asset.role)
        self._given = {name: value for name, value in asset._fields.items() if value is not None}
        self._location = generated.location if generated else project.sources.location(asset._origin)
        self._values: dict[str, Any] = {"key": str(asset.key), "role": self._role, "location": self._location}
        self._connections: set[str] = set()
        self.references: dict[str, str] = {}
        self.checks: list[DeclaredCheck] = []
        self.functions: list[Callable[..., Any]] = []
        errors = len(project.problems.errors)
        role_step = {Role.MODEL: self._model, Role.DESTINATION: self._destination}.get(self._role, self._source)
        for step in (self._shared, self._group, role_step, self._producer, self._checks, self._storage, self._columns):
            with self._collecting_errors():
                step()
        self.spec = AssetSpec(**self._values, connections=tuple(sorted(self._connections)))
        self._code: Code | None = None
        self._list_deps()
        if len(project.problems.errors) == errors:
            with self._collecting_errors():
                code = code_of(asset, project.sources)
                self.functions = [function for function in (code.function, *code.checks) if function]
                self._fingerprint, self._code = self._walk(code, self.checks), code
                places = generated.code if generated else self._code_locations(code)
                self.spec = attrs.evolve(self.spec, code=places, query=query_of(code), generated=bool(generated))

    @property
    def has_function(self) -> bool:
        """Whether its producer is a function, which may read an upstream by a key that the build cannot see."""
        return bool(self._code and self._code.function)

    @property
    def all_columns(self) -> list[str] | None:
        """The names of its columns, if its schema lists them all."""
        schema, is_open = self.spec.schema, self._given.get("allow_extra") or self.spec.mode is Mode.SNAPSHOT
        return None if schema is None or is_open or self._role is Role.RAW else [each.name for each in schema.columns]

    def run_with(self, checks: Sequence[DeclaredCheck], storage: str | None) -> None:
        """Replace the checks that run with the asset. `storage` is for them, if it has none."""
        self.spec = attrs.evolve(
            self.spec, checks=tuple(check.spec for check in checks), storage=self.spec.storage or storage
        )
        self._list_deps()
        if self._code:
            with self._collecting_errors():
                self._fingerprint = self._walk(self._code, checks)

    def _list_deps(self) -> None:
        checked = {key for check in self.spec.checks for key in check.reads}.difference(self.references)
        deps = tuple(sorted({*self.references, *checked}))
        self.spec = attrs.evolve(self.spec, deps=deps, check_deps=tuple(sorted(checked)))

    def set_code_version(self, pipeline: Pipeline, connectors: Mapping[str, Connector]) -> None:
        """Complete a valid declaration. `connectors` are those that the pipeline defines, by connection name."""
        # A source always runs, so an edit to its client needs no rebuild.
        used = self.spec.connections if self._role is Role.MODEL else ()
        clients = [connectors[name].client for name in used if name in connectors]
        # The frames past the import machinery only imported the module that declares it.
        frames = itertools.takewhile(lambda frame: not frame[0].startswith("<frozen importlib"), self._asset._origin)
        version, note = self._fingerprint.complete(
            pipeline, [file for file, _ in frames if is_user_code(file)], clients
        )
        former = self._fingerprint.former
        self.spec = attrs.evolve(self.spec, code_version=version, former_code_version=former, code_note=note)

    def _collecting_errors(self, location: str | None = None) -> Any:
        return self._project.problems.at(location or self._location, repr(self._asset.key))

    def _set(self, field: str, reader: Callable[[Any], Any], to: str | None = None) -> None:
        if field in self._given:
            with self._collecting_errors():
                self._values[to or field] = reader(self._given[field])

    def _connection(self, name: Any, field: str) -> str:
        known = self._project.connections
        return read.text(name, field) if known is None else known_connection(name, known, field)

    def _depend(self, key: object, location: str | None = None) -> str:
        self.references.setdefault(key_of(key), location or self._location)
        return key_of(key)

    def _shared(self) -> None:
        role = self._role
        with self._collecting_errors():
            read.read_key(self._asset.key)
        for name in self._asset._fields.keys() - FIELDS[role]:
            with self._collecting_errors():
                raise PuppiError(f"A {role} has no field `{name}`.{suggest(name, FIELDS[role])}")
        self._set("schedule", read_schedule)
        self._set("renamed_from", read.read_key)
        self._values["types"] = self._project.types
        self._set("types", read_types)
        self._set("schema", lambda schema: Schema(schema_fields(schema, native=self._values["types"] is Types.NATIVE)))
        self._set("description", lambda text: text and read.text(text, "description"))
        for name in ("partitioning", "primary_key", "retries", "timeout", "retention", "tags", "column_descriptions"):
            self._set(name, getattr(read, name))
        self._set("connection", lambda name: self._connection(name, "`connection`"))
        if "connection" in self._values:
            self._connections.add(self._values["connection"])
        if modes := modes_of(role):
            self._values["mode"] = modes[0]
            self._set("mode", lambda mode: Mode(read.one_of(mode, "mode", modes)))
        for key in read.items(self._given.get("deps", []), "deps"):
            self._depend(key)
        for name in read.items(self._given.get("connections", []), "connections"):
            self._connections.add(self._connection(name, "`connections`"))

    def _group(self) -> None:
        groups = {"default": "project", **self._project.groups}
        group = self._given.get("group", "default")
        name = group.name if isinstance(group, Group) else group
        if self._project.connections is None:
            return
        if not isinstance(name, str) or name not in groups:
            raise PuppiError(f"There is no group {name!r}. Declare it with group(name).{suggest(name, groups)}")
        visibility = read.one_of(self._given.get("visibility", groups[name]), "visibility", read.VISIBILITIES)
        self._values.update(group=name, visibility=visibility)
        if read.VISIBILITIES.index(visibility) < read.VISIBILITIES.index(groups[name]):
            raise PuppiError(
                f"Its visibility {visibility!r} is narrower than the {groups[name]!r} of its group {name!r}. "
                "Move it to a narrower group, or leave `visibility` out."
            )

    def _source(self) -> None:
        self._set("cursor", lambda column: read.text(column, "cursor"))
        self._set("cursor_start", read.cursor_start)
        self._set("lookback", read.lookback)
        self._set("finds_key", lambda value: read.flag(value, "finds_key"))
        self._check_against(MODES[self._values["mode"]])

    def _model(self) -> None:
        self._set("cursor", self._depend)
        self._set("always", lambda value: read.flag(value, "always"))
        self._set("updated_at", lambda column: read.text(column, "updated_at"))
        self._set("restart", lambda restart: Restart(read.one_of(restart, "restart", list(Restart))))
        for name, mode in _FIELD_MODES.items():
            if name in self._given and self._values["mode"] is not mode:
                needs = "snapshot()" if mode is Mode.SNAPSHOT else f'mode="{mode}"'
                raise PuppiError(f"`{name}` needs {needs}. Use that, or remove it.")
        for name in ("replace_by", "track"):
            self._set(name, functools.partial(read.columns, field=name))
        self._check_against(MODES[self._values["mode"]])

    def _check_against(self, strategy: Strategy) -> None:
        if warning := strategy.check_declaration(self._role, self._given):
            self._project.problems.warn(self._location, f"{self._asset.key!r}: {warning}")

    def _destination(self) -> None:
        self._values["producer"] = "delivery"
        self._set("from_", self._depend, "upstream")
        self._set("write", lambda write: WriteMode(read.one_of(write, "write", list(WriteMode))))
        self._set("table", lambda table: read.text(table, "table"))
        self._set("path", lambda path: read.text(os.fspath(path) if isinstance(path, PurePath) else path, "path"))
        self._set("format", lambda name: read.text(name, "format"))
        self._set("delete_missing", lambda value: read.flag(value, "delete_missing"))
        self._set("options", functools.partial(plugin_options, dict))
        if missing := [f"`{name}`" for name in ("from_", "connection", "write") if name not in self._given]:
            raise PuppiError(f"A destination needs {' and '.join(missing)}. Add that.")
        if "table" in self._given and ("path" in self._given or "format" in self._given):
            raise PuppiError("`table` is for databases, and `path` and `format` are for files. Give one or the other.")
        if "write" in self._values:
            self._check_against(WRITE_MODES[self._values["write"]])
        path = PurePath(self._values.get("path", "."))
        if path.is_absolute() or ".." in path.parts:
            raise PuppiError(f"`path` is {str(path)!r}, which leaves the connection's root. Use a path inside it.")

    def _producer(self) -> None:
        if self._role is Role.DESTINATION:
            return
        chosen = [name for name in ("run", "sql", "producer") if name in self._given]
        if not chosen:
            also = ", or give `sql`" if self._role is Role.MODEL else ""
            raise PuppiError(f"It has no producer. Use it as a decorator, or give `run`{also}.")
        if len(chosen) > 1 and chosen != ["run", "producer"]:
            raise PuppiError(f"It has both `{chosen[0]}` and `{chosen[1]}`. Keep one.")
        if "options" in self._given and "producer" not in self._given:
            raise PuppiError("`options` is for a plugin's `producer`. Name one, or remove it.")
        sql = self._given.get("sql", "")
        if not (callable(sql) or isinstance(sql, str | PurePath)) or not callable(self._given.get("run", print)):
            raise PuppiError("`run` must be a function of ctx, and `sql` that, text, or the Path of a .sql file.")
        self._values["producer"] = name = self._given.get("producer", "sql" if "sql" in chosen else "python")
        producer = self._project.plugins.producer(read.text(name, "producer"))
        self._values["options"] = options = plugin_options(producer.validate, self._given.get("options", {}))
        for key in producer.dependencies(options):
            self._depend(key)
        code = code_of(attrs.evolve(self._asset, fields={**self._given, "checks": []}), self._project.sources)
        if code.function:
            expect_one_argument(code.function, "The producer")
            for use in scan(code.function, self._project.trees):
                self._use(
                    use.method, use.name, self._project.sources.location([(use.file, use.line), *self._asset._origin])
                )
        if code.sql is not None:
            self._template(code.sql, code.sql_file)

    def _template(self, sql: str, file: str | None) -> None:
        expect_some_sql(sql, file, "a select")
        self._project.warn_of_quoted_vars(self._asset.key, sql, file, self._location)

        def use(form: str, key: str, line: int) -> str:
            return self._use(form, key, f"{file}:{line}" if file else self._location)

        try:
            expand_with_vars(sql, use)
        except TemplateError as error:
            place = place_of_line(sql, error.line, file, self._project.sources, self._location)
            self._project.problems.error(place, f"{self._asset.key!r}: {error}")

    def _use(self, method: str, name: Any, location: str) -> str:
        with self._collecting_errors(location):
            if method == "connection":
                self._connections.add(self._connection(name, "ctx.connection"))
            elif method == "var":
                self._project.expect_var(name)
            elif (key := self._depend(name, location)) != self._values.get("cursor") and method == "delta":
                raise PuppiError(
                    f'delta({key!r}) needs mode="incremental" and cursor={key!r}. Set those, or use input.'
                )
        return ""

    def _checks(self) -> None:
        reader = CheckReader(self._project, self._asset.key, self._location, self._asset._origin)
        self.checks = reader.read(self._given)
        self._values["checks"] = tuple(check.spec for check in self.checks)

    def _storage(self) -> None:
        role = self._role
        if "storage" in self._given:
            self._values["storage"] = self._connection(self._given["storage"], "`storage`")
        elif role in self._project.storages:
            self._values["storage"] = self._project.storages[role]
        elif self._project.connections is not None and (role is not Role.DESTINATION or self._values.get("checks")):
            raise PuppiError(
                f"It needs storage. Give it `storage`, or set `default_storage` for {role!r} in the config."
            )

    def _columns(self) -> None:
        schema: Schema | None = self._values.get("schema")
        if schema is None or self._given.get("allow_extra"):
            return
        names = [field.name for field in schema.columns]
        used = [(field, name) for field in ("primary_key", "replace_by") for name in self._values.get(field, ())]
        used.append(("cursor", self._values.get("cursor") if self._role is not Role.MODEL else None))
        used.append(("partitioning", getattr(self._values.get("partitioning"), "column", None)))
        for field, name in used:
            if name is not None and name not in names:
                raise PuppiError(f"`{field}` names the column {name!r}, which its schema lacks.{suggest(name, names)}")

    def _code_locations(self, code: Code) -> tuple[str, ...]:
        places = [f"{code.sql_file}:1"] if code.sql_file else []
        for function in filter(None, (code.function, *code.checks)):
            found = code_object(function)
            if found and is_user_code(found.co_filename):
                places.append(self._project.sources.location([(found.co_filename, found.co_firstlineno)]))
        return (*places, *(f"{check.sql_file}:1" for check in self.checks if check.sql_file))

    def _walk(self, code: Code, checks: Sequence[DeclaredCheck]) -> Fingerprint:
        blank = _blank_spec()
        # Fields at their default are left out, so that a release which adds a field makes nothing stale.
        shaping = {k: v for k, v in dump(self.spec).items() if k not in _NOT_IN_CODE_VERSION and v != blank[k]}
        if checks:
            shaping["checks"] = [check.shape() for check in checks]
        if self.spec.types is Types.PORTABLE:
            del shaping["types"]
        sql = code.sql and normalize_sql(expand_with_vars(code.sql, lambda form, key, _: f"{form}('{key}')"))
        try:
            parts = [json.dumps(shaping, sort_keys=True), sql, code.function, tuple(check.function for check in checks)]
            return Fingerprint(parts, self._project.sources, self._project.trees, self._project.given_up)
        except RecursionError:
            raise PuppiError("It reaches a value that is nested too deeply to hash. Load it in the producer.") from None


@functools.cache
def _blank_spec() -> Any:
    # A role has no default, so it always counts.
    return dump(AssetSpec(key="", role=Role.SOURCE)) | {"role": None}
