"""The producer and the kinds of check of dbt's assets. Every command loads this, so it imports what runs them late."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from puppi import CheckResult, Ctx, hookimpl
from puppi.plugin import CheckKind, CheckSubject, Producer, Production, Scaffold
from puppi_adapter_dbt.kinds import FRESHNESS, LIVE_TEST, TEST, UNIT_TEST


class ModelProducer(Producer):
    name = "dbt.model"

    def produce(self, ctx: Ctx, production: Production) -> None:
        from puppi_adapter_dbt.run.models import produce

        produce(ctx, production)


class TestKind(CheckKind):
    """One of dbt's kinds of test. It is an `always` check if it reads the clock, or a table that is no asset."""

    def __init__(self, name: str, *, always: bool) -> None:
        self.name, self.always = name, always

    def dependencies(self, options: Mapping[str, Any]) -> Sequence[str]:
        return list(options["reads"])

    def run(self, subject: CheckSubject, options: Mapping[str, Any]) -> CheckResult:
        from puppi_adapter_dbt.run.tests import run_test

        return run_test(subject, options)


@hookimpl
def puppi_producers() -> list[Producer]:
    return [ModelProducer()]


@hookimpl
def puppi_checks() -> list[CheckKind]:
    return [TestKind(name, always=name in (LIVE_TEST, FRESHNESS)) for name in (TEST, LIVE_TEST, UNIT_TEST, FRESHNESS)]


@hookimpl
def puppi_scaffold(tool: str, path: Path, root: Path, adapter: str | None) -> Scaffold | None:
    if tool != "dbt":
        return None
    from puppi_adapter_dbt.profiles import scaffold

    return scaffold(path, root, adapter)
