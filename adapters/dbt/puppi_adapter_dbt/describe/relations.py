"""Gives each of dbt's nodes its asset's key, and each of its sources the asset that it is mapped to."""

from __future__ import annotations

import fnmatch
import re
from collections import Counter
from collections.abc import Collection
from typing import Any

from puppi.plugin import suggest
from puppi_adapter_dbt.catalog import Catalog
from puppi_adapter_dbt.describe.support import Support
from puppi_adapter_dbt.files import PROJECT_FILE
from puppi_adapter_dbt.plan import Relation
from puppi_adapter_dbt.toolkit import Toolkit

_BUILT = ("model", "seed", "snapshot")


class Relations:
    """`nodes` are those that become assets, and `keys` has the asset behind each node or source, by dbt's id."""

    def __init__(self, toolkit: Toolkit, support: Support) -> None:
        settings, manifest = toolkit.settings, toolkit.manifest
        every: list[Any] = [manifest.nodes[name] for name in sorted(manifest.nodes)]
        every = [node for node in every if node.resource_type in _BUILT]
        self.nodes = [node for node in every if not settings.excludes(node.name)]
        own = _names(self.nodes, toolkit.config.project_name)
        self.names = {node: settings.names.get(name, name) for node, name in own.items()}
        for name in sorted(settings.names.keys() - set(own.values())):
            fault = f"`names` has {name!r}, which is no model.{suggest(name, own.values())}"
            support.errors.append([PROJECT_FILE, fault])
        by_id: dict[str, Relation] = {}
        key: str | None
        for node in every:
            if node.unique_id in self.names:
                key, source = f"{settings.prefix}/{self.names[node.unique_id]}", None
            else:
                key, source = settings.sources.get(node.name), node.name
            by_id[node.unique_id] = _relation(node, key, source, settings.database)
        for name in sorted(manifest.sources):
            source = f"{(node := manifest.sources[name]).source_name}.{node.name}"
            by_id[name] = _relation(node, settings.sources.get(source), source, settings.database)
        self.all = list(by_id.values())
        self.catalog = Catalog(self.all, settings)
        found = {name: self.catalog.find([r.database, r.schema, r.identifier]) for name, r in by_id.items()}
        self.keys = {name: relation.key for name, relation in found.items() if relation and relation.key}
        clashes = [
            _clash(each, self.keys[name]) for name, each in by_id.items() if each.key not in (None, self.keys.get(name))
        ]
        support.errors += [[PROJECT_FILE, clash] for clash in clashes]
        self.are_distinct = not clashes
        self._by_key: dict[str | None, list[Relation]] = {}
        for relation in self.all:
            self._by_key.setdefault(relation.key, []).append(relation)
        self._check_arguments(toolkit, support)

    def of(self, keys: Collection[str]) -> list[Relation]:
        return [relation for key in keys for relation in self._by_key.get(key, ())]

    def _check_arguments(self, toolkit: Toolkit, support: Support) -> None:
        settings, manifest = toolkit.settings, toolkit.manifest
        disabled: list[Any] = [node for nodes in manifest.disabled.values() for node in nodes]
        sources = {each.source for each in self.all if each.source}
        sources |= {f"{node.source_name}.{node.name}" for node in disabled if node.resource_type == "source"}
        for name in settings.sources.keys() - sources:
            fault = f"`sources` has {name!r}, which is neither a source nor in `exclude`.{suggest(name, sources)}"
            support.errors.append([PROJECT_FILE, fault])
        groups: Any = (manifest.nodes.values(), manifest.unit_tests.values(), manifest.functions.values(), disabled)
        names = {node.name for group in groups for node in group}
        names.update(map(freshness_name, manifest.sources.values()))
        for name in (each for each in settings.exclude if not any(fnmatch.fnmatchcase(n, each) for n in names)):
            support.errors.append(
                [PROJECT_FILE, f"`exclude` has {name!r}, which matches no model or test.{suggest(name, names)}"]
            )


def freshness_name(source: Any) -> str:
    return f"freshness_{source.source_name}_{source.name}"


def _names(nodes: list[Any], root: str) -> dict[str, str]:
    """Name each node. A version is a suffix, and a package is a prefix where two nodes would share a name."""
    plain = {node.unique_id: node.name + (f"_v{node.version}" if _is_versioned(node) else "") for node in nodes}
    counts = Counter(name.lower() for name in plain.values())
    return {
        node.unique_id: re.sub(
            r"[^\w.-]",
            "_",
            f"{node.package_name}_" * (counts[plain[node.unique_id].lower()] > 1 and node.package_name != root)
            + plain[node.unique_id],
        )
        for node in nodes
    }


def _is_versioned(node: Any) -> bool:
    return getattr(node, "version", None) is not None


def _relation(node: Any, key: str | None, source: str | None, database: str) -> Relation:
    is_view = source is None and node.config.materialized == "view"
    names = {"database": node.database or database, "schema": node.schema, "identifier": node.identifier}
    return Relation(**names, key=key, is_view=is_view, source=source)


def _clash(relation: Relation, other: str) -> str:
    name = f"{relation.schema}.{relation.identifier}"
    return f"The table {name} would be both {other} and {relation.key}. Give dbt.project another `schema`."
