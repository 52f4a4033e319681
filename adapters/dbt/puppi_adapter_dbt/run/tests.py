"""Runs a data test, a unit test or a source's freshness as a check."""

from __future__ import annotations

import contextlib
import datetime as dt
from collections.abc import Mapping
from typing import Any

from puppi import CheckResult, PuppiError
from puppi.plugin import CheckSubject, CheckWarning
from puppi_adapter_dbt.kinds import FRESHNESS, UNIT_TEST
from puppi_adapter_dbt.plan import Test
from puppi_adapter_dbt.run.projects import project_of
from puppi_adapter_dbt.run.session import Session
from puppi_adapter_dbt.sql.statements import enclosed


def run_test(subject: CheckSubject, options: Mapping[str, Any]) -> CheckResult:
    project = project_of(subject.files, options["project"])
    test = project.plan.tests[options["id"]]
    session = Session(subject, project, test.reads, subject.state_of)
    with project.explaining(test.file), session.unwatched():
        if test.kind == FRESHNESS:
            return _freshness(session, test)
        if test.kind == UNIT_TEST:
            from puppi_adapter_dbt.run.rendered_tests import run_unit_test

            return run_unit_test(subject, session, test)
        if test.sql is not None and test.verdict is not None:
            return _data_test(session, test, test.sql, test.verdict)
        from puppi_adapter_dbt.run.rendered_tests import render_data_test

        return _data_test(session, test, *render_data_test(subject, session, test))


def _data_test(session: Session, test: Test, sql: str, verdict: str) -> CheckResult:
    (found,) = session.query(verdict).rows
    fails = test.blocks and found["should_error"]
    if not (fails or found["should_warn"]):
        return CheckResult(True)
    rows: list[dict[str, Any]] = []
    # A test's columns need no names of their own, and the verdict stands without its rows.
    with contextlib.suppress(PuppiError):
        rows = session.query(f"{enclosed(sql)} limit 20").rows
    count, level = found["failures"], "error" if fails else "warn"
    detail = (
        f"It got {count} result{'s' * (count != 1)}, and its `{level}_if` is {test.limits[level]}. "
        f"See {session.project.settings.shown(test.file)}."
    )
    return (CheckResult if fails else CheckWarning)(False, detail, rows)


def _freshness(session: Session, test: Test) -> CheckResult:
    (row,) = session.query(f"select cast(({test.sql}) as timestamptz) as newest").rows
    newest = row["newest"]
    age = dt.datetime.now(dt.UTC) - newest if newest else dt.timedelta.max
    for level, result in (("error", CheckResult), ("warn", CheckWarning)):
        if level in test.limits and age > (limit := dt.timedelta(seconds=test.limits[level])):
            if newest is None:
                return result(False, "The source has no rows with a time.")
            age -= dt.timedelta(microseconds=age.microseconds)
            return result(False, f"The source's newest row is {age} old, and its `{level}_after` is {limit}.")
    return CheckResult(True)
