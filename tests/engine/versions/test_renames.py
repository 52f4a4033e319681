"""`renamed_from`, and `puppi drop`."""

import pytest

from support.erasures import holders
from support.previews import orders, preview, promote, stored_things
from support.projects import mentions

SHOP = """
    @source("shop/orders", mode="append", cursor="id", primary_key="id")
    def orders(ctx):
        return [row for row in fed() if row["id"] > (ctx.cursor_from or 0)]

    model("core/total", sql='select sum(amount) as total from {{ input("shop/orders") }}')
    snapshot("core/past", from_="shop/orders")
    destination("out/log", from_="shop/orders", connection="out", write="append", path="log.csv")
"""


@pytest.fixture
def shop(stored):
    stored.connect("out", "filesystem", {"root": "out"})
    stored.declare(SHOP)
    stored.load(orders(1))
    stored.load(orders(2))
    return stored


files = pytest.mark.parametrize("stored", ["files"], indirect=True)
postgres = pytest.mark.parametrize("stored", ["postgres"], indirect=True)


def declare(project, key, old=None, more=""):
    code = SHOP.replace("shop/orders", key).replace('mode="append"', f'renamed_from={old!r}, mode="append"')
    project.declare(code + more)


def ids(project, key, *arguments):
    return [row["id"] for row in project.rows(key, *arguments)]


def logged(project):
    return sorted(int(line.split(",")[0]) for line in (project.root / "out/log.csv").read_text().splitlines()[1:])


def test_the_history_the_watermark_and_the_receipts_follow(shop, request):
    before, history = shop.assets()["shop/orders"], [each["id"] for each in shop.json("history", "shop/orders")]
    past = shop.rows("core/past")
    declare(shop, "app/sales", "shop/orders")
    shop.edit('destination("out/log"', 'destination("out/sales", renamed_from="out/log"')
    assert shop.assets()["app/sales"] | {"key": "", "location": ""} == before | {"key": "", "location": ""}
    assert "takes over the history of shop/orders" in shop.json("plan")[0]["note"]
    assert shop.json("assets", "--retired") == [] and shop.json("gc")["versions"] == 0
    assert "First: `puppi run" in shop.fails("erase", "app/sales", "--where", "id = 1", "--yes")

    # Row 0 is before the watermark.
    shop.load(orders(0, 3))
    assert (ids(shop, "app/sales"), logged(shop), shop.tuples("core/total")) == ([1, 2, 3], [1, 2, 3], [(60,)])
    assert shop.rows("core/past")[:2] == past
    assert [each["id"] for each in shop.json("history", "app/sales")][1:] == history
    assert "no stable name" in shop.fails("query", "select * from shop.orders")
    if shop.kind == "postgres":
        db = request.getfixturevalue("db")
        assert db.sql("select count(*), to_regclass('dev_shop.orders') from dev_app.sales") == [(3, None)]

    shop.edit("renamed_from='shop/orders', ", "")
    assert set(shop.run().values()) == {"unchanged", "skipped"}
    shop.json("rollback", "app/sales", "--to", history[-1])
    shop.json("gc")
    assert (ids(shop, "app/sales"), ids(shop, "core/past"), shop.tuples("core/total")) == ([1], [1], [(10,)])


@files
def test_chains_going_back_and_taking_the_old_key(shop):
    for key, old in [("shop/b", "shop/orders"), ("shop/c", "shop/b"), ("shop/b", "shop/c")]:
        declare(shop, key, old)
        assert shop.load([])[key] == "unchanged"
    declare(shop, "shop/orders")
    assert mentions(shop.fails("run"), "was renamed to shop/b", "renamed_from='shop/b'")
    declare(
        shop,
        "shop/b",
        more="""
    source("shop/orders", mode="append", cursor="id", run=lambda ctx: [{"id": 9}])""",
    )
    shop.load(orders(3))
    shop.json("gc")
    assert (ids(shop, "shop/orders"), ids(shop, "shop/b"), logged(shop)) == ([9], [1, 2, 3], [1, 2, 3])


@files
def test_mistakes(shop):
    declare(shop, "app/sales", "shop/ordrs")
    assert "Did you mean 'shop/orders'" in shop.fails("run")
    declare(shop, "app/sales", "core/total")
    assert "still declared" in shop.fails("build")
    declare(
        shop,
        "app/sales",
        "shop/orders",
        """
    model("m/twin", sql="select 1 as n", renamed_from="shop/orders")""",
    )
    assert "Only one can have its history" in shop.fails("build")
    declare(shop, "app/sales")
    shop.run("app/sales")
    declare(shop, "app/sales", "shop/orders")
    assert "did not follow" in shop.puppi("run", "app/sales").err
    assert (ids(shop, "app/sales"), ids(shop, "shop/orders")) == ([2], [1, 2])


@postgres
def test_the_old_name_stays_while_a_view_needs_it(shop, db):
    db.sql("create view mine as select * from dev_shop.orders")
    declare(shop, "app/sales", "shop/orders")
    assert mentions(shop.puppi("run").err, "old stable name of app/sales", "mine")
    db.sql("create or replace view mine as select * from dev_app.sales")
    assert "old stable name" not in shop.puppi("run").err
    assert db.sql("select count(*), to_regclass('dev_shop.orders') from mine") == [(2, None)]


def test_partitions_follow(stored):
    code = """model("m/%s", partitioning={"by": "key", "column": "n"}, sql="select 1 as n union select 2"%s)"""
    stored.declare(code % ("a", ""))
    stored.run()
    stored.declare(code % ("b", ', renamed_from="m/a"'))
    assert stored.run() == {("m/b", "1"): "skipped", ("m/b", "2"): "skipped"}
    assert stored.json("query", "select count(*) as n from m.b") == [{"n": 2}]


def test_a_preview_renames_only_at_its_promotion(shop, request):
    declare(shop, "app/sales", "shop/orders")
    shop.feed(orders(3))
    assert preview(shop)[1] == {}
    assert ids(shop, "app/sales", "--env", "fix") == ids(shop, "shop/orders") == [1, 2]
    preview(shop, "app/sales")
    assert promote(shop) == (["app/sales", "core/past", "core/total"], {})
    shop.json("env", "drop", "fix", "--yes")
    assert len(shop.json("history", "app/sales")) == 3 and shop.json("assets", "--retired") == []
    if shop.kind == "postgres":
        db = request.getfixturevalue("db")
        assert db.sql("select count(*), to_regclass('dev_shop.orders') from dev_app.sales") == [(3, None)]
    shop.load(orders(4))
    assert ids(shop, "app/sales") == ids(shop, "core/past") == logged(shop) == [1, 2, 3, 4]


@files
def test_an_erasure_reaches_a_preview_from_before_the_rename(shop):
    shop.edit("sum(amount) as total", "max(who) as last")
    shop.edit("destination(", "dict(key=")
    preview(shop)
    declare(shop, "app/sales", "shop/orders")
    shop.edit("destination(", "dict(key=")
    shop.load([])
    (shop.root / "out").rename(shop.root.parent / "out")
    shop.json("erase", "app/sales", "--where", "who = 'person-2'", "--yes")
    assert holders(shop.root, "person-2") == []


def test_a_drop_removes_all_of_an_asset(shop, request):
    db = request.getfixturevalue("db") if shop.kind == "postgres" else None
    before = stored_things(shop, db)
    extra = """
    model("core/extra", mode="incremental", cursor="shop/orders", primary_key="id",
          sql='select id from {{ delta("shop/orders") }}')
    model("core/view", mode="view", sql='select * from {{ input("core/extra") }}')"""
    shop.declare(SHOP + extra)
    shop.run("core/extra+")
    assert "still declared" in shop.fails("drop", "core/extra", "--yes")
    shop.declare(SHOP)
    assert "No longer declared: core/extra, core/view" in shop.puppi("assets").out
    assert [each["latest"]["row_count"] for each in shop.json("assets", "--retired")] == [2, 2]
    assert "Did you mean 'core/extra'" in shop.fails("drop", "core/extr", "--yes")
    assert "`puppi drop core/view`" in shop.fails("drop", "core/extra", "--yes")
    assert "needs --yes" in shop.fails("drop", "core/view")
    assert shop.json("drop", "core/view", "--dry-run")["versions"] == 1
    for key in ("core/view", "core/extra"):
        shop.json("drop", key, "--yes")
    assert shop.json("assets", "--retired") == [] and "no asset" in shop.fails("show", "core/extra")
    assert {each for each in stored_things(shop, db) if ".marks" not in str(each)} <= before
    shop.declare(SHOP + extra)
    assert "does not know" not in str(shop.puppi("run")) and ids(shop, "core/view") == [1, 2]


@postgres
def test_a_drop_changes_nothing_while_a_view_needs_the_name(shop, db):
    db.sql("create view mine as select * from dev_core.total")
    shop.edit('model("core/total"', 'dict(key="core/total"')
    assert "mine" in shop.fails("drop", "core/total", "--yes")
    assert shop.tuples("core/total") == db.sql("select * from mine") == [(30,)]


@files
def test_a_drop_waits_only_for_a_preview_that_declares_the_asset(shop):
    preview(shop)
    shop.edit('model("core/total"', 'dict(key="core/total"')
    assert "The preview fix still uses" in shop.fails("drop", "core/total", "--yes")
    preview(shop)
    promote(shop)
    shop.json("drop", "core/total", "--yes")
    assert "no asset" in shop.fails("show", "core/total", "--env", "fix")


def test_on_a_server(project, serve):
    project.declare('model("m/a", sql="select 1 as n")', 'model("m/b", sql="select 2 as n")')
    serve().host(project)
    project.run()
    project.declare('model("m/c", sql="select 1 as n", renamed_from="m/a")')
    assert "Renamed: m/a to m/c" in project.puppi("deploy", "--no-activate").out
    report = project.json("deploy")
    assert [report[kind] for kind in ("stale", "added", "removed")] == [[], [], ["m/b"]]
    assert project.run() == {"m/c": "skipped"}
    assert [each["key"] for each in project.json("assets", "--retired")] == ["m/b"]
    project.json("drop", "m/b", "--yes")
    assert project.json("assets", "--retired") == []
