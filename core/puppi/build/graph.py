"""The rules that span several assets."""

from __future__ import annotations

import graphlib
from collections.abc import Sequence

from puppi.build.declarations import Declaration
from puppi.build.fields import VISIBILITIES, one_of, text
from puppi.build.problems import Problems
from puppi.build.sources import Sources
from puppi.errors import PuppiError, suggest
from puppi.project.enums import Role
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
    for declaration in declarations:
        spec = declaration.spec
        for key, location in declaration.references.items():
            with problems.at(location, repr(spec.key)):
                if key not in assets:
                    raise PuppiError(
                        f"It depends on the unknown asset {key!r}.{suggest(key, set(assets) - {spec.key})}"
                    )
                _check_edge(spec, assets[key], problems)
        if warning := repeats_warning(spec, assets):
            problems.warn(spec.location, f"{spec.key!r}: {warning}")
    _check_cycles(assets, problems)


def _check_edge(spec: AssetSpec, upstream: AssetSpec, problems: Problems) -> None:
    if upstream.visibility == "group" and upstream.group != spec.group:
        raise PuppiError(
            f"It depends on {upstream.key!r}, whose visibility is limited to the group {upstream.group!r}. "
            "Join that group, or widen the visibility."
        )
    if "none" not in (spec.partitioning.by, upstream.partitioning.by) and spec.partitioning != upstream.partitioning:
        raise PuppiError(
            f"Its partitioning is {spec.partitioning}, and that of {upstream.key!r} is {upstream.partitioning}. "
            "Partition them alike, or leave one unpartitioned."
        )
    if warning := strategy_of(spec).check_upstream(spec, upstream):
        problems.warn(spec.location, f"{spec.key!r}: {warning}")


def _check_cycles(assets: dict[str, AssetSpec], problems: Problems) -> None:
    edges = {key: set(spec.deps) & assets.keys() for key, spec in sorted(assets.items())}
    while True:
        try:
            return graphlib.TopologicalSorter({key: sorted(deps) for key, deps in edges.items()}).prepare()
        except graphlib.CycleError as error:
            path = error.args[1]
            problems.error(assets[path[0]].location, f"There is a cycle: {' -> '.join(path)}. Remove one dependency.")
            edges[path[1]].discard(path[0])
