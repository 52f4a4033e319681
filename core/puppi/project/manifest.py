"""The manifest: all that an engine knows of a project."""

from __future__ import annotations

import functools
import graphlib
import json
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import attrs

from puppi.data.columns import Field
from puppi.data.records import Scalar, dump, load
from puppi.data.tables import StableName
from puppi.errors import NotFound, refuse_newer, suggest
from puppi.project.enums import COPY_MODES, DELTA_MODES, HISTORY_MODES, Mode, Restart, Role, Types, WriteMode

MANIFEST_VERSION = 2
DEFAULT_SCHEMA = "main"


@functools.lru_cache(4096)
def stable_name(key: str) -> StableName:
    """Return the SQL name under which readers find an asset's latest."""
    prefix, slash, rest = key.partition("/")
    schema, name = (prefix, rest) if slash else (DEFAULT_SCHEMA, key)
    return StableName(*(re.sub(r"\W", "_", unicodedata.normalize("NFC", part).lower()) for part in (schema, name)))


@attrs.frozen
class Schema:
    columns: tuple[Field, ...]


@attrs.frozen
class CheckSpec:
    """One check, in the entry of the asset that it runs with."""

    kind: str
    name: str
    severity: str
    options: dict[str, Any]
    always: bool = False
    # The assets that it reads, but for the one that it runs with.
    reads: tuple[str, ...] = ()
    # If it has moved: the asset that declared it, whose rows it judges, and that one's schema.
    owner: str | None = None
    owner_schema: Schema | None = None
    # If it has a function, and checks have moved to or from its asset: its place among those that were declared.
    position: int | None = None
    # If its kind takes SQL: the file of that, or else the location of its declaration.
    sql_at: str | None = None

    @property
    def is_new(self) -> bool:
        """Whether 0.1.0 could not have run it."""
        return bool(self.owner or self.sql_at or (self.kind == "custom" and self.options))


@attrs.frozen
class Partitioning:
    by: str = "none"
    grain: str | None = None
    column: str | None = None

    def __str__(self) -> str:
        return {"none": "not partitioned", "time": f"by {self.grain}", "key": f"by column {self.column!r}"}[self.by]


@attrs.frozen
class Retention:
    versions: int = 10
    days: float | None = None


@attrs.frozen(kw_only=True)
class AssetSpec:
    """One asset's declaration, validated. Durations are in seconds.

    The names of its fields are the manifest's keys, and go into `code_version`, so none may be renamed.
    """

    key: str
    role: Role
    deps: tuple[str, ...] = ()
    code_version: str = ""
    schema: Schema | None = None
    mode: Mode | None = None
    producer: str = "python"
    options: dict[str, Any] = attrs.field(factory=dict)
    storage: str | None = None
    connection: str | None = None
    connections: tuple[str, ...] = ()
    checks: tuple[CheckSpec, ...] = ()
    schedule: dict[str, str] | None = None
    partitioning: Partitioning = Partitioning()
    group: str = "default"
    visibility: str = "project"
    primary_key: tuple[str, ...] = ()
    description: str | None = None
    retries: int = 2
    timeout: float | None = None
    retention: Retention = Retention()
    cursor: str | None = None
    cursor_start: Scalar | None = None
    # A `duration` in seconds, or a number.
    lookback: Scalar | None = None
    upstream: str | None = None
    write: WriteMode | None = None
    table: str | None = None
    path: str | None = None
    format: str | None = None
    delete_missing: bool = False
    location: str = ""
    # Where its producer and its own checks are written, each as `file:line`.
    code: tuple[str, ...] = ()
    # Its own choice, or else the project's. None is `portable` that nobody chose, which warns.
    types: Types | None = None
    # The `code_version` by the rules of 0.1.0, by which its versions are recognised. Its own manifests have None.
    former_code_version: str | None = None
    # Says why `code_version` covers a whole module or the whole bundle, if it does.
    code_note: str | None = None
    # Whether its producer sets its primary key.
    finds_key: bool = False
    replace_by: tuple[str, ...] = ()
    # Those of a snapshot.
    track: tuple[str, ...] = ()
    updated_at: str | None = None
    restart: Restart = Restart.NAMED
    tags: tuple[str, ...] = ()
    column_descriptions: dict[str, str] = attrs.field(factory=dict)
    # Its declared SQL `without_values`, in which each input is named `"@key"`.
    query: str | None = None
    # Whether the build generated it, so that a worker's pipeline does not declare it.
    generated: bool = False
    # Those of its `deps` that only its checks read. Its rows owe nothing to them.
    check_deps: tuple[str, ...] = ()
    # The key that it had before.
    renamed_from: str | None = None
    # Whether it is a model that runs every time.
    always: bool = False

    @property
    def data_deps(self) -> tuple[str, ...]:
        """The upstreams that its producer may read."""
        return tuple(key for key in self.deps if key not in self.check_deps) if self.check_deps else self.deps

    @property
    def is_source(self) -> bool:
        return self.role in (Role.SOURCE, Role.RAW)

    @property
    def yields_deltas(self) -> bool:
        return self.mode in DELTA_MODES

    @property
    def keyed(self) -> bool:
        """Whether it has a primary key, even one that only an attempt can name."""
        return bool(self.primary_key) or self.finds_key or self.mode is Mode.SNAPSHOT

    @property
    def is_history_model(self) -> bool:
        """Whether it is a model whose rows cannot be made again."""
        return self.mode in HISTORY_MODES

    @property
    def partitioned(self) -> bool:
        """Whether the asset has a latest for each partition. Otherwise `partitioning` only constrains its edges."""
        return self.partitioning.by != "none" and self.mode in COPY_MODES

    @property
    def needed_connections(self) -> set[str]:
        """The connections that must be bound to build it. A destination needs its storage only to run checks."""
        needs_storage = self.role is not Role.DESTINATION or self.checks
        return {*self.connections, *([self.storage] if self.storage and needs_storage else [])}

    @property
    def stable_name(self) -> StableName:
        return stable_name(self.key)


@attrs.frozen(kw_only=True)
class ConnectionSpec:
    type: str
    config_schema: dict[str, str] | None = None
    secret_fields: tuple[str, ...] | None = None
    client_module: str | None = None
    config_defaults: dict[str, Any] = attrs.field(factory=dict)
    path_fields: tuple[str, ...] = ()


@attrs.frozen
class Notification:
    connection: str
    on: tuple[str, ...]


@attrs.frozen(kw_only=True, slots=False)
class Manifest:
    entry: str
    assets: tuple[AssetSpec, ...]
    connections: dict[str, ConnectionSpec]
    groups: dict[str, str] = attrs.field(factory=dict)
    notify: tuple[Notification, ...] = ()
    # The default of each variable.
    vars: dict[str, Any] = attrs.field(factory=dict)
    # An engine of 0.1.0 would ignore what version 2 can say in silence, and can run anything else.
    manifest_version: int = attrs.field()

    @manifest_version.default
    def _oldest_version_that_can_say_it(self) -> int:
        partitioned = {asset.key for asset in self.assets if asset.partitioned}

        def is_new(asset: AssetSpec) -> bool:
            if any(check.is_new for check in asset.checks):
                return True
            if asset.partitioned and partitioned.intersection(asset.check_deps):
                return True
            if asset.role is Role.DESTINATION and asset.options:
                return True
            has_no_cursor = asset.mode is Mode.APPEND and not asset.cursor
            features = asset.types is Types.NATIVE, asset.finds_key, asset.replace_by, asset.is_history_model
            return has_no_cursor or asset.generated or asset.always or bool(asset.renamed_from) or any(features)

        return 2 if self.vars or any(map(is_new, self.assets)) else 1

    def to_json(self) -> str:
        return self._text

    @functools.cached_property
    def _text(self) -> str:
        data = dump(self)
        for asset in data["assets"]:
            # The field is `from_` in a declaration.
            asset["from"] = asset.pop("upstream")
        return json.dumps(data, indent=2, ensure_ascii=False) + "\n"

    @classmethod
    def from_json(cls, text: str) -> Manifest:
        data = json.loads(text)
        refuse_newer("The manifest", data.get("manifest_version"), MANIFEST_VERSION)
        for asset in data["assets"]:
            asset["upstream"] = asset.pop("from", None)
        return load(data, cls)

    @functools.cached_property
    def by_key(self) -> dict[str, AssetSpec]:
        """The assets, each after all that it depends on."""
        found = {asset.key: asset for asset in self.assets}
        order = graphlib.TopologicalSorter({key: found[key].deps for key in sorted(found)}).static_order()
        return {key: found[key] for key in order}

    @functools.cached_property
    def children(self) -> dict[str, list[str]]:
        children: dict[str, list[str]] = {key: [] for key in self.by_key}
        for asset in self.by_key.values():
            for dep in asset.deps:
                children[dep].append(asset.key)
        return children

    def followers(self, key: str) -> list[str]:
        """List the history models that must see each version of an asset."""
        readers = (self.by_key[child] for child in self.children.get(key, ()))
        return [reader.key for reader in readers if reader.is_history_model and reader.cursor == key]

    def asset(self, key: str) -> AssetSpec:
        if key not in self.by_key:
            raise NotFound(f"There is no asset {key!r}.{suggest(key, self.by_key)}")
        return self.by_key[key]

    def reach(self, keys: Iterable[str], *, downstream: bool) -> list[str]:
        """List the assets and everything upstream or downstream of them, in dependency order."""
        seen, todo = set(), list(keys)
        while todo:
            if (key := todo.pop()) not in seen:
                seen.add(key)
                todo.extend(self.children[key] if downstream else self.by_key[key].deps)
        return [key for key in self.by_key if key in seen]
