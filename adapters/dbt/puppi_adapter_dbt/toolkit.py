"""Starts dbt for one project, and has it parse and render."""

from __future__ import annotations

import contextlib
import copy
import os
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dbt.tracking
from dbt.adapters.factory import get_adapter, register_adapter, reset_adapters
from dbt.compilation import Compiler
from dbt.config.profile import Profile
from dbt.config.renderer import ProfileRenderer
from dbt.config.runtime import RuntimeConfig, load_project
from dbt.constants import PARTIAL_PARSE_FILE_NAME
from dbt.context.providers import generate_runtime_macro_context, generate_runtime_model_context
from dbt.contracts.graph.manifest import Manifest
from dbt.flags import get_flags, set_from_args
from dbt.mp_context import get_mp_context
from dbt.parser.manifest import ManifestLoader, extended_mashumaro_encoder, extended_mashumuro_decoder
from dbt_common.context import get_invocation_context, set_invocation_context
from dbt_common.events.event_manager_client import get_event_manager
from dbt_common.invocation import reset_invocation_id

from puppi.plugin import subquery
from puppi_adapter_dbt.files import PACKAGES
from puppi_adapter_dbt.jinja_text import uses
from puppi_adapter_dbt.plan import DUCKDB, Settings
from puppi_adapter_dbt.repeats import without_repeats
from puppi_adapter_dbt.tracing import Trace, TracedTarget, TracedVariables, new_trace, note_event
from puppi_adapter_dbt.warehouse import Warehouse, redirect

DEFAULT_TARGET = "dev"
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


class Toolkit:
    """dbt, set up for one project. It keeps its state in globals, so only the newest in a process can be used."""

    newest: Toolkit | None = None

    def __init__(self, folder: Path, settings: Settings) -> None:
        """Read the `dbt_project.yml` files under a folder, which need not last unless it is to be parsed."""
        Toolkit.newest, self.settings = self, settings
        self.trace, self.manifest = new_trace(), Manifest()
        # The ids of the models that dbt would inline.
        self.ephemeral: set[str] = set()
        self.warehouse: Warehouse
        dbt.tracking.do_not_track()
        self._set_environment()
        get_event_manager().loggers.clear()
        get_event_manager().callbacks[:] = [note_event]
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
        redirect(self.adapter, lambda: self.warehouse)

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
        self.warehouse, self.trace = warehouse, new_trace()
        self._set_environment()
        reset_invocation_id()
        target_dict = TracedTarget(Profile.to_target_dict(self.config) | {"name": target, "target_name": target})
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
        get_invocation_context()._env = TracedVariables()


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


# The copy that is parsed is thrown away.
ManifestLoader.write_manifest_for_partial_parse = lambda self: None
