"""The option validators and result builders that several check kinds share."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from puppi import CheckResult, PuppiError
from puppi.plugin import CheckSubject, Column, suggest, to_json

PASSED = CheckResult(True)


def expect_options(
    kind: str, options: Mapping[str, Any], required: Sequence[str], optional: Sequence[str] = ()
) -> None:
    for name in options:
        if name not in (*required, *optional):
            raise PuppiError(f"The check {kind} has no option `{name}`.{suggest(name, (*required, *optional))}")
    for name in required:
        if options.get(name) is None:
            raise PuppiError(f"The check {kind} needs `{name}=`. Add it.")


def column_list(kind: str, value: Any) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not names or not all(isinstance(name, str) and name for name in names):
        raise PuppiError(f"The check {kind} was given {value!r} for columns. Give a name, or a list of names.")
    return list(names)


def one_column(kind: str, value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise PuppiError(f"The check {kind} was given {value!r} for `column`. Give one name.")
    return value


def check_columns_exist(subject: CheckSubject, names: Sequence[str]) -> CheckResult | None:
    """Return the check's result if a column is missing, or else None. A table with no rows passes even so."""
    found = [column.name for column in subject.columns]
    for name in names:
        if name not in found:
            return CheckResult(not subject.row_count, f"There is no column {name!r}.{suggest(name, found)}")
    return None


def first_value(subject: CheckSubject, sql: str, params: Sequence[Any] = ()) -> Any:
    return next(iter(subject.query(sql, params).rows[0].values()))


def count_of(subject: CheckSubject, rows: str, params: Sequence[Any] = ()) -> int:
    return int(first_value(subject, f"select count(*) as n from ({rows}) t", params))


def as_text(subject: CheckSubject, name: str) -> str:
    """Build the expression for a column's values as text."""
    return subject.dialect.cast(subject.dialect.quote(name), Column(name, "string"))


def fail_if_any(subject: CheckSubject, rows: str, fault: str, params: Sequence[Any] = ()) -> CheckResult:
    """Fail if the query `rows` finds any rows, with their count and the first of them."""
    if not (count := count_of(subject, rows, params)):
        return PASSED
    return failure(f"{fault} in {count:,} row{'s' * (count > 1)}.", sample(subject, rows, params))


def blame_if_any(subject: CheckSubject, rows: str, fault: str) -> CheckResult:
    """Do as `fail_if_any`, for a query of whole rows of the subject, so that a release of them is remembered."""
    if not (result := fail_if_any(subject, rows, fault)).passed:
        subject.blame(rows)
    return result


def sample(subject: CheckSubject, rows: str, params: Sequence[Any] = ()) -> list[dict[str, Any]]:
    return subject.query(subject.dialect.limit(rows, 20), params).rows


def failure(fault: str, rows: Sequence[Mapping[str, Any]]) -> CheckResult:
    if not rows:
        return CheckResult(False, fault)
    shown = [f"{to_json(name)}: {_brief(value)}" for name, value in rows[0].items()]
    return CheckResult(False, f"{fault} Example: {{{', '.join(shown[:40])}}}", rows)


def combine_results(results: Sequence[CheckResult]) -> CheckResult:
    """Combine several results into one, with the rows of each in turn."""
    failed = [result for result in results if not result.passed]
    turns = itertools.zip_longest(*(result.rows for result in failed))
    rows = {ascii(row): row for turn in turns for row in turn if row is not None}
    return CheckResult(not failed, "\n".join(result.detail for result in failed), list(rows.values()))


def _brief(value: Any) -> str:
    # A value is never truncated: a secret that is cut short would no longer be recognised and masked.
    text = to_json(value.hex() if isinstance(value, bytes) else value)
    return text if len(text) <= 200 else f"<{len(text):,} characters>"
