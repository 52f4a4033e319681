import json

import pytest


@pytest.mark.processes
def test_logs_and_the_trace_land_on_the_attempt(project):
    project.declare("""
        import logging
        print("while loading")

        @source("s/a")
        def a(ctx):
            with ctx.telemetry.span("fetch", page=1):
                ctx.log("by ctx", level="debug")
                print("by print [red]\\x1b[2J")
                logging.warning("by logging")
            ctx.telemetry.gauge("lag", 2.5)
            return [{"n": 1}]
    """)
    result = project.puppi("run", "--json")
    assert json.loads(result.out)["status"] == "succeeded"
    assert "\x1b" not in result.err
    lines = project.json("logs")
    assert [(line["level"], line["message"][:10]) for line in lines[:3]] == [
        ("debug", "by ctx"),
        ("info", "by print ["),
        ("warn", "by logging"),
    ]
    assert [(line["message"], line["trace"]["type"]) for line in lines[3:]] == [("fetch", "span"), ("lag", "gauge")]
