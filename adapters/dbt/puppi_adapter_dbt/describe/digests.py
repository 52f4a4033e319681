"""Hashes what in a project can change the result of a node that has to be rendered as it runs."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from dbt.context.providers import RuntimeVar

from puppi_adapter_dbt.describe.rehearsal import Findings
from puppi_adapter_dbt.jinja_text import templates_in, uses
from puppi_adapter_dbt.plan import digest_of
from puppi_adapter_dbt.toolkit import Toolkit
from puppi_adapter_dbt.tracing import is_internal

# These shape no row, unless a macro reads them.
_COSMETIC = {
    *("tags", "meta", "docs", "persist_docs", "grants", "group", "access", "indexes", "unlogged", "full_refresh"),
    *("pre-hook", "post-hook", "on_configuration_change", "freshness", "event_time", "store_failures"),
}
_OWN_FIELDS = {"model.columns", "model.meta", "model.description", "model.tags", "model.config", "model.get"}
_CONFIG_FIELDS = {"config.get", "config.require", "config.meta_get", "config.meta_require"}
_UNSTABLE = {"created_at", "root_path", "build_path", "compiled_path", "checksum", "depends_on", "unrendered_config"}


class Cover(NamedTuple):
    """A hash, with the ids of the macros and the names of the vars that went into it."""

    digest: str
    macros: list[str]
    vars: list[str]


class Digests:
    def __init__(self, toolkit: Toolkit) -> None:
        self._toolkit, self._manifest = toolkit, toolkit.manifest
        # The macros that a call of each name may lead to.
        self._by_name: dict[str, list[Any]] = {}
        for macro in (each for each in self._manifest.macros.values() if not is_internal(each)):
            prefix, _, rest = macro.name.partition("__")
            for name in {macro.name, *([rest] if rest and prefix in ("default", toolkit.settings.dialect) else [])}:
                self._by_name.setdefault(name, []).append(macro)

    def cover(self, node: Any, texts: Sequence[str], found: Findings) -> Cover:
        """Hash a node's templates and configuration, with each macro and var that they may reach."""
        values = RuntimeVar({}, self._toolkit.config, node)._merged
        macros, names = dict(found.macros), set(found.vars)
        todo = [*texts, *macros.values(), *templates_in(map(values.get, names))]
        fields: set[str] = set()
        while todo:
            used = uses(todo.pop())
            fields |= used.fields
            todo += templates_in(map(values.get, used.vars - names))
            names |= used.vars
            for macro in (macro for name in used.calls for macro in self._by_name.get(name, ())):
                if macro.unique_id not in macros:
                    macros[macro.unique_id] = macro.macro_sql
                    todo.append(macro.macro_sql)
        settings = self._toolkit.settings
        digest = digest_of(
            [_plain(text) for text in texts],
            {name: _plain(text) for name, text in sorted(macros.items())},
            {name: [name in values, values.get(name)] for name in sorted(names)},
            self._fields_read(node, fields),
            [settings.database, settings.schema, settings.target, self._toolkit.config.dispatch],
            self._flags,
        )
        return Cover(digest, sorted(macros), sorted(names))

    def _fields_read(self, node: Any, fields: set[str]) -> list[Any]:
        config = dict(sorted(node.config.to_dict(omit_none=True).items()))
        reads_all = bool(fields & (_OWN_FIELDS | _CONFIG_FIELDS))
        # Those that are unset are left out, so that a release of dbt which adds one rebuilds nothing.
        read: list[Any] = [{k: v for k, v in config.items() if _is_set(v) and (reads_all or k not in _COSMETIC)}]
        if fields & _OWN_FIELDS or getattr(getattr(node, "contract", None), "enforced", False):
            columns = [column.to_dict(omit_none=True) for column in getattr(node, "columns", {}).values()]
            hidden = () if fields & _OWN_FIELDS else ("description", "meta", "tags", "config", "doc_blocks")
            read.append([{k: v for k, v in each.items() if k not in hidden} for each in columns])
            constraints = [each.to_dict(omit_none=True) for each in getattr(node, "constraints", ())]
            read += [constraints, node.description if fields & _OWN_FIELDS else None]
        parts = {field.partition(".")[2] for field in fields if field.startswith("graph.")}
        return [*read, *(self._graph(part) for part in sorted(parts))]

    @functools.cached_property
    def _flags(self) -> Any:
        return {name: value for name, value in sorted(self._toolkit.config.flags.items()) if isinstance(value, bool)}

    @functools.cache  # noqa: B019 - the process ends with this object
    def _graph(self, part: str) -> str:
        graph = self._manifest.flat_graph
        groups: Iterable[Any] = [graph[part]] if part in graph else graph.values()
        return digest_of(
            [{k: v for k, v in sorted(each.items()) if k not in _UNSTABLE} for g in groups for each in _sorted(g)]
        )


def _sorted(group: dict[str, Any]) -> list[Any]:
    return [group[name] for name in sorted(group)]


def _is_set(value: Any) -> bool:
    return value not in ([], {})


def _plain(text: str) -> str:
    return text.replace("\r\n", "\n").strip()
