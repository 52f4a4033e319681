"""Nothing that a release offered goes, moves or becomes required.

`surface/` holds the lists. After adding to the surface on purpose, run these tests with RECORD_SURFACE=1, which only
ever adds entries.
"""

import json
import os
from pathlib import Path

import pytest

from puppi_cli.main import cli
from support import surface

PIPELINE = """
    @source("s/a", mode="append", cursor="t", primary_key="id", checks=[check("not_null", columns=["v"])],
            schedule={"cron": "0 0 29 2 *"}, schema=cols(id="integer", t="integer", v="integer|null"))
    def a(ctx):
        with ctx.telemetry.span("reading"):
            ctx.telemetry.gauge("rows", 1)
        n = ctx.state["n"] = ctx.state.get("n", 0) + 1
        return [{"id": 1, "t": n, "v": n if n < 3 else None}]

    model("m/by", partitioning={"by": "key", "column": "id"}, sql='select * from {{ input("s/a") }}')
    destination("bi/a", from_="m/by", connection="warehouse", write="replace")
"""
# In this order, so that each has something to say.
COMMANDS = """
    build | connectors | connectors http | deploy | doctor | try s/a | plan | run | run | diff s/a | run | assets
    assets m/by | lineage | history s/a | runs | status | logs | release s/a 7 | rollback s/a --dry-run | rollback s/a
    erase s/a --where id=1 --dry-run | gc | deployments | env list | env show | env pause | env resume
    lineage s/a --column id
    env create other | token create t --scope read | token list | token revoke t | show nothing
"""
READS = """
    /health /tokens /environments /environments/dev {env}/deployments {env}/assets {env}/assets/m/by {env}/lineage
    {env}/history/s/a {env}/diff/m/by {env}/rows/s/a {env}/runs {env}/runs/3 {env}/runs/3/logs
    {env}/runs/3/events {env}/lineage/s/a?column=id
"""


def expect_kept(name, found):
    file = Path(__file__).with_name("surface") / f"{name}.json"
    recorded = json.loads(file.read_text()) if file.exists() else {}
    assert surface.breaks(recorded, found) == []
    if os.environ.get("RECORD_SURFACE"):
        recorded = found | recorded
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(recorded.items()))
        file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    assert sorted(found.keys() - recorded.keys()) == [], "Make these private, or record them with RECORD_SURFACE=1."


def test_python_names():
    expect_kept("python", surface.python_names())


def test_commands():
    expect_kept("commands", surface.commands(cli))


def test_routes_and_json_keys(project, serve):
    project.declare(PIPELINE)
    server = serve().take(project)
    project.json("env", "apply", "bindings.local.json")
    found = {}
    for line in COMMANDS.replace("\n", "|").split("|"):
        if words := line.split():
            result = project.puppi("--json", *words)
            assert result.code == 0 or words[0] in ("run", "status", "show"), str(result)
            found |= surface.json_keys(f"$ puppi {' '.join(words)} ", json.loads(result.out))
    for path in READS.format(env="/environments/dev").split():
        answer = server.api.get(path).raise_for_status().json()
        found |= surface.json_keys(f"GET {path} ", answer)
    for event in server.api.get("/environments/dev/runs/3/events").json()["items"]:
        # Whether an attempt lasts long enough to report its progress is chance.
        found |= surface.json_keys(f"event {event['kind']} ", event) if event["kind"] != "progress" else {}
    found |= surface.json_keys("manifest ", json.loads(next(project.root.rglob("manifest.json")).read_text()))
    expect_kept("json", found)
    expect_kept("routes", surface.routes(server.api.get("/openapi.json").json()))


F, ARGUMENT = {"f": {}}, {"position": 0, "default": 1}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (F, {}, ["f is gone"]),
        (F, F | {"f(a)": {"of": "f", "required": True}}, ["f(a) has become required"]),
        ({"f(a)": {}}, {"f(a)": {"of": "f", "required": True}}, ["f(a) has become required"]),
        ({"f(a)": ARGUMENT}, {"f(a)": ARGUMENT | {"position": 1}}, ["f(a) has the position 1, and had 0"]),
        ({"f(a)": ARGUMENT}, {"f(a)": ARGUMENT | {"default": 2}}, ["f(a) has the default 2, and had 1"]),
        (F, F | {"f(a)": ARGUMENT}, []),
        ({}, F | {"f(a)": {"of": "f", "required": True}}, []),
        ({"f(a)": {"of": "f", "required": True}}, {"f(a)": {"default": 1}}, []),
    ],
)
def test_what_counts_as_a_break(old, new, expected):
    assert surface.breaks(old, new) == expected
