"""The one place that starts dbt. Its adapter never connects: each call goes to the `Warehouse` that is in use."""

from __future__ import annotations

import contextlib
import copy
import os
import re
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import attrs
import dbt.tracking
from dbt.adapters.contracts.connection import AdapterResponse
from dbt.adapters.factory import get_adapter, register_adapter, reset_adapters
from dbt.clients.jinja import MacroGenerator
from dbt.compilation import Compiler
from dbt.config.profile import Profile
from dbt.config.renderer import ProfileRenderer
from dbt.config.runtime import RuntimeConfig, load_project
from dbt.constants import PARTIAL_PARSE_FILE_NAME
from dbt.context.base import Var
from dbt.context.providers import generate_runtime_macro_context, generate_runtime_model_context
from dbt.contracts.graph.manifest import Manifest
from dbt.flags import get_flags, set_from_args
from dbt.mp_context import get_mp_context
from dbt.parser.manifest import ManifestLoader, extended_mashumaro_encoder, extended_mashumuro_decoder
from dbt_common.clients.agate_helper import empty_table
from dbt_common.context import get_invocation_context, set_invocation_context
from dbt_common.events.event_manager_client import get_event_manager
from dbt_common.invocation import reset_invocation_id

from puppi.plugin import subquery
from puppi_adapter_dbt.files import PACKAGES
from puppi_adapter_dbt.jinja_text import uses
from puppi_adapter_dbt.plan import DUCKDB, Relation, Settings
from puppi_adapter_dbt.repeats import without_repeats

DEFAULT_TARGET = "dev"
_INTERNAL_PACKAGES = ("dbt", "dbt_duckdb", "dbt_postgres")
_FLAGS = {
    "which": "run",
    "send_anonymous_usage_stats": False,
    "version_check": False,
    "partial_parse": False,
    "write_json": False,
    "use_colors": False,
    "target_path": "target",
    "threads": 1,
}


class Warehouse(Protocol):
    """What dbt's adapter sees in place of a database."""

    def table(self, sql: str, bindings: Sequence[Any] = ()) -> Any:
        """Run SQL, and return its result as an agate table."""

    def type_codes(self, sql: str) -> list[tuple[str, int]]:
        """List the name and the Postgres type of each column of a select."""

    def find(self, database: str | None, schema: str | None, identifier: str | None) -> Relation | None: ...

    def relations(self, database: str | None, schema: str) -> list[Relation]: ...


@attrs.define(eq=False)
class Trace:
    """What rendering has used of the project and of the environment."""

    # By id: the text of each macro that is not dbt's own.
    macros: dict[str, str] = attrs.field(factory=dict)
    vars: dict[str, Any] = attrs.field(factory=dict)
    variables: dict[str, str | None] = attrs.field(factory=dict)
    reads_target_name: bool = False
    # What macros have logged, each as a level and a message.
    messages: list[tuple[str, str]] = attrs.field(factory=list)


class Toolkit:
    """dbt, set up for one project. It keeps its state in globals, so only the newest in a process can be used."""

    newest: Toolkit | None = None

    def __init__(self, folder: Path, settings: Settings) -> None:
        """Read the `dbt_project.yml` files under a folder, which need not last unless it is to be parsed."""
        Toolkit.newest, self.settings = self, settings
        self.trace, self.manifest = Trace(), Manifest()
        # The ids of the models that dbt would inline.
        self.ephemeral: set[str] = set()
        self.warehouse: Warehouse
        dbt.tracking.do_not_track()
        self._set_environment()
        get_event_manager().loggers.clear()
        get_event_manager().callbacks[:] = [self._note_event]
        arguments = Namespace(**_FLAGS, vars=settings.vars, project_dir=str(folder), profiles_dir=str(folder))
        with _without_dbt_options():
            set_from_args(arguments, None)
        profile = _profile(settings)
        project = load_project(str(folder), False, profile, settings.vars)
        project.packages_install_path = PACKAGES
        self.config = RuntimeConfig.from_parts(project, profile, get_flags())
        reset_adapters()
        register_adapter(self.config, get_mp_context())
        self.adapter: Any = get_adapter(self.config)
        self.adapter.set_macro_context_generator(generate_runtime_macro_context)
        self.config.load_dependencies()
        self._redirect_adapter()

    def parse(self, earlier: bytes | None = None) -> bytes:
        """Parse the project, and return its manifest packed. With an `earlier` one, only changes are parsed."""
        object.__setattr__(get_flags(), "PARTIAL_PARSE", earlier is not None)
        if earlier is not None:
            (target := Path(self.config.project_target_path)).mkdir(exist_ok=True)
            (target / PARTIAL_PARSE_FILE_NAME).write_bytes(earlier)
        with without_repeats():
            manifest = ManifestLoader.get_full_manifest(self.config)
        # These are the values of variables. The plan has their hashes.
        manifest.env_vars = {}
        packed = bytes(manifest.to_msgpack(extended_mashumaro_encoder))
        self._adopt(manifest)
        return packed

    def load(self, packed: bytes) -> None:
        """Take the manifest from what `parse` has returned."""
        self._adopt(Manifest.from_msgpack(packed, extended_mashumuro_decoder))

    def begin(self, warehouse: Warehouse, target: str, *, full_refresh: bool = False) -> Trace:
        """Start on another node, and return the trace that rendering it will fill."""
        self.warehouse, self.trace = warehouse, Trace()
        self._set_environment()
        reset_invocation_id()
        target_dict = _Target(Profile.to_target_dict(self.config) | {"name": target, "target_name": target})
        self.config.to_target_dict = lambda: target_dict
        object.__setattr__(get_flags(), "FULL_REFRESH", full_refresh)
        return self.trace

    def compile(self, node: Any, manifest: Manifest | None = None) -> Any:
        """Return a copy of a node, with its `compiled_code`."""
        node = copy.copy(node)
        node.depends_on, node.extra_ctes = copy.deepcopy(node.depends_on), []
        # Putting every macro in a node's context is most of the cost of a plain one.
        is_plain = node.resource_type == "model" and uses(node.raw_code).names <= self._plain_names
        manifest = manifest or (self._without_macros if is_plain else self.manifest)
        return Compiler(self.config).compile_node(node, manifest, {}, write=False)

    def compile_test(self, node: Any) -> tuple[str, str]:
        """Return the select of a data test, and the query for its verdict."""
        sql, config = self.compile(node).compiled_code, node.config
        limit = "" if config.limit is None else f" limit {config.limit}"
        calculation = f"{config.fail_calc} as failures"
        tests = (
            f"{config.fail_calc} {config.warn_if} as should_warn, {config.fail_calc} {config.error_if} as should_error"
        )
        return sql, f"select {calculation}, {tests} from ({subquery(sql)[1:-1]}{limit}) dbt_internal_test"

    def source_relation(self, source: Any) -> Any:
        """Return a source's relation, which has its own quoting and not the project's."""
        return self.adapter.Relation.create_from(Namespace(quoting={}), source)

    def context(self, node: Any, manifest: Manifest | None = None) -> dict[str, Any]:
        """Return the macros and the other names that a node's materialization has."""
        context: dict[str, Any] = generate_runtime_model_context(node, self.config, manifest or self.manifest)
        context["write"] = lambda text: ""
        return context

    def _adopt(self, manifest: Manifest) -> None:
        # As a view it gives the same rows, and it can be checked and read like any other asset.
        self.ephemeral = {name for name, node in manifest.nodes.items() if node.is_ephemeral_model}
        for config in (manifest.nodes[name].config for name in self.ephemeral):
            config.materialized, config.pre_hook, config.post_hook = "view", [], []
        # Or dbt-duckdb would read the source's file, and not the asset.
        for source in manifest.sources.values():
            if f"{source.source_name}.{source.name}" in self.settings.sources:
                for fields in (source.meta, source.source_meta, source.config._extra, source.config.meta or {}):
                    fields.pop("external_location", None)
        manifest.build_flat_graph()
        self.manifest = manifest
        self.adapter.set_macro_resolver(manifest)
        self._plain_names = {"ref", "source", "config"} - {macro.name for macro in manifest.macros.values()}
        self._without_macros = Manifest(nodes=manifest.nodes, sources=manifest.sources, disabled=manifest.disabled)

    def _set_environment(self) -> None:
        set_invocation_context({})
        get_invocation_context()._env = _Variables()

    def _note_event(self, event: Any) -> None:
        # What a later release of dbt will change is no concern of a run.
        if event.info.level == "warn" and not re.search("Deprecat|BehaviorChange", event.info.name):
            self.trace.messages.append(("warn", event.info.msg.removeprefix("[WARNING]: ")))
        elif event.info.name in ("JinjaLogInfo", "PrintEvent"):
            self.trace.messages.append(("info", event.info.msg))

    def _redirect_adapter(self) -> None:
        adapter, connections = self.adapter, self.adapter.connections

        def execute(sql: str, auto_begin: bool = False, fetch: bool = False, limit: int | None = None) -> Any:
            table = self.warehouse.table(sql)
            return AdapterResponse("OK"), table if fetch else empty_table()

        def add_query(sql: str, auto_begin: bool = True, bindings: Any = None, *more: Any, **options: Any) -> Any:
            self.warehouse.table(sql, bindings or ())
            return None, None

        def get_relation(database: str | None, schema: str | None, identifier: str | None) -> Any:
            return (found := self.warehouse.find(database, schema, identifier)) and self._relation(found)

        def list_relations(database: str | None, schema: str) -> list[Any]:
            return [self._relation(each) for each in self.warehouse.relations(database, schema)]

        connections.execute, connections.add_query = execute, add_query
        connections.add_select_query = lambda sql: (None, _Cursor(self.warehouse, sql))
        connections.begin = connections.commit = connections.commit_if_has_connection = lambda: None
        adapter.get_relation, adapter.list_relations = get_relation, list_relations
        adapter.list_relations_without_caching = lambda within: list_relations(within.database, within.schema)
        adapter.check_schema_exists = lambda database, schema: bool(list_relations(database, schema))
        adapter.verify_database = lambda database: ""
        if self.settings.dialect == DUCKDB:
            import duckdb
            from packaging.version import Version

            adapter.duckdb_version, adapter._catalog_types = Version(duckdb.__version__), {}
            adapter.get_binding_char = lambda: "%s"

    def _relation(self, found: Relation) -> Any:
        kind = "view" if found.is_view else "table"
        return self.adapter.Relation.create(found.database, found.schema, found.identifier, kind)


def is_internal(macro: Any) -> bool:
    return macro.package_name in _INTERNAL_PACKAGES


def predicates_of(node: Any) -> list[str]:
    """List an incremental model's own conditions on the rows that its strategy touches."""
    found = node.config.get("predicates") or node.config.get("incremental_predicates") or []
    return [] if node.config.materialized != "incremental" else [found] if isinstance(found, str) else list(found)


def materialization(toolkit: Toolkit, name: str) -> Any:
    """Find the macro of a materialization, or return None."""
    config = toolkit.config
    return toolkit.manifest.find_materialization_macro_by_name(config.project_name, name, toolkit.adapter.type())


def _profile(settings: Settings) -> Profile:
    output: dict[str, Any] = {"type": settings.dialect, "schema": settings.schema}
    if settings.dialect == DUCKDB:
        output["path"] = f"{settings.database}.duckdb"
    else:
        output |= {"host": "", "port": 5432, "user": "puppi", "password": "", "dbname": settings.database}
    name = settings.target or DEFAULT_TARGET
    return Profile.from_raw_profile_info({"target": name, "outputs": {name: output}}, "puppi", ProfileRenderer({}))


@contextlib.contextmanager
def _without_dbt_options() -> Iterator[None]:
    """Hide variables such as `DBT_FULL_REFRESH` and `DBT_EMPTY`, which dbt would take for flags."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("DBT_")}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _trace() -> Trace:
    assert Toolkit.newest
    return Toolkit.newest.trace


class _Variables(Mapping[str, str]):
    """The environment, which notes each variable that is asked for by name."""

    def __getitem__(self, name: str) -> str:
        # dbt itself asks for that one, in a partial parse.
        if name != "DBT_PP_TEST":
            _trace().variables[name] = os.environ.get(name)
        return os.environ[name]

    def __iter__(self) -> Iterator[str]:
        return iter(os.environ)

    def __len__(self) -> int:
        return len(os.environ)

    def items(self) -> Any:
        return os.environ.items()


class _Target(dict[str, Any]):
    """Jinja's `target`, whose name differs between environments."""

    def __getitem__(self, field: str) -> Any:
        _trace().reads_target_name |= field in ("name", "target_name")
        return super().__getitem__(field)

    def get(self, field: str, default: Any = None) -> Any:
        try:
            return self[field]
        except KeyError:
            return default


@attrs.frozen
class _Cursor:
    """The two things that dbt's adapters ask of the cursor of a select."""

    _warehouse: Warehouse
    _sql: str

    @property
    def description(self) -> list[tuple[str, int]]:
        return self._warehouse.type_codes(self._sql)

    def fetchall(self) -> list[tuple[Any, ...]]:
        return [tuple(row) for row in self._warehouse.table(self._sql).rows]


def _traced(kind: type, method: str, note: Callable[..., None]) -> None:
    original = getattr(kind, method)

    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        note(self, *arguments, **keywords)
        return original(self, *arguments, **keywords)

    setattr(kind, method, call)


def _note_macro(generator: Any, /, *arguments: Any, **keywords: Any) -> None:
    if not is_internal(generator.macro):
        _trace().macros[generator.macro.unique_id] = generator.macro.macro_sql


def _note_var(var: Any, var_name: Any) -> None:
    if isinstance(var_name, str):
        _trace().vars[var_name] = var._merged.get(var_name)


_traced(MacroGenerator, "call_macro", _note_macro)
_traced(Var, "has_var", _note_var)
# The copy that is parsed is thrown away.
ManifestLoader.write_manifest_for_partial_parse = lambda self: None
