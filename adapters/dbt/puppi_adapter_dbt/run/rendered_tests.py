"""The tests that need dbt itself: unit tests, and data tests whose macros look at the warehouse."""

from __future__ import annotations

from collections import Counter
from typing import Any

from dbt.clients.jinja import MacroGenerator
from dbt.parser.unit_tests import UnitTestManifestLoader

from puppi import CheckResult
from puppi.plugin import CheckSubject
from puppi_adapter_dbt.plan import Test
from puppi_adapter_dbt.run.rendering import LiveWarehouse, rendering
from puppi_adapter_dbt.run.session import Session
from puppi_adapter_dbt.toolkit import materialization


def render_data_test(subject: CheckSubject, session: Session, test: Test) -> tuple[str, str]:
    toolkit = session.project.toolkit
    with rendering(session, LiveWarehouse(session), subject.environment):
        return toolkit.compile_test(toolkit.manifest.nodes[test.id])


def run_unit_test(subject: CheckSubject, session: Session, test: Test) -> CheckResult:
    toolkit = session.project.toolkit
    with rendering(session, LiveWarehouse(session), subject.environment):
        manifest = UnitTestManifestLoader(toolkit.manifest, toolkit.config, {test.id}).load()
        context = toolkit.context(toolkit.compile(manifest.nodes[test.id], manifest), manifest)
        MacroGenerator(materialization(toolkit, "unit"), context)()
    table = context["load_result"]("main")["table"]
    *names, _ = table.column_names
    sides = {side: Counter(tuple(row)[:-1] for row in table.rows if row[-1] == side) for side in ("actual", "expected")}
    lacking, extra = sides["expected"] - sides["actual"], sides["actual"] - sides["expected"]
    rows: list[dict[str, Any]] = [
        {"actual_or_expected": side, **dict(zip(names, row, strict=True))}
        for side, found in (("expected", lacking), ("actual", extra))
        for row in found.elements()
    ]
    detail = (
        f"From the given rows, the model lacks {lacking.total()} of those expected, and makes {extra.total()} that "
        f"are not. See {session.project.settings.shown(test.file)}."
    )
    return CheckResult(False, detail, rows) if rows else CheckResult(True)
