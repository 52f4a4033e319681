"""A check kind, a producer and an observer."""

import sys
from collections.abc import Mapping
from typing import Any

from puppi import CheckResult, Ctx, hookimpl
from puppi.plugin import CheckKind, CheckSubject, Event, Producer, Production, quote


class Positive(CheckKind):
    name = "positive"

    def run(self, subject: CheckSubject, options: Mapping[str, Any]) -> CheckResult:
        sql = f"select count(*) as n from {subject.added} where {quote(options['column'])} <= 0"
        count = subject.query(sql).rows[0]["n"]
        return CheckResult(count == 0, f"{count} rows are not positive.")


class Series(Producer):
    name = "series"

    def produce(self, ctx: Ctx, production: Production) -> None:
        ctx.emit({"n": n} for n in range(production.options["start"], production.options["stop"]))


@hookimpl
def puppi_checks() -> list[CheckKind]:
    return [Positive()]


@hookimpl
def puppi_producers() -> list[Producer]:
    return [Series()]


@hookimpl
def puppi_event(event: Event) -> None:
    if event.kind == "run_finished":
        print(f"shelf saw run {event.run}: {event.data['status']}", file=sys.stderr)
