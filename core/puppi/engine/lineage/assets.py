"""The columns of one asset, and the columns of its inputs that each is computed from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from puppi.data.columns import PLACEHOLDER
from puppi.data.tables import union
from puppi.engine.lineage.relations import Output, Relation, Rest, Trace, relation_of, unknown
from puppi.engine.lineage.selects import trace_query
from puppi.engine.lineage.syntax import syntax_of
from puppi.project.enums import Mode, Role
from puppi.project.manifest import AssetSpec, Manifest
from puppi.sql.tokens import tokenize
from puppi.state.records import AssetState

# The doubt of a column that says nothing of the asset's other columns.
DROPPED = "its SQL does not give a column that its latest or its schema has"
# The key under which a model reads its own rows.
_THIS = " this"
_SNAPSHOT_COLUMNS = Relation((Output("valid_from"), Output("valid_to")))


@attrs.frozen
class AssetColumns:
    """`traced` leads to the columns of `inputs`, and `shown` is what a reader of the asset sees.

    `former` are columns that its latest or its schema has, and its present code does not give.
    """

    traced: Relation
    shown: Relation
    inputs: tuple[str, ...]
    former: Relation = attrs.field(factory=Relation)

    def find(self, name: str) -> Output | None:
        return self.listed(name) or self.traced.find(name, str.lower)

    def listed(self, name: str) -> Output | None:
        return (self.traced + self.former).listed(name, str.lower)

    @property
    def names(self) -> list[str]:
        return [each.name for each in (self.traced + self.former).outputs if each.name is not None]


def trace_asset(
    manifest: Manifest, asset: AssetSpec, state: AssetState, upstreams: Mapping[str, AssetColumns]
) -> AssetColumns:
    """Trace an asset's columns, given those of each of its `deps`."""
    stored, declared = _stored_names(state), [field.name for field in asset.schema.columns] if asset.schema else []
    closed = bool(declared) and not any(check.options.get("allow_extra") for check in asset.checks)
    latest = state.newest
    is_current = latest is not None and latest.content.code_version in (asset.code_version, asset.former_code_version)
    # A destination's version is a copy of its upstream's, query and all.
    kept = latest.version.query if latest and latest.content.role is not Role.DESTINATION else None
    inputs: tuple[str, ...]
    if asset.role is Role.DESTINATION and asset.upstream:
        traced, inputs = upstreams[asset.upstream].shown, (asset.upstream,)
    elif sql := asset.query or kept:
        traced, inputs = _trace_sql(manifest, asset, sql, stored, upstreams)
        if asset.query is None and not is_current:
            changed = Trace(doubt="its code has changed since the run that showed its SQL")
            traced, inputs = traced.with_trace(changed), (*asset.data_deps, *inputs)
    else:
        trace, names = Trace(doubt=_why_opaque(asset) if asset.data_deps else None), _together(stored, declared)
        rests = () if stored or closed else (Rest(trace=trace),)
        traced = Relation(tuple(Output(name, trace) for name in names), rests)
        return AssetColumns(traced, relation_of(asset.key, names, complete=not rests), asset.data_deps)
    if stored and is_current:
        traced = _settled(traced, stored, in_order=True, keeps_others=asset.yields_deltas)
    elif stored and asset.is_history_model:
        traced = attrs.evolve(_settled(traced, stored, in_order=False, keeps_others=True), rests=traced.rests)
    elif closed:
        traced = _settled(traced, declared, in_order=False, keeps_others=True)
    unlisted = [name for name in _together(stored, declared) if not traced.listed(name, str.lower)]
    traced += Relation(tuple(filter(None, (traced.find(name, str.lower) for name in unlisted))))
    lost = [name for name in unlisted if not traced.listed(name, str.lower)]
    # Under the same code, an input has changed since, or else the SQL was misread.
    former = Relation(tuple(Output(name, _unexplained(name) if is_current else Trace(doubt=DROPPED)) for name in lost))
    shown = relation_of(asset.key, [each.name for each in traced.outputs], complete=not traced.rests)
    return AssetColumns(traced, shown, inputs, former)


def _trace_sql(
    manifest: Manifest, asset: AssetSpec, sql: str, stored: Sequence[str], upstreams: Mapping[str, AssetColumns]
) -> tuple[Relation, tuple[str, ...]]:
    """Trace a model's SQL, and list the assets that it names."""
    named = {token.name for token in tokenize(sql) if token.kind == "quoted"}
    inputs = {key: upstreams[key].shown for key in asset.data_deps if f"@{key}" in named}
    if f"@{_THIS}" in named:
        inputs[_THIS] = relation_of(asset.key, stored, complete=bool(stored))
    connection = manifest.connections.get(asset.storage or "")
    traced = trace_query(sql, syntax_of(connection.type if connection else None), tuple(inputs.items()))
    if asset.mode is Mode.SNAPSHOT:
        traced += _SNAPSHOT_COLUMNS
    if not traced.outputs and not traced.rests:
        traced = unknown("its SQL gives no columns")
    return traced, tuple(asset.key if key == _THIS else key for key in inputs)


def _settled(traced: Relation, names: Sequence[str], *, in_order: bool, keeps_others: bool) -> Relation:
    """Match what a query gives with the names that its asset is known to have.

    `in_order` says that they are that query's own, so that a column with no alias can be told by its place. With
    `keeps_others`, the asset has a column that the query does not give.
    """
    listed = {each.name.lower(): each for each in traced.outputs if each.name is not None}
    unnamed = [each for each in traced.outputs if each.name is None]
    left = [name for name in names if name.lower() not in listed]
    if in_order and not traced.rests and len(unnamed) == len(left):
        listed |= {name.lower(): each for name, each in zip(left, unnamed, strict=True)}
        unnamed = []
    outputs = []
    for name in names:
        found = listed.pop(name.lower(), None)
        if not found and unnamed:
            found = Output(name, Trace(doubt="it has columns with no alias, which cannot be told apart"))
        found = found or traced.find(name, str.lower) or (Output(name, _unexplained(name)) if keeps_others else None)
        outputs += [Output(name, found.trace)] if found else []
    if traced.rests or keeps_others or not (listed or unnamed):
        return Relation((*outputs, *listed.values(), *(() if left else unnamed)))
    # An input has gained columns since, and the next run puts them in the query's order.
    return traced


def _unexplained(name: str) -> Trace:
    return Trace(doubt=f"its column {name!r} was not found in its SQL")


def _stored_names(state: AssetState) -> list[str]:
    tables = [content.version.table for content in state.contents.values() if content.version.table]
    columns = union(tables).columns if len(tables) > 1 else tables[0].columns if tables else ()
    return [column.name for column in columns if column != PLACEHOLDER and not column.hidden]


def _together(first: Sequence[str], second: Sequence[str]) -> list[str]:
    taken = {name.lower() for name in first}
    return [*first, *(name for name in second if name.lower() not in taken)]


def _why_opaque(asset: AssetSpec) -> str:
    if asset.producer == "python":
        return "it is written in Python"
    if asset.producer != "sql":
        return f"its producer {asset.producer!r} has not shown any SQL"
    if asset.partitioned:
        return "it has partitions, and its SQL is not in the manifest"
    return "its SQL is not known until it is built"
