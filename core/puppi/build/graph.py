"""The rules that span several assets."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping, Sequence

import attrs

from puppi.build.checks import DeclaredCheck
from puppi.build.declarations import Declaration
from puppi.build.fields import VISIBILITIES, one_of, text
from puppi.build.placement import Reader, hosts_of
from puppi.build.problems import Problems
from puppi.build.sources import Sources
from puppi.errors import PuppiError, suggest
from puppi.project.enums import Mode, Role
from puppi.project.manifest import AssetSpec
from puppi.project.modes import strategy_of
from puppi.project.modes.delivery import repeats_warning
from puppi.sdk.declarations import Group


def read_groups(groups: Sequence[Group], sources: Sources, problems: Problems) -> dict[str, str]:
    found: dict[str, str] = {}
    for group in groups:
        with problems.at(sources.location(group.origin), f"group {group.name!r}"):
            visibility = one_of(group.visibility, "visibility", VISIBILITIES)
            if found.setdefault(text(group.name, "name"), visibility) != visibility:
                raise PuppiError(f"It is already declared with visibility {found[group.name]!r}. Declare it once.")
    return dict(sorted(found.items()))


def check_graph(declarations: Sequence[Declaration], problems: Problems) -> None:
    assets: dict[str, AssetSpec] = {}
    names: dict[object, AssetSpec] = {}
    for spec in (declaration.spec for declaration in declarations):
        with problems.at(spec.location, repr(spec.key)):
            if (first := assets.setdefault(spec.key, spec)) is not spec:
                raise PuppiError(f"This is a duplicate key; it is also declared at {first.location}. Rename one.")
            if (first := names.setdefault(spec.stable_name, spec)) is not spec:
                raise PuppiError(
                    f"Its stable name {spec.stable_name} collides with that of {first.key!r} at {first.location}. "
                    "Rename one."
                )
            if spec.role is Role.DESTINATION:
                place = spec.path or spec.table or f"{{environment}}_{spec.stable_name}"
                if (first := names.setdefault((spec.connection, place.lower(), spec.format), spec)) is not spec:
                    raise PuppiError(f"It delivers to {place}, and so does {first.key!r}. Give each its own target.")
    _check_renames(assets, problems)
    for declaration in declarations:
        spec = declaration.spec
        for key, location in declaration.references.items():
            with problems.at(location, repr(spec.key)):
                _check_edge(spec, _visible(spec, key, assets, "It depends on"), problems)
        for check in declaration.checks:
            for key, location in check.mentions.items():
                with problems.at(location, repr(spec.key)):
                    _visible(spec, key, assets, f"Its check {check.spec.name!r} depends on")
    by_key = {each.spec.key: each for each in declarations if assets[each.spec.key] is each.spec}
    edges = {key: by_key[key].references.keys() & assets.keys() for key in sorted(assets)}
    _place_checks(by_key, edges)
    assets = {key: declaration.spec for key, declaration in by_key.items()}
    for declaration in by_key.values():
        _keep_former_inputs(declaration, assets)
        if warning := repeats_warning(declaration.spec, assets):
            problems.warn(declaration.spec.location, f"{declaration.spec.key!r}: {warning}")
    _check_cycles(assets, edges, problems)


def _check_renames(assets: Mapping[str, AssetSpec], problems: Problems) -> None:
    heirs: dict[str, str] = {}
    for spec in assets.values():
        with problems.at(spec.location, repr(spec.key)):
            if (old := spec.renamed_from) in assets:
                raise PuppiError(
                    f"It is renamed from {old!r}, which is still declared. Remove that, or `renamed_from`. To use the "
                    "old key again, first run the rename in every environment."
                )
            if old and (first := heirs.setdefault(old, spec.key)) != spec.key:
                raise PuppiError(f"It is renamed from {old!r}, and so is {first!r}. Only one can have its history.")


def _visible(spec: AssetSpec, key: str, assets: Mapping[str, AssetSpec], reader: str) -> AssetSpec:
    if (found := assets.get(key)) is None:
        raise PuppiError(f"{reader} the unknown asset {key!r}.{suggest(key, set(assets) - {spec.key})}")
    if found.visibility == "group" and found.group != spec.group:
        raise PuppiError(
            f"{reader} {key!r}, whose visibility is limited to the group {found.group!r}. "
            "Join that group, or widen the visibility."
        )
    return found


def _check_edge(spec: AssetSpec, upstream: AssetSpec, problems: Problems) -> None:
    if "none" not in (spec.partitioning.by, upstream.partitioning.by) and spec.partitioning != upstream.partitioning:
        raise PuppiError(
            f"Its partitioning is {spec.partitioning}, and that of {upstream.key!r} is {upstream.partitioning}. "
            "Partition them alike, or leave one unpartitioned."
        )
    if warning := strategy_of(spec).check_upstream(spec, upstream):
        problems.warn(spec.location, f"{spec.key!r}: {warning}")


def _place_checks(declarations: Mapping[str, Declaration], edges: Mapping[str, set[str]]) -> None:
    """Move each check that reads an asset downstream of its own to the asset that it is to run with."""
    specs = {key: declaration.spec for key, declaration in declarations.items()}
    checks = {
        Reader(key, check.spec.name, tuple(each for each in check.spec.reads if each in specs)): check.at(position)
        for key, declaration in declarations.items()
        for position, check in enumerate(declaration.checks)
    }
    hosts = hosts_of(
        edges, list(checks), lambda key: (specs[key].role is Role.DESTINATION, specs[key].partitioned, key)
    )
    placed: dict[str, list[DeclaredCheck]] = {key: [] for reader, host in hosts.items() for key in (reader.owner, host)}
    for reader, check in checks.items():
        if reader.owner in placed and reader not in hosts:
            placed[reader.owner].append(check)
    for reader, host in hosts.items():
        placed[host].append(checks[reader].moved(specs[reader.owner], host, [each.spec.name for each in placed[host]]))
    for key, found in sorted(placed.items()):
        storages = (specs[check.spec.owner].storage for check in found if check.spec.owner)
        declarations[key].run_with(found, next(storages, None))


def _keep_former_inputs(declaration: Declaration, assets: Mapping[str, AssetSpec]) -> None:
    """Leave as inputs of the producer those assets that a check of 0.1.0 made so, wherever it may rely on that.

    A function could read one by a computed key, and one that was partitioned alike gave the asset its partitions.
    """
    spec = declaration.spec

    def is_input(other: AssetSpec) -> bool:
        if spec.generated or spec.is_history_model or (spec.mode is Mode.VIEW and other.storage != spec.storage):
            return False
        if spec.partitioned and other.partitioned:
            return spec.partitioning == other.partitioning
        # A source always runs, so its producer may read one without that being counted on.
        return declaration.has_function and not spec.is_source

    former = {key for check in spec.checks if not check.is_new for key in check.reads if key in assets}
    if kept := {key for key in former if is_input(assets[key])}:
        declaration.spec = attrs.evolve(spec, check_deps=tuple(key for key in spec.check_deps if key not in kept))


def _check_cycles(assets: Mapping[str, AssetSpec], edges: Mapping[str, set[str]], problems: Problems) -> None:
    while True:
        try:
            return graphlib.TopologicalSorter({key: sorted(deps) for key, deps in edges.items()}).prepare()
        except graphlib.CycleError as error:
            path = error.args[1]
            problems.error(assets[path[0]].location, f"There is a cycle: {' -> '.join(path)}. Remove one dependency.")
            edges[path[1]].discard(path[0])
