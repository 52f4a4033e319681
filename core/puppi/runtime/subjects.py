"""What a check is shown: a draft, or for a check that has moved, the published version of its owner."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import attrs

from puppi.data.columns import Column, Field, by_name
from puppi.data.tables import Table, subtract_commits, union
from puppi.data.versions import Version
from puppi.errors import PuppiError, TransientError
from puppi.project.manifest import CheckSpec
from puppi.project.partitions import Partition, partition_of
from puppi.project.templates import expand_check
from puppi.protocol.assignments import Input
from puppi.runtime.ingest.results import Queries
from puppi.runtime.reporter import Reporter
from puppi.runtime.session import Session
from puppi.runtime.write.drafts import Draft
from puppi.spi.connector import Environment
from puppi.spi.generation import ProjectFiles
from puppi.spi.queries import content_hash
from puppi.sql.dialect import Dialect


@attrs.frozen
class _Shown:
    """A table that a check may name. `home` says where its rows are, unless the check's session wrote them."""

    name: str
    table: Table
    home: Input | None = None
    row_count: int | None = None

    @classmethod
    def of(cls, name: str, found: Input) -> _Shown:
        assert found.version.table
        return cls(name, found.version.table, found, found.version.row_count)


@attrs.frozen(kw_only=True, slots=False)
class Subject:
    """The `CheckSubject` of one check of a draft. Only for a moved check may `session` differ from its `host`'s."""

    _spec: CheckSpec
    _draft: Draft
    _host: Session
    _session: Session
    _queries: Queries
    _reporter: Reporter
    _readable: Collection[str]
    function: Callable[..., Any] | None
    # Whether every row counts as added, since an asset that the check reads has changed.
    _all_rows: bool = False
    _is_whole: bool = False
    # The hash of the rows that the check has blamed.
    blamed: list[str] = attrs.field(factory=list)

    @property
    def spans_partitions(self) -> bool:
        """Whether it has moved to a host whose partitions are not its owner's, and so sees all of them."""
        return bool(self._spec.owner) and self._spec.owner not in self._host.task.whole_inputs

    @property
    def sees_all_rows(self) -> bool:
        return self._added == self._output

    def _name(self, shown: _Shown) -> str:
        return self._session.expose(shown.name, shown.table, shown.home)

    @property
    def _suffix(self) -> str:
        return "" if self._draft.partition is None else f" {self._draft.partition.encode().hex()}"

    @functools.cached_property
    def _drafted(self) -> _Shown:
        """The host's table, as it would be published."""
        draft, asset, whole = self._draft, self._host.asset, self._is_whole or self.spans_partitions
        if draft.upstream and (whole or self._spec.reads):
            return _Shown.of("@ whole", draft.upstream)
        assert draft.version.table
        table = _all_partitions(self._host, draft) if whole else None
        home = draft.rows_of
        if self._session is not self._host and not home:
            home = Input(role=asset.role, version=draft.version)
        if table:
            return _Shown("@ whole", table, home)
        return _Shown(f"@ output{self._suffix}", draft.version.table, home, draft.version.row_count)

    def _published(self, key: str) -> tuple[str, Input]:
        task, whole = self._host.task, self._is_whole or self.spans_partitions
        if whole and key in task.whole_inputs:
            return f"@{key}*", task.whole_inputs[key]
        if not whole and key in task.partition_inputs and (label := self._draft.partition) is not None:
            return f"@{key}{self._suffix}", task.partition_inputs[key].get(label) or _emptied(task.inputs[key])
        return f"@{key}", task.inputs[key]

    def _shown(self, key: str) -> _Shown:
        return self._drafted if key == self._host.asset.key else _Shown.of(*self._published(key))

    @functools.cached_property
    def _output(self) -> _Shown:
        return self._shown(self._spec.owner or self._host.asset.key)

    @functools.cached_property
    def _added(self) -> _Shown:
        draft, is_partition = self._draft, self._draft.partition is not None
        if self._spec.owner or (self._all_rows and not is_partition) or draft.added == self._output.table:
            return self._output
        return _Shown(f"@ added{self._suffix}", draft.added, draft.rows_of)

    @property
    def partition(self) -> Partition | None:
        label = self._draft.partition
        return None if label is None or self.spans_partitions else partition_of(label, self._host.asset.partitioning)

    @functools.cached_property
    def whole(self) -> Subject:
        return attrs.evolve(self, is_whole=True)

    @property
    def dialect(self) -> Dialect:
        return self._session.dialect

    @property
    def output(self) -> str:
        return self._name(self._output)

    @property
    def added(self) -> str:
        return self._name(self._added)

    @property
    def columns(self) -> Sequence[Column]:
        return self._output.table.columns

    @property
    def added_columns(self) -> Sequence[Column]:
        return self.columns if self._spec.owner or self._all_rows else self._draft.added_columns

    @property
    def schema(self) -> Sequence[Field] | None:
        schema = self._spec.owner_schema if self._spec.owner else self._host.asset.schema
        return schema.columns if schema else None

    @property
    def row_count(self) -> int:
        if self._output.row_count is not None:
            return self._output.row_count
        return self._session.count_rows(f"{self.output} t")

    @property
    def previous_row_count(self) -> int | None:
        if self._spec.owner:
            return self.row_count
        return self._draft.previous.row_count if self._draft.previous else None

    @property
    def deleted(self) -> int:
        return 0 if self._spec.owner else self._draft.deleted

    @property
    def files(self) -> ProjectFiles:
        return self._host.files

    @property
    def environment(self) -> Environment:
        return self._host.environment

    @property
    def environment_name(self) -> str:
        return self._host.reads.environment()

    def var(self, name: str) -> Any:
        return self._host.reads.var(name)

    def state_of(self, key: str) -> Mapping[str, Any]:
        self._expect_readable(key, also=[self._host.asset.key, *self._host.task.inputs])
        return (self._draft.version if key == self._host.asset.key else self._published(key)[1].version).state

    def input(self, key: str) -> str:
        self._expect_readable(key)
        return self._name(self._shown(key))

    def expand(self, sql: str) -> str:
        def name(form: str, key: str, line: int) -> str:
            if form == "output":
                return self.output
            if form == "var":
                return self._host.reads.literal(key, self.dialect)
            self._expect_readable(key, also=[self._host.asset.key])
            return self._name(self._shown(key))

        return expand_check(sql, name)

    def _expect_readable(self, key: str, also: Collection[str] = ()) -> None:
        if key in self._readable or key in also:
            return
        if self.function:
            raise PuppiError(f"It reads {key!r}, which the build did not see. Add deps=[{key!r}] to the check.")
        raise PuppiError(f"This check cannot read {key!r}. Its kind must list it in `dependencies`.")

    def query(self, sql: str, params: Sequence[Any] | None = None) -> Any:
        result = self._queries.start(sql, params)
        result.spool()
        return result

    def blame(self, sql: str) -> None:
        if not self._spec.reads or self._spec.severity != "block":
            return
        # A dialect need not have a checksum. The check then fails again, which is the safe side.
        with contextlib.suppress(NotImplementedError):
            try:
                count, value = self._session.first_row(self.dialect.checksums(f"({sql})", by_name(self.columns)))
            except TransientError:
                raise
            except PuppiError:
                return
            self.blamed.append(content_hash(self.columns, count, value))

    def log(self, message: object, level: str = "info") -> None:
        self._reporter.log(message, level)


def _emptied(found: Input) -> Input:
    assert found.version.table
    table = Table(found.version.table.columns)
    return attrs.evolve(found, version=Version(table=table, storage=found.version.storage, row_count=0))


def _all_partitions(session: Session, draft: Draft) -> Table | None:
    """Join a partition's draft with the asset's other partitions, if the attempt has those."""
    if draft.whole:
        return draft.whole
    found = session.task.whole_inputs.get(session.asset.key)
    if not (found and found.version.table and draft.version.table) or found.version.storage != session.asset.storage:
        return None
    replaced = (
        {part.dataset: part.commits for part in draft.previous.table.parts}
        if draft.previous and draft.previous.table
        else {}
    )
    others = []
    for part in found.version.table.parts:
        commits = subtract_commits(part.commits or (), replaced.get(part.dataset) or ())
        # Data that has been lost must not stop its own rebuild.
        if commits and session.storage.exists([rest := attrs.evolve(part, commits=commits)]):
            others.append(rest)
    return union([attrs.evolve(found.version.table, parts=tuple(others)), draft.version.table])
