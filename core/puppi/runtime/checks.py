"""Runs an asset's checks on a draft."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from puppi.data.columns import Column, Field
from puppi.data.json_text import shown, to_json
from puppi.data.tables import Table, subtract_commits, union
from puppi.discovery import Plugins
from puppi.errors import PuppiError
from puppi.project.partitions import Partition, partition_of
from puppi.protocol.results import CheckOutcome
from puppi.runtime.ingest.results import Queries
from puppi.runtime.reporter import Reporter
from puppi.runtime.session import Session
from puppi.runtime.write.drafts import Draft
from puppi.spi.check import CheckResult, CheckWarning
from puppi.spi.connector import Environment
from puppi.spi.generation import ProjectFiles
from puppi.sql.dialect import Dialect

_MAX_DETAIL = 4000
_MAX_ROWS, _MAX_COLUMNS, _MAX_VALUE, _MAX_SAMPLE = 20, 40, 200, 16_000


@attrs.frozen(slots=False)
class _Subject:
    """The `CheckSubject` of a draft."""

    _session: Session
    _queries: Queries
    _draft: Draft
    _reporter: Reporter
    _readable: Sequence[str]
    function: Callable[..., Any] | None
    _is_whole: bool = False

    def _named(self, what: str, table: Any) -> str:
        partition = "" if self._draft.partition is None else f" {self._draft.partition.encode().hex()}"
        return self._session.expose(f"@ {what}{partition}", table, self._draft.rows_of)

    @functools.cached_property
    def _table(self) -> Table:
        assert self._draft.version.table
        return (_all_partitions(self._session, self._draft) if self._is_whole else None) or self._draft.version.table

    @property
    def partition(self) -> Partition | None:
        label = self._draft.partition
        return None if label is None else partition_of(label, self._session.asset.partitioning)

    @functools.cached_property
    def whole(self) -> _Subject:
        return attrs.evolve(self, is_whole=True)

    @property
    def dialect(self) -> Dialect:
        return self._session.dialect

    @property
    def output(self) -> str:
        if self._table is self._draft.version.table:
            return self._named("output", self._table)
        return self._session.expose("@ whole", self._table)

    @property
    def added(self) -> str:
        return self.output if self._draft.added == self._table else self._named("added", self._draft.added)

    @property
    def columns(self) -> Sequence[Column]:
        return self._table.columns

    @property
    def added_columns(self) -> Sequence[Column]:
        return self._draft.added_columns

    @property
    def schema(self) -> Sequence[Field] | None:
        schema = self._session.asset.schema
        return schema.columns if schema else None

    @property
    def row_count(self) -> int:
        if self._table is self._draft.version.table:
            return self._draft.version.row_count
        return int(self._session.first_row(f"select count(*) as n from {self.output} t")[0])

    @property
    def previous_row_count(self) -> int | None:
        return self._draft.previous.row_count if self._draft.previous else None

    @property
    def deleted(self) -> int:
        return self._draft.deleted

    @property
    def files(self) -> ProjectFiles:
        return self._session.files

    @property
    def environment(self) -> Environment:
        return self._session.environment

    def state_of(self, key: str) -> Mapping[str, Any]:
        own = key == self._session.asset.key
        return (self._draft.version if own else self._session.task.inputs[key].version).state

    def input(self, key: str) -> str:
        if key not in self._readable:
            raise PuppiError(f"This check cannot read {key!r}. Its kind must list it in `dependencies`.")
        if key == self._session.asset.key:
            return self.output
        if self._is_whole and (found := self._session.task.whole_inputs.get(key)):
            assert found.version.table
            return self._session.expose(f"@{key}*", found.version.table, found)
        return self._session.input(key)

    def query(self, sql: str, params: Sequence[Any] | None = None) -> Any:
        result = self._queries.start(sql, params)
        result.spool()
        return result

    def log(self, message: object, level: str = "info") -> None:
        self._reporter.log(message, level)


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


def run_checks(
    session: Session,
    queries: Queries,
    draft: Draft,
    functions: Sequence[Callable[..., Any] | None],
    plugins: Plugins,
    reporter: Reporter,
) -> tuple[CheckOutcome, ...]:
    """Run the asset's checks. Rows that are already published get only those whose verdict can change by itself."""
    outcomes: list[CheckOutcome] = []
    for spec, function in zip(session.asset.checks, functions, strict=True):
        if draft.unchanged and not spec.always:
            continue
        kind = plugins.check_kind(spec.kind)
        try:
            result = kind.run(
                _Subject(session, queries, draft, reporter, kind.dependencies(spec.options), function), spec.options
            )
            rows = () if result.passed else _sample(result.rows)
        except Exception as error:
            # Checks are written for the declared types, so with those broken the contract is the verdict.
            if not any(outcome.blocks and outcome.kind == "schema_contract" for outcome in outcomes):
                raise PuppiError(f"The check {spec.name!r} raised an error. {_brief(error)}") from error
            result, rows = CheckResult(False, f"It could not run on these rows. {_brief(error)}"), ()
        detail = str(result.detail)[:_MAX_DETAIL]
        severity = "warn" if isinstance(result, CheckWarning) else spec.severity
        outcomes.append(CheckOutcome(spec.name, spec.kind, severity, bool(result.passed), detail, rows))
    return tuple(outcomes)


def _sample(rows: Iterable[Mapping[str, Any]]) -> tuple[dict[str, Any], ...]:
    """Keep the first of the rows that broke a check, cut down to a size that suits the state."""
    kept, size = [], 0
    for row in itertools.islice(rows, _MAX_ROWS):
        kept.append({str(name): _short(shown(value)) for name, value in itertools.islice(row.items(), _MAX_COLUMNS)})
        if (size := size + len(to_json(kept[-1]))) > _MAX_SAMPLE:
            break
    return tuple(kept)


def _short(value: Any) -> Any:
    # A long value is left out and never cut, since half a secret would not be recognised and masked.
    return value if (length := len(to_json(value))) <= _MAX_VALUE else f"<{length:,} characters>"


def _brief(error: Exception) -> str:
    return str(error) if isinstance(error, PuppiError) else f"{type(error).__name__}: {error}"
