"""Runs an asset's checks on a draft."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from puppi.data.json_text import shown, to_json
from puppi.discovery import Plugins
from puppi.errors import PuppiError
from puppi.project.manifest import CheckSpec
from puppi.protocol.results import CheckOutcome
from puppi.runtime.ingest.results import Queries
from puppi.runtime.reporter import Reporter
from puppi.runtime.session import Session
from puppi.runtime.subjects import Subject
from puppi.runtime.write.drafts import Draft, Verdicts
from puppi.spi.check import CheckResult, CheckWarning

_MAX_DETAIL = 4000
_MAX_ROWS, _MAX_COLUMNS, _MAX_VALUE, _MAX_SAMPLE = 20, 40, 200, 16_000


class CheckError(PuppiError):
    """The fault of a check that gave no verdict. Its cause is what the check raised."""

    def __init__(self, check: CheckSpec, problem: str) -> None:
        super().__init__(f"The check {check.name!r} raised an error. {problem}")
        self.check = check


@attrs.frozen
class Checker:
    """The runner of one attempt's checks. `functions` lines up with the asset's checks."""

    _session: Session
    _queries: Queries
    _functions: Sequence[Callable[..., Any] | None]
    _plugins: Plugins
    _reporter: Reporter
    # By name, the verdicts that are the same for each of the partitions that the attempt makes.
    _shared: dict[str, tuple[CheckOutcome, str | None]] = attrs.field(factory=dict)

    def run(self, draft: Draft) -> Verdicts:
        """Run the checks. Rows that are already published get only those whose verdict can have changed."""
        task, specs = self._session.task, self._session.asset.checks
        again = task.rechecks.get(draft.partition or "", ())
        previous = draft.previous or (task.plan.previous if draft.upstream else None)
        outcomes: list[CheckOutcome] = []
        before = previous.blamed if previous else {}
        blamed = {spec.name: before[spec.name] for spec in specs if spec.name in before}
        for spec, function in zip(specs, self._functions, strict=True):
            if draft.unchanged and not spec.always and spec.name not in again:
                continue
            subject = self._subject(spec, function, draft, all_rows=spec.name in again)
            outcome, rows = self._shared.get(spec.name) or self._verdict(spec, subject, outcomes)
            if subject.spans_partitions:
                self._shared[spec.name] = outcome, rows
            keeps_rows = spec.owner or draft.unchanged or task.plan.extends or draft.upstream
            if rows and rows == before.get(spec.name) and keeps_rows and subject.sees_all_rows:
                outcome = attrs.evolve(outcome, severity="warn", detail=f"{outcome.detail} These rows were released.")
            elif rows:
                blamed[spec.name] = rows
            elif subject.sees_all_rows:
                blamed.pop(spec.name, None)
            outcomes.append(outcome)
        return Verdicts(tuple(outcomes), blamed)

    def _subject(
        self, spec: CheckSpec, function: Callable[..., Any] | None, draft: Draft, *, all_rows: bool
    ) -> Subject:
        # A moved check's SQL is written for the engine of its owner.
        session = self._session.beside(self._session.task.inputs[spec.owner]) if spec.owner else self._session
        return Subject(
            spec=spec,
            draft=draft,
            host=self._session,
            session=session,
            queries=self._queries if session is self._session else Queries(session),
            reporter=self._reporter,
            readable={*self._plugins.check_kind(spec.kind).dependencies(spec.options), *spec.reads},
            function=function,
            all_rows=all_rows,
        )

    def _verdict(
        self, spec: CheckSpec, subject: Subject, earlier: Sequence[CheckOutcome]
    ) -> tuple[CheckOutcome, str | None]:
        """Run one check, and return its outcome, with the hash of the rows that it blamed if it blocks."""
        try:
            result = self._plugins.check_kind(spec.kind).run(subject, spec.options)
            rows = () if result.passed else _sample(result.rows)
        except Exception as error:
            # Checks are written for the declared types, so with those broken the contract is the verdict.
            if not any(outcome.blocks and outcome.kind == "schema_contract" for outcome in earlier):
                raise CheckError(spec, _brief(error)) from error
            result, rows = CheckResult(False, f"It could not run on these rows. {_brief(error)}"), ()
        severity = "warn" if isinstance(result, CheckWarning) else spec.severity
        detail = str(result.detail)[:_MAX_DETAIL]
        outcome = CheckOutcome(spec.name, spec.kind, severity, bool(result.passed), detail, rows)
        return outcome, " ".join(subject.blamed) if outcome.blocks and subject.blamed else None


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
