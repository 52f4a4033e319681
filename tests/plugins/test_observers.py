"""Alerts and traces."""

import json

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.projects import mentions
from support.servers import wait_for

HOOK = "/services/T00/very-secret-hook"


def notifying(project, hook, on):
    project.connect("slack", "http", {"retries": 0}, {"url": hook.url + HOOK})
    project.edit("define_config(", f'define_config(notify=[{{"connection": "slack", "on": {on}}}], ', "puppi.config.py")


def test_one_alert_for_each_run_that_asks_for_it(project, web):
    notifying(project, hook := web(), ["failed", "quarantined"])
    project.declare("""
        source("s/a", run=lambda ctx: [{"n": fed(), "note": "private"}], checks=[check("not_null", columns=["n"])])

        @source("s/b")
        def b(ctx):
            assert fed(), "<!channel> no rows"
    """)
    project.load(1)
    assert hook.requests == []
    project.load(None, code=1)
    ((path, text),) = [(request.path, json.loads(request.body)["text"]) for request in hook.requests]
    assert (path, "private" in text) == (HOOK, False)
    assert mentions(
        text, "run 2 in dev failed", "s/a quarantined: failed not_null", "s/b failed: AssertionError: &lt;!channel&gt;"
    )

    hook.answer = lambda request: (404, b"no_service")
    said = project.fails("run") + str(project.puppi("logs"))
    assert "alert to 'slack' was not sent" in said and "very-secret" not in said


def test_a_killed_run_raises_an_alert(project, web, serve):
    notifying(project, hook := web(), ["failed"])
    project.declare('source("s/a", run=lambda ctx: ctx.log("here") or time.sleep(600))')
    server = serve().host(project)
    project.json("run", "--no-wait")
    wait_for(lambda: project.json("logs"))
    server.command.kill()
    server.command.wait()
    serve()
    assert "was killed" in json.loads(wait_for(lambda: hook.requests)[0].body)["text"]


@pytest.mark.processes
def test_traces_are_exported_only_when_asked_for(project, web):
    project.declare("""
        @source("s/a")
        def a(ctx):
            with ctx.telemetry.span("outer", page=1), ctx.telemetry.span("inner"):
                ctx.telemetry.gauge("lag", 2.5)
            return [{"n": 1}]

        model("m/b", sql="select nope")
    """)
    collector = web()
    project.variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_TRACES_EXPORTER": "none"}
    project.run("s/a")
    assert collector.requests == []
    del project.variables["OTEL_TRACES_EXPORTER"]
    project.run(code=1)
    batches = [
        found
        for request in collector.requests
        for found in ExportTraceServiceRequest.FromString(request.body).resource_spans
    ]
    spans = {span.name: span for batch in batches for scope in batch.scope_spans for span in scope.spans}
    names = {span.span_id: name for name, span in spans.items()}
    parents = {name: names.get(span.parent_span_id) for name, span in spans.items()}
    assert parents == {"run": None, "s/a": "run", "m/b": "run", "outer": "s/a", "inner": "outer"}
    assert [(event.name, event.attributes[0].value.double_value) for event in spans["inner"].events] == [("lag", 2.5)]
    assert {name for name, span in spans.items() if span.status.code == span.status.STATUS_CODE_ERROR} == {"run", "m/b"}
