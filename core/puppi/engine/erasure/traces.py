"""Traces erased rows into what cannot be built again: history models, and the targets of merges."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import attrs

from puppi.data.columns import Column
from puppi.data.tables import Dataset, Part, Table, View, table_of, union
from puppi.data.widen import widen
from puppi.engine.erasure.conditions import ERASED, Condition, Keys, Match, same_values, temporary_dataset
from puppi.engine.erasure.holdings import Held, count_rows
from puppi.engine.planning.staleness import Planner
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError, TransientError
from puppi.project.enums import Mode
from puppi.project.manifest import AssetSpec, Manifest
from puppi.protocol.assignments import Input
from puppi.spi.queries import copy_table
from puppi.spi.sessions import Storages
from puppi.spi.storage import Storage, dialect_of
from puppi.sql.relations import parts_sql
from puppi.state.erasures import Erasure
from puppi.state.records import AssetState, Materialization

# A session, a query on it, and the columns that the query gives.
Rows = tuple[Storage, str, Sequence[Column]]
BuildControl = Callable[[AssetSpec, AssetState, Mapping[str, Input]], Input | None]


def affected_by(manifest: Manifest, key: str) -> list[str]:
    """List an asset and its downstream, in dependency order. One that is retired has none."""
    return manifest.reach([key], downstream=True) if key in manifest.by_key else [key]


def is_cleaned_in_place(asset: AssetSpec) -> bool:
    """Say whether an asset downstream cannot be made again from its inputs, so that it must keep its versions."""
    return asset.is_source or asset.is_history_model


def match_of(erasure: Erasure) -> Match:
    assert erasure.condition
    return Match(Condition(erasure.condition), erasure.reads)


def bases_of(workspace: Workspace, manifest: Manifest, key: str, states: Mapping[str, AssetState]) -> dict[str, str]:
    """Hash, for an asset and each one downstream, all that shapes its rows but the erasure."""

    def version_of(each: str) -> str:
        return ref.id if (ref := states[each].ref()) else ""

    bases, values = {key: version_of(key)}, workspace.variables(manifest).spelled()
    for asset in (manifest.by_key[each] for each in affected_by(manifest, key)[1:]):
        inputs = [bases[dep] if dep in bases else version_of(dep) for dep in asset.deps]
        own = version_of(asset.key) if asset.is_source else asset.code_version + values
        bases[asset.key] = hashlib.sha256(ascii((own, inputs)).encode()).hexdigest()[:20]
    return bases


def read_states(workspace: Workspace, manifest: Manifest, key: str) -> dict[str, AssetState]:
    """Read the latests of an asset, of its downstream, and of all that those read."""
    keys = affected_by(manifest, key)
    return workspace.store.states({*keys, *(dep for each in keys[1:] for dep in manifest.by_key[each].deps)})


class Tracer:
    """What is known of where an erasure's rows went, once the upstreams that it is asked about are rid of them."""

    def __init__(
        self,
        workspace: Workspace,
        manifest: Manifest,
        storages: Storages,
        erasure: Erasure,
        build_control: BuildControl = lambda asset, state, inputs: None,
    ) -> None:
        self._manifest, self._storages, self._erasure = manifest, storages, erasure
        self._build_control = build_control
        # The assets that `lost_keys` found to have lost keys of which it cannot tell why.
        self.doubtful: set[str] = set()
        self._states = read_states(workspace, manifest, erasure.asset)
        self._affected = affected_by(manifest, erasure.asset)
        self._carriers = {erasure.asset}
        for key in self._affected[1:]:
            self._carriers |= {key} if self._carriers.intersection(manifest.by_key[key].data_deps) else set()
        self._bases = bases_of(workspace, manifest, erasure.asset, self._states)

    def is_settled(self, key: str) -> bool:
        """Say whether an asset was up to date, and nothing but the erasure has changed its code or inputs since."""
        return self._erasure.bases.get(key) == self._bases[key]

    def before(self, key: str) -> Input | None:
        """Return what an asset showed before the erasure, unless anything else has changed it since."""
        return self._erasure.before.get(key) if self.is_settled(key) else None

    def reaches(self, asset: AssetSpec) -> bool:
        """Say whether the erased rows can have gone into an asset. Its only link to them may be a check."""
        return asset.key in self._carriers

    def match_for(self, asset: AssetSpec) -> Match:
        """Return the tests that find the erased rows in an asset downstream, as far as any are sure to."""
        erasure, direct = self._erasure, match_of(self._erasure)
        if not self.reaches(asset):
            return Match()
        keys = self._lost_keys(erasure.asset)
        if asset.mode is Mode.SNAPSHOT and asset.data_deps == (erasure.asset,):
            return attrs.evolve(direct, keys=keys)
        tests = [test for test in (direct, Match(keys=keys)) if self._means_the_same(asset, test)]
        keys = [each for test in tests for each in test.keys]
        keys += self._lost_keys(asset.cursor or "") if asset.mode is Mode.SNAPSHOT else []
        return attrs.evolve(direct, keys=keys) if direct in tests else Match(keys=keys)

    def count_changed(self, key: str) -> int | None:
        """Count the keys that an asset still has and whose rows the erasure changed. None if that cannot be told."""
        if not (before := self.before(key)) or not (now := self._current(key)):
            return None
        (storage, old), (other, new) = self._open(before), self._open(now)
        if storage is not other or old.columns != new.columns or not now.primary_key:
            return None
        dialect = dialect_of(storage)
        row, listed = dialect.fingerprint(new.columns), dialect.quote_all(now.primary_key)
        o, n = (f"select {listed}, {row} as _puppi_row from ({storage.select(each)}) t" for each in (old, new))
        same = dialect.same_key(now.primary_key, "o", "n")
        return count_rows(
            storage, f"select 1 as n from ({o}) o join ({n}) n on {same} and o._puppi_row <> n._puppi_row"
        )

    def lost_keys(
        self, key: str, names: Sequence[str], dataset: Dataset, earlier: Sequence[Materialization] = ()
    ) -> Keys | None:
        """Store the keys that an asset had because of the erased rows, and does not have now.

        `earlier` are versions of one downstream, in which to look for rows that it had lost before the erasure.
        """
        if not names or not (now := self._current(key)):
            return None
        if key == self._erasure.asset:
            return self._absent(now, names, self._erased_rows(), dataset)[0]
        before, sources = self.before(key), list(self._matching_rows(key, earlier))
        if not before:
            self.doubtful.add(key)
        elif lost := self._absent(now, names, self._rows_of(before), temporary_dataset())[1]:
            control = self._rows_of(self._control(key))
            if self._absent(now, names, control, temporary_dataset())[1] < lost:
                self.doubtful.add(key)
            sources += control
        return self._absent(now, names, sources, dataset)[0]

    def shows_any(self, key: str, match: Match) -> bool:
        """Say whether a current row of an asset matches, or the tests do not suit its columns."""
        if not (now := self._current(key)):
            return False
        storage, table = self._open(now)
        if not (tests := match.within([column.name for column in table.columns])):
            return False
        try:
            return count_rows(storage, tests.matching(storage, table)) > 0
        except TransientError:
            raise
        except PuppiError:
            return True

    def _lost_keys(self, key: str) -> list[Keys]:
        now = self._current(key)
        found = now and self.lost_keys(key, now.primary_key, temporary_dataset())
        return [found] if found else []

    def _means_the_same(self, asset: AssetSpec, test: Match) -> bool:
        """Say whether the columns of a test can be taken, in an asset downstream, for those of the erased asset.

        `id` may be an order's there. So no other asset on the way may have such a column, and none may still match.
        """
        names = {column.name.lower() for column in test.seen_in(Table(()))}
        between = self._carriers - {self._erasure.asset}
        path = between.intersection(self._manifest.reach([asset.key], downstream=False))
        others = {dep for key in path for dep in self._manifest.by_key[key].deps} - self._carriers
        theirs = {each.name.lower() for key in others for m in self._states[key].samples for each in m.table.columns}
        own = {column.name.lower() for found in self._states[asset.key].samples for column in found.table.columns}
        if not names or not names <= own or names & theirs:
            return False
        return not any(self.shows_any(dep, test) for dep in asset.deps if dep in between)

    def _absent(
        self, now: Input, names: Sequence[str], sources: Iterable[Rows], dataset: Dataset
    ) -> tuple[Keys | None, int]:
        """Store and count the keys that some queries have, and a version lacks."""
        storage, table = self._open(now)
        dialect, shown = dialect_of(storage), {column.name: column for column in table.columns}
        if not shown.keys() >= set(names):
            return None, 0
        wanted, parts = [shown[name] for name in names], list[Part]()
        for source, sql, columns in sources:
            have = {column.name: column for column in columns}
            if all(each.name in have and widen(have[each.name], each) == each for each in wanted):
                listed = dialect_of(source).quote_all(names)
                view = Table(tuple(have[name] for name in names), view=View(f"select {listed} from ({sql}) t", {}))
                parts += copy_table(view, source, storage, temporary_dataset()).parts
        filled = " and ".join(f"k.{dialect.quote(name)} is not null" for name in names)
        stays = f"select 1 from ({storage.select(table)}) t where {same_values(dialect, wanted, 'k', wanted, 't')}"
        sql = (
            f"select distinct {dialect.quote_all(names, 'k')} from ({parts_sql(dialect, storage, parts, wanted)}) k "
            f"where {filled} and not exists ({stays})"
        )
        count = storage.copy(dataset, sql, wanted) if parts else 0
        return Keys(storage, table_of(dataset, wanted)) if count else None, count

    def _control(self, key: str) -> Input | None:
        """Return what an asset would show now but for the erasure, if that can be found out."""
        if key not in self._affected:
            return self._current(key)
        if key == self._erasure.asset or is_cleaned_in_place(asset := self._manifest.by_key[key]):
            return self.before(key)
        if asset.partitioned and not Planner(self._manifest, asset, self._states).splits:
            return None
        inputs = {dep: found for dep in asset.deps if (found := self._control(dep))}
        return self._build_control(asset, self._states[key], inputs) if len(inputs) == len(asset.deps) else None

    def _rows_of(self, found: Input | None) -> list[Rows]:
        if found is None:
            return []
        storage, table = self._open(found)
        return [(storage, storage.select(table), table.columns)] if storage.exists(list(table.stored_parts())) else []

    def _erased_rows(self) -> Iterator[Rows]:
        """Yield queries for the rows that the erasure took from the asset that it names."""
        for former in self._erasure.former:
            storage, table = self._open(former)
            if storage.exists(table.parts):
                rows = Held(former.version.storage, former.role, storage, table).flagged(match_of(self._erasure))
                erased = dialect_of(storage).quote(ERASED.name)
                yield storage, f"select * from ({rows}) t where {erased}", table.parts[0].columns

    def _matching_rows(self, key: str, earlier: Sequence[Materialization]) -> Iterator[Rows]:
        """Yield queries for the erased rows in some versions of an asset downstream, if its columns tell."""
        match = self.match_for(self._manifest.by_key[key]) if earlier else Match()
        # In a column that had another type, the condition may well fail.
        types = {column for found in self._states[key].samples for column in found.table.columns}
        for found in _joined(earlier) if match and not self.shows_any(key, match) else ():
            storage, table = self._open(found)
            tests = match.within([column.name for column in table.columns if column in types])
            if tests and storage.exists(list(table.stored_parts())):
                yield storage, tests.matching(storage, table), table.columns

    def _current(self, key: str) -> Input | None:
        return self._states[key].input() if self._states[key].scheme is not None else None

    def _open(self, found: Input) -> tuple[Storage, Table]:
        version, storages = found.version, self._storages
        assert version.table
        return storages.find([version], [found.role]) or storages.get(version.storage, found.role), version.table


def _joined(versions: Sequence[Materialization]) -> list[Input]:
    """Join the partitions that are alike, so that thousands take one query."""
    groups: dict[object, list[Materialization]] = {}
    for found in versions:
        alike = (found.version.storage, found.table.columns) if found.partition else found.id
        groups.setdefault(alike, []).append(found)
    return [
        Input(
            role=first.content.role,
            version=attrs.evolve(first.version, table=union([m.table for m in group]) if others else first.table),
        )
        for group in groups.values()
        for first, *others in [group]
    ]
