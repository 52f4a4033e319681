"""The rules that span several assets."""

from __future__ import annotations

import graphlib
from collections.abc import Sequence

from puppi.build.declarations import Declaration
from puppi.build.fields import VISIBILITIES, one_of, text
from puppi.build.problems import Problems
from puppi.build.sources import Sources
from puppi.contracts.errors import PuppiError, suggest
from puppi.contracts.manifest import AssetSpec
from puppi.sdk.assets import Group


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
            if spec.role == "destination":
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
    if spec.mode == "view" and (upstream.storage != spec.storage or upstream.role == "destination"):
        raise PuppiError(
            f"A view needs its inputs on its own storage {spec.storage!r}, and {upstream.key!r} is not. "
            'Use mode="table", or one storage.'
        )
    if spec.mode == "incremental" and spec.cursor == upstream.key:
        if not upstream.yields_deltas:
            problems.warn(
                spec.location,
                f"{spec.key!r}: its cursor {upstream.key!r} never yields deltas, so each change rebuilds it in full. "
                'Make that an append source or an incremental model, or use mode="table" here.',
            )
        elif upstream.primary_key and not spec.primary_key:
            raise PuppiError(f"Rows of {upstream.key!r} can change, since it has a key. Give this a `primary_key` too.")
    if spec.upstream == upstream.key and spec.write == "merge" and not (spec.primary_key or upstream.primary_key):
        problems.warn(spec.location, f"{spec.key!r}: with no `primary_key`, merge is delivered like replace.")
    if spec.upstream == upstream.key and spec.write == "append" and upstream.partitioned:
        problems.warn(spec.location, f"{spec.key!r}: each change to {upstream.key!r} appends all its partitions again.")


def _check_cycles(assets: dict[str, AssetSpec], problems: Problems) -> None:
    edges = {key: set(spec.deps) & assets.keys() for key, spec in sorted(assets.items())}
    while True:
        try:
            return graphlib.TopologicalSorter({key: sorted(deps) for key, deps in edges.items()}).prepare()
        except graphlib.CycleError as error:
            path = error.args[1]
            problems.error(assets[path[0]].location, f"There is a cycle: {' -> '.join(path)}. Remove one dependency.")
            edges[path[1]].discard(path[0])
