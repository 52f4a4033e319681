"""Previews, column lineage, deletes and replication lag in the console."""

import re

import pytest
from playwright.sync_api import expect

from support import servers
from support.projects import mentions

pytestmark = pytest.mark.long
SHOP = """
    @source("shop/orders", mode="append", primary_key="id")
    def orders(ctx):
        for row in fed():
            ctx.emit(row) if "cents" in row else ctx.delete(row)

    model("core/order", primary_key="id", sql='select id, cents * 1 as amount from {{ input("shop/orders") }}')
    model("core/total", sql='select sum(amount) as total from {{ input("core/order") }}')
"""


def test_a_preview_is_read_and_promoted(project, console):
    console.open(SHOP)
    project.load([{"id": 1, "cents": 10}, {"id": 2, "cents": 20}, {"id": 3, "cents": 0}])
    project.load([{"id": 3}])
    console.go(f"/versions/{console.versions('shop/orders')[-1]}/shop/orders")
    console["#deleted a"].click()
    expect(console[".rows td"]).to_have_text(["3", "0"])

    console.go("/assets/core/order")
    console["#column-amount a"].first.click()
    expect(console[".node .name"]).to_have_text(["cents", "amount", "total"])
    expect(console[".edge"]).to_have_count(2)

    def preview(old, new):
        console.edit(old, new) if console.user == "puppi dev" else project.edit(old, new)
        project.json("preview", "fix", "--base", "dev")

    preview("cents * 1", "cents * 2")
    console.go("/settings")
    console["#previews a"].click()
    expect(console["main"]).to_contain_text("The rows of 2 assets differ")
    assert console[".difference"].first.locator(".differs div").all_inner_texts() == ["10", "20", "20", "40"]

    project.json("preview", "fix", "core/total", "--force")
    console.press("Promote…")
    expect(console[".error"]).to_contain_text("nothing was promoted")
    assert project.rows("core/total") == [{"total": 30}]
    console.press("Promote…")
    expect(console["#heading"]).to_contain_text(f"Promotion of a preview · asked by {console.user}")
    assert re.search(r"core/total went from version \d+ to \d+", console.text("#moves"))
    assert project.rows("core/total") == [{"total": 60}]


def test_a_replicated_table_shows_its_lag(project, console):
    with servers.postgres("fsync=off", *servers.LOGICAL) as app:
        app.sql("create table orders (id int primary key, note text); insert into orders values (1)")
        project.connect("app", "postgres", app.config, app.secrets)
        console.open('from puppi_adapter_postgres import replicate\nreplicate("app", ["orders"], connection="app")')
        project.run()
        app.sql("insert into orders select n, repeat('x', 100) from generate_series(2, 30000) n")
        console.go("/assets/app/orders")
        expect(console["#outside"]).to_contain_text(re.compile(r"Lag\s*[\d.]+ MB of WAL, where max_wal is 5"))
        console.press("Environment")
        expect(console["#outside"]).to_contain_text("app/orders")
        assert mentions(console.text("#outside"), app.sql("select slot_name from pg_replication_slots")[0][0], "holds")
