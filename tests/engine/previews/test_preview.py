"""What a preview builds and reports, and that its base does not feel it."""

import time

import pytest

from support.previews import SHOP, counts, orders, preview, promote, stored_things
from support.projects import mentions

TRIPLE = "amount * 2", "amount * 3"


def test_it_builds_only_the_change_and_leaves_the_base_alone(shop, request):
    db = request.getfixturevalue("db") if shop.kind == "postgres" else None
    before, runs, history = stored_things(shop, db), shop.json("runs"), shop.json("history", "core/order")
    shop.feed(orders(1, 2, 3, 4))
    shop.edit("select id, who, amount * 2 as amount", "select id, who, amount * (1 + id) as amount, 1 as one")
    report = shop.json("preview", "fix", "--base", "dev")
    assert {a["asset"]: a["status"] for a in report["run"]["attempts"]} == dict.fromkeys(
        ("core/order", "core/total"), "materialized"
    )
    order, total = report["diffs"]
    assert counts({"o": order, "t": total}) == {"o": (0, 0, 2), "t": (1, 1, 0)}
    assert (order["columns"]["added"], order["by_column"], total["by_column"]) == (
        ["one"],
        {"amount": 2},
        {"total": None},
    )
    assert order["samples"]["changed"][0] == {
        "from": {"id": 2, "who": "person-2", "amount": 40},
        "to": {"id": 2, "who": "person-2", "amount": 60},
    }
    assert [(each["asset"], each["why"]) for each in report["destinations"]] == [("out/total", "rows")]
    assert (shop.root / "reads").read_text() == "."
    assert (shop.json("runs"), shop.json("history", "core/order")) == (runs, history)
    added = stored_things(shop, db) - before
    assert before <= stored_things(shop, db)
    assert all((each if db else each[0]).startswith("fix_" if db else "warehouse/fix/") for each in added)
    assert not any("shop_orders" in str(each) for each in added)

    # It is read like any environment, with no --local.
    assert shop.tuples("core/total", "--env", "fix") == [(200,)]
    assert shop.tuples("core/total") == [(120,)]
    sql = "select sum(o.amount) - sum(orders.amount) as n from core.order o join shop.orders using (id)"
    assert shop.json("query", sql.replace("core.order", 'core."order"'), "--env", "fix") == [{"n": 140}]
    assert shop.json("diff", "core/order", "--env", "fix")["changed"] == 2
    assert len(shop.json("history", "core/order", "--env", "fix")) == 2

    assert shop.json("env", "drop", "fix", "--yes")["base"] == "dev"
    assert stored_things(shop, db) == before
    assert not (shop.root / "warehouse/fix").exists()
    assert [each["name"] for each in shop.json("env", "list")] == ["dev"]


def test_again_it_builds_what_changed_since_and_forgets_an_edit_that_is_undone(shop):
    shop.edit(*TRIPLE)
    first = preview(shop)[1]
    statuses, diffs = preview(shop)
    assert (set(statuses.values()), diffs) == ({"skipped"}, first)
    shop.edit("select distinct who", "select distinct upper(who) as who")
    statuses, diffs = preview(shop)
    assert [key for key, status in statuses.items() if status != "skipped"] == ["core/people"]
    assert diffs.keys() == {"core/order", "core/total", "core/people"}
    shop.edit(*reversed(TRIPLE))
    statuses, diffs = preview(shop)
    assert (set(statuses.values()), list(diffs)) == ({"skipped"}, ["core/people"])
    assert shop.json("query", "select total from core.total", "--env", "fix") == [{"total": 120}]


def test_a_source_is_read_only_if_it_is_new_changed_or_selected(shop):
    shop.feed(orders(1, 2, 3, 4), more=[{"n": 1}])
    assert preview(shop) == ({}, {})
    statuses, diffs = preview(shop, "shop/orders")
    assert (statuses["shop/orders"], diffs["shop/orders"]["added"], diffs["core/order"]["added"]) == (
        "materialized",
        1,
        1,
    )
    shop.declare(SHOP, 'source("shop/more", run=lambda ctx: fed("more"))')
    shop.feed(orders(1, 2, 3, 4, 5))
    statuses, diffs = preview(shop)
    assert (statuses["shop/orders"], statuses["shop/more"], diffs["shop/more"]["new"]) == (
        "skipped",
        "materialized",
        True,
    )
    assert (shop.root / "reads").read_text() == ".."
    assert len(shop.rows("shop/orders")) == 3


def test_the_rows_of_a_corrected_edit_stay_in_no_source_and_no_snapshot(shop):
    shop.declare(SHOP, 'snapshot("core/history", from_="shop/orders")')
    shop.run()
    shop.feed(orders(1, 2, 3, 4))
    shop.edit("return [row for", "return [row | {'who': 'wrong'} for")
    preview(shop)
    shop.edit("'wrong'", "'right'")
    assert counts(preview(shop)[1])["core/history"] == (1, 0, 0)
    assert "core/history" in promote(shop)[0]
    for key in ("shop/orders", "core/history"):
        assert [row["who"] for row in shop.rows(key) if row["id"] == 4] == ["right"]


def test_the_base_keeps_what_it_reads_until_a_refresh(shop):
    shop.edit('model("core/order", ', 'model("core/order", retention={"versions": 1}, ')
    shop.run()
    shop.edit("sum(amount)", "sum(amount) + 1")
    shop.edit("select distinct who", "select distinct 1 as one")
    preview(shop, "core/total")
    shop.edit("sum(amount) + 1", "sum(amount)")
    for ids in ((4,), (5,)):
        shop.load(orders(*ids), "+core/total")
    shop.json("gc")
    shop.edit("sum(amount)", "sum(amount) + 2")
    report = shop.json("preview", "fix", "core/total")
    assert shop.tuples("core/total", "--env", "fix") == [(122,)]
    assert report["behind"] == ["core/order", "core/total", "shop/orders"]
    assert shop.json("preview", "fix", "--refresh")["behind"] == []
    assert shop.tuples("core/total", "--env", "fix") == [(302,)]
    shop.json("gc")
    assert len(shop.json("history", "core/order")) == 1


def test_a_refresh_keeps_what_nothing_has_moved_under(files):
    files.declare(SHOP, 'source("shop/more", run=lambda ctx: fed("more"))')
    files.feed(more=[{"n": 1}])
    files.run()
    files.edit(*TRIPLE)
    preview(files)
    files.feed(more=[{"n": 2}])
    files.run("shop/more")
    statuses, diffs = preview(files, "--refresh")
    assert (set(statuses.values()), list(diffs)) == ({"skipped"}, ["core/order", "core/total"])
    assert files.tuples("shop/more", "--env", "fix") == [(2,)]


def test_it_delivers_nothing_alerts_no_one_and_runs_a_destinations_checks(files, web):
    alerts = web(lambda request: {})
    files.connect("hook", "http", {"base_url": alerts.url})
    files.edit("connections=", 'notify=[{"connection": "hook", "on": ["failed"]}], connections=', "puppi.config.py")
    delivered = (files.root / "out/total.csv").read_text()
    files.edit('path="total.csv"', 'path="total.csv", checks=[check("expression", sql="total < 150")]')
    assert preview(files)[0] == {"out/total": "skipped"}
    files.edit(*TRIPLE)
    assert preview(files, code=1)[0]["out/total"] == "failed"
    assert "out/total failed in fix" in files.fails("env", "promote", "fix")
    files.puppi("run", "--env", "fix", "out/total", "--force")
    files.puppi("rollback", "core/total", "--env", "fix")
    assert ((files.root / "out/total.csv").read_text(), alerts.requests) == (delivered, [])
    assert [path.name for path in (files.root / "out").rglob("*.csv")] == ["total.csv"]


def test_connections_are_read_only(stored, connect, db):
    connect("app", "postgres")
    db.sql("create table notes (n integer)")
    stored.declare('model("m/a", sql="select 1 as n")')
    stored.run()
    writes = ["ctx.connection('app').execute('insert into notes values (1)')"]
    statements = ("insert into notes values (1)", "drop table notes", "create table more (n integer)")
    writes += [f"ctx.query({each!r}).rows" for each in statements if stored.kind == "postgres"]
    for write in writes:
        stored.declare(f"@model('m/a')\ndef a(ctx):\n    {write}\n    return [{{'n': 2}}]")
        assert "preview" in stored.fails("preview", "fix").partition("m/a failed")[2]
    assert db.sql("select count(*), to_regclass('more') from notes") == [(0, None)]
    stored.declare("""
        @model("m/a")
        def a(ctx):
            ctx.query("create temp table t as select 2 as n; create temp table u (n int); drop table u").rows
            return ctx.query("select * from t")
    """)
    assert counts(preview(stored)[1]) == {"m/a": (1, 1, 0)}


def test_a_quarantine_fails_it_and_a_rollback_in_it_leaves_the_base(files):
    files.edit("amount * 2", "amount * -2")
    statuses, diffs = preview(files, code=1)
    assert (statuses, diffs) == ({"core/order": "quarantined", "core/total": "blocked"}, {})
    files.edit("amount * -2", "amount * 3")
    preview(files)
    before = files.json("history", "core/order")
    files.json("rollback", "core/order", "--env", "fix")
    assert files.tuples("core/total", "--env", "fix") == [(120,)]
    assert files.json("history", "core/order") == before


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["preview", "dev", "--base", "dev"], ["ordinary environment"]),
        (["preview", "Bad-Name"], ["cannot name an environment"]),
        (["preview", "again", "--base", "fix"], ["a preview itself", "'dev'"]),
        (["preview", "fix", "--expires", "soon"], ["--expires", "duration"]),
        (["env", "promote", "dev"], ["ordinary environment"]),
        (["env", "promote", "fixx", "--local"], ["no environment 'fixx'", "'fix'"]),
        (["preview", "other", "--base", "deb", "--local"], ["no environment 'deb'", "'dev'"]),
        (["env", "drop", "fix"], ["--yes"]),
        (["env", "bind", "out", "--env", "fix"], ["bindings of 'dev'"]),
        (["erase", "shop/orders", "--where", "id = 1", "--yes", "--env", "fix"], ["Erase the rows in 'dev'"]),
    ],
)
def test_refusals(files, arguments, words):
    preview(files)
    assert mentions(files.fails(*arguments), *words)
    assert files.tuples("core/total", "--env", "fix") == [(120,)]


def test_a_preview_keeps_its_base(files):
    preview(files)
    files.run("shop/orders", "--env", "other", "--local")
    assert "a preview of 'dev'" in files.fails("preview", "fix", "--base", "other", "--local")


def test_an_idle_preview_expires(files):
    files.edit(*TRIPLE)
    preview(files, name="kept")
    preview(files, "--expires", "1s")
    time.sleep(1.1)
    assert files.json("gc", "--dry-run")["expired_previews"] == ["fix"]
    files.run("shop/orders")
    assert [each["name"] for each in files.json("env", "list")] == ["dev", "kept"]
    assert sorted(path.name for path in (files.root / "warehouse").iterdir()) == ["dev", "kept"]


def test_it_remembers_its_bindings_file(files):
    files.write("prod.json", (files.root / "bindings.local.json").read_text().replace('"root": "', '"root": "prod/'))
    files.edit('"bindings":', '"environment": "prod", "bindings":', "prod.json")
    files.run("--bindings", "prod.json")
    files.edit(*TRIPLE)
    files.json("preview", "fix", "--base", "prod", "--bindings", "prod.json")
    assert preview_total(files, "fix") == 180
    promote(files)
    assert files.tuples("core/total", "--bindings", "prod.json") == [(180,)]
    assert not (files.root / "warehouse/fix").exists()


def preview_total(project, name):
    return project.rows("core/total", "--env", name)[0]["total"]
