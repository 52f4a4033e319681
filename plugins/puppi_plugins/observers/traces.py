"""The export of each run as an OpenTelemetry trace, only when the standard variables name somewhere to send it."""

from __future__ import annotations

import datetime as dt
import functools
import json
import logging
import os
from collections.abc import Mapping
from typing import Any

from puppi import hookimpl
from puppi.plugin import Event

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_FLUSH_MILLISECONDS = 10_000


@hookimpl
def puppi_event(event: Event) -> None:
    if exporter := _exporter():
        exporter.observe(event)


@functools.cache
def _exporter() -> _Exporter | None:
    chosen = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if any(map(os.environ.get, _ENDPOINTS)) else "none")
    if "otlp" not in chosen or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    try:
        return _Exporter()
    except ImportError as error:
        logging.getLogger("puppi").warning(
            "Traces are not exported, since %s is missing. Install 'puppi[otel]'.", error.name
        )
        return None


class _Exporter:
    def __init__(self) -> None:
        import importlib

        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
        module = importlib.import_module(
            f"opentelemetry.exporter.otlp.proto.{'grpc' if protocol == 'grpc' else 'http'}.trace_exporter"
        )
        named = os.environ.get("OTEL_SERVICE_NAME") or "service.name=" in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
        self._provider = TracerProvider(resource=Resource.create({} if named else {"service.name": "puppi"}))
        self._provider.add_span_processor(BatchSpanProcessor(module.OTLPSpanExporter(), max_queue_size=50_000))
        self._tracer = self._provider.get_tracer("puppi")
        # For each run under way: its span, and the trace lines of the attempts that have not ended.
        self._runs: dict[str, tuple[Any, dict[tuple[str | None, str | None], list[Event]]]] = {}

    def observe(self, event: Event) -> None:
        if event.run not in self._runs:
            if event.kind not in ("run_started", "run_finished"):
                return
            began = event.data.get("started_at") or event.time
            self._runs[event.run] = (
                self._start("run", None, began, {"puppi.run": event.run, "puppi.environment": event.environment}),
                {},
            )
        span, lines = self._runs[event.run]
        if event.kind == "log" and event.data["trace"]:
            lines.setdefault((event.asset, event.partition), []).append(event)
        elif event.kind == "attempt_finished":
            self._attempt(
                span, event, lines.pop((event.asset, event.partition), []) or lines.pop((event.asset, None), [])
            )
        elif event.kind == "run_finished":
            del self._runs[event.run]
            _end(span, event.time, event.data["status"], event.data["error"])
            self._provider.force_flush(_FLUSH_MILLISECONDS)

    def _attempt(self, run: Any, event: Event, lines: list[Event]) -> None:
        attributes = {f"puppi.{name}": event.data[name] for name in ("asset", "partition", "row_count", "reasons")}
        spans = {None: self._start(event.asset or "", run, event.data["started_at"], attributes)}
        # A span is reported as it ends, so backwards each comes before all that it holds.
        endings = []
        for line in reversed(lines):
            trace, name = line.data["trace"], line.data["message"]
            parent = spans.get(trace["parent"], spans[None])
            if trace["type"] == "span":
                began = line.time - dt.timedelta(seconds=trace["seconds"])
                spans[trace["id"]] = span = self._start(name, parent, began, trace["attributes"])
                endings.append((span, line.time, "failed" if trace["status"] == "error" else "ok", None))
            else:
                parent.add_event(
                    name, _attributes({**trace["attributes"], "value": trace.get("value")}), _nanoseconds(line.time)
                )
        for ending in [*endings, (spans[None], event.time, event.data["status"], event.data["error"])]:
            _end(*ending)

    def _start(self, name: str, parent: Any, began: dt.datetime | str, attributes: Mapping[str, Any]) -> Any:
        from opentelemetry import context, trace

        within = trace.set_span_in_context(parent) if parent else context.Context()
        return self._tracer.start_span(name, within, attributes=_attributes(attributes), start_time=_nanoseconds(began))


def _end(span: Any, time: dt.datetime, status: str, error: str | None) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attribute("puppi.status", status)
    if status in ("failed", "quarantined"):
        span.set_status(StatusCode.ERROR, (error or "").partition("\n")[0].partition(" Example: ")[0])
    span.end(_nanoseconds(time))


def _attributes(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: json.dumps(v) if isinstance(v, dict | list) else v for name, v in values.items() if v is not None}


def _nanoseconds(time: dt.datetime | str) -> int:
    return int((dt.datetime.fromisoformat(time) if isinstance(time, str) else time).timestamp() * 1e9)
