"""`puppi lineage KEY --column C`, on whole projects."""

import base64
import json

import httpx
import pytest

from support.engines import TOKEN
from support.projects import mentions

SHOP = """
    source("s/order", run=lambda ctx: [{"id": 1, "Amount": 5, "day": "a"}], primary_key="id",
           column_descriptions={"amount": "In cents"})
    source("s/rate", run=lambda ctx: [{"id": 1, "rate": 2}], schema=cols(id="integer", rate="integer"))
    model("m/view", mode="view", sql='select * from {{ input("s/order") }}')
    model("m/net", sql='''
        with o as (select id, "Amount" as gross from {{ input("m/view") }} where day <> 'secret')
        select id, gross * r.rate as net from o left join {{ input("s/rate") }} r using (id)''')
    destination("bi/net", from_="m/net", connection="warehouse", write="replace")
    model("m/python", run=lambda ctx: ctx.query(f"select net from {ctx.input('m/net')}"))
    model("m/last", sql='select net as kept from {{ input("m/python") }}')
"""


def follow(project, key, column):
    found = project.json("lineage", key, "--column", column)
    assert list(found["reasons"]) == found["unknown"]
    up, down = ([f"{each['asset']}.{each['column']}" for each in found[side]] for side in ("upstream", "downstream"))
    return up, down, found["unknown"]


def test_a_column_is_followed_both_ways_before_and_after_a_run(stored):
    stored.declare(SHOP)
    for _ in range(2):
        sources = ["m/view.Amount", "s/rate.rate", "s/order.Amount"]
        assert follow(stored, "m/net", "NET") == (sources, ["bi/net.net"], ["m/python"])
        assert follow(stored, "s/order", "Amount") == ([], ["m/view.Amount", "m/net.net", "bi/net.net"], ["m/python"])
        assert follow(stored, "m/last", "kept") == (["m/python.net"], [], ["m/python"])
        assert follow(stored, "s/rate", "id") == ([], [], [])
        assert "m/net has no column 'nett'. Did you mean 'net'?" in stored.fails("lineage", "m/net", "--column", "nett")
        stored.run()
    assert follow(stored, "s/order", "day") == ([], ["m/view.day"], [])


def test_as_text_and_as_mermaid(project):
    project.declare(SHOP)
    assert "s/order: its columns are not known" in project.puppi("lineage", "s/order", "--column", "typo").out
    project.run()
    assert project.puppi("lineage", "s/order", "--column", "amount").out.splitlines() == [
        "s/order Amount: In cents",
        "",
        "Upstream: none known",
        "",
        "Downstream",
        "└─ m/view Amount",
        "   └─ m/net net",
        "      └─ bi/net net",
        "",
        "Unknown, so there may be more",
        "  m/python: it is written in Python",
    ]
    assert project.puppi("lineage", "m/last", "--column", "kept", "--format", "mermaid").out.splitlines() == [
        "flowchart LR",
        '    n0["m/python: net"]',
        '    n1["m/last: kept"]',
        "    n0 --> n1",
        '    u0{{"m/python: unknown"}}',
    ]
    assert "needs the KEY" in project.fails("lineage", "--column", "id", code=2)
    assert "Did you mean 'm/net'" in project.fails("lineage", "m/nett", "--column", "id")


def test_each_mode(stored):
    stored.declare("""
        source("s/a", mode="append", cursor="t", primary_key="id", run=lambda ctx: [{"id": 1, "t": 1, "v": 2}])
        source("s/other", run=lambda ctx: [{"id": 1}])
        model("m/delta", mode="incremental", cursor="s/a", primary_key="id",
              sql='select id, v as w from {{ delta("s/a") }}')
        snapshot("m/snapshot", from_="s/a")
        model("m/by", partitioning={"by": "key", "column": "id"}, sql='select * from {{ input("s/a") }}')
        model("m/count", sql='select count(*), 1 + max(v) from {{ input("m/by") }}', deps=["s/other"])
        model("m/made", mode="view", sql=lambda ctx: f"select v as u from {ctx.input('s/a')}")

        def running(ctx):
            before = f"(select max(step) from {ctx.this})" if ctx.this else "0"
            return f"select max(t) as step, sum(v) + {before} as total from {ctx.input('s/a')}"

        model("m/history", mode="history", sql=running)
    """)
    assert follow(stored, "s/a", "v")[2] == ["m/history", "m/made", "m/count"]
    stored.run()
    stored.run("m/history", "--force")
    count, most = (column["name"] for column in stored.assets()["m/count"]["latest"]["columns"])
    _, down, unknown = follow(stored, "s/a", "v")
    wanted = {"m/delta.w", "m/snapshot.v", "m/by.v", f"m/count.{most}", "m/made.u", "m/history.total"}
    assert (set(down), unknown) == (wanted, [])
    assert follow(stored, "m/history", "total") == (["m/history.step", "s/a.v", "s/a.t"], [], [])
    assert follow(stored, "m/snapshot", "valid_from") == follow(stored, "m/count", count) == ([], [], [])
    assert follow(stored, "s/other", "id") == ([], [], [])


def test_it_follows_the_code_as_it_is_now(project):
    project.declare("""
        source("s/a", run=lambda ctx: [{"x": 1, "y": 2}])
        model("m/b", sql='select x as old from {{ input("s/a") }}')
        model("m/c", sql='select * from {{ input("m/b") }}')
        model("m/made", sql=lambda ctx: f"select x as v from {ctx.input('s/a')}")
    """)
    project.run()
    project.edit("x as old", "y as new")
    project.edit("x as v", "y - 1 as v")
    assert follow(project, "m/c", "new") == (["m/b.new", "s/a.y"], [], [])
    assert follow(project, "m/b", "old") == ([], [], ["m/b", "m/c"])
    assert follow(project, "m/made", "v") == (["s/a.x"], [], ["m/made"])
    assert follow(project, "s/a", "y")[2] == ["m/made", "m/c"]
    project.run()
    assert follow(project, "s/a", "y") == ([], ["m/b.new", "m/made.v", "m/c.new"], [])


def test_it_says_where_the_trail_is_lost(project):
    project.declare("""
        source("s/a", run=lambda ctx: [{"x": 1, "k": "a"}])
        source("s/checked", run=lambda ctx: [{"x": 1}])
        model("m/pivot", sql='''pivot {{ input("s/a") }} on k in ('a') using sum(x)''',
              checks=[check("references", columns=["a"], to="s/checked", to_columns=["x"])])
        source("s/own", run=lambda ctx: [{"x": 1}],
               checks=[check("sql", sql='select x from {{ input("s/checked") }} where x < 0')])
        source("s/child", run=lambda ctx: ctx.query(f"select x from {ctx.input('s/a')}"))
    """)
    project.run()
    assert follow(project, "s/a", "x") == ([], [], ["s/child", "m/pivot"])
    assert follow(project, "m/pivot", "a") == ([], [], ["m/pivot"])
    assert follow(project, "s/checked", "x") == follow(project, "s/own", "x") == ([], [], [])


def test_on_a_server(project, serve):
    project.declare(SHOP)
    local = project.json("lineage", "m/net", "--column", "net")
    (server := serve()).host(project)
    assert project.json("lineage", "m/net", "--column", "net") == local
    assert "Did you mean 'net'?" in project.fails("lineage", "m/net", "--column", "nett")
    url, public = f"{server.url}/api/v1/environments/dev", project.json("token", "create", "t", "--scope", "public")

    def status(token, **query):
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.get(f"{url}/lineage/m/net", params=query, headers=headers).status_code

    assert [status(TOKEN, column="x"), status(TOKEN), status(public["token"], column="net")] == [404, 400, 403]

    # As 0.1.0 deployed it.
    project.json("build")
    out = next(project.root.rglob("manifest.json")).parent
    manifest = json.loads((out / "manifest.json").read_text())
    for asset in manifest["assets"]:
        del asset["query"], asset["column_descriptions"], asset["tags"]
    body = {"manifest": json.dumps(manifest), "bundle": base64.b64encode((out / "bundle.zip").read_bytes()).decode()}
    httpx.post(f"{url}/deployments", json=body, headers={"Authorization": f"Bearer {TOKEN}"}).raise_for_status()
    assert follow(project, "bi/net", "net") == (["m/net.net"], [], ["m/net", "bi/net"])


@pytest.mark.processes
def test_a_run_imports_no_sqlglot(project):
    project.declare(SHOP)
    fake = project.write("../fake/sqlglot.py", "open(__file__ + '.used', 'w').close()")
    project.variables["PYTHONPATH"] = str(fake.parent)
    assert set(project.run().values()) == {"materialized"}
    assert mentions(project.puppi("lineage").out, "m/net") and not list(fake.parent.glob("*.used"))
    project.start("lineage", "m/net", "--column", "net").wait()
    assert list(fake.parent.glob("*.used"))
