"""What a promotion adopts, leaves and refuses."""

import shutil

import pytest

from support.previews import SHOP, counts, orders, preview, promote
from support.projects import mentions

TRIPLE = "amount * 2", "amount * 3"


def test_the_base_adopts_the_versions_as_its_own(shop, request):
    shop.edit(*TRIPLE)
    preview(shop)
    assert promote(shop, "--dry-run") == (["core/order", "core/total"], {})
    assert shop.tuples("core/total") == [(120,)]
    assert promote(shop) == (["core/order", "core/total"], {})
    assert promote(shop) == ([], {})
    shop.json("env", "drop", "fix", "--yes")
    shop.json("gc")
    assert shop.stale() == {"out/total": ["input_newer"]}
    assert shop.json("query", "select total from core.total") == [{"total": 180}]
    if shop.kind == "postgres":
        assert request.getfixturevalue("db").sql("select total from dev_core.total") == [(180,)]
    assert shop.json("runs")[0]["kind"] == "promote"
    built = {key: status for key, status in shop.run().items() if status == "materialized"}
    assert (list(built), (shop.root / "out/total.csv").read_text().split()[1]) == (["out/total"], "180")
    shop.json("rollback", "core/order")
    assert shop.tuples("core/total") == [(120,)]


def test_newer_data_is_never_replaced(shop):
    shop.declare(SHOP, 'model("core/apart", sql="select 1 as n")')
    shop.edit(*TRIPLE)
    preview(shop)
    shop.load(orders(4), "shop/orders")
    adopted, left = promote(shop)
    assert adopted == ["core/apart"]
    assert left == {
        "core/order": "its input shop/orders has moved in the base",
        "core/total": "its input core/order is left too",
    }
    assert shop.tuples("core/total") == [(120,)]
    assert shop.run()["core/apart"] == "skipped"
    assert shop.tuples("core/total") == [(300,)]


def test_deltas_go_on_in_the_bases_stream(shop):
    shop.declare(
        SHOP,
        """
        @model("core/each", mode="incremental", cursor="shop/orders", primary_key="id")
        def each(ctx):
            rows = ctx.query(f"select id from {ctx.delta('shop/orders')}").rows
            ctx.log(f"got {len(rows)}")
            return rows

        model("core/seen", mode="view", sql='select count(*) as n from {{ input("core/each") }}')
        source("shop/log", mode="append", cursor="id", run=lambda ctx: fed())
        destination("out/log", from_="shop/log", connection="out", write="append", path="log.csv")
        """,
    )
    shop.run()
    shop.feed(orders(4))
    assert counts(preview(shop, "shop/*")[1])["core/each"] == (1, 0, 0)
    assert "got 1" in str(shop.json("logs", "--env", "fix"))
    assert {"shop/orders", "shop/log", "core/each", "core/seen"} <= set(promote(shop)[0])
    shop.json("env", "drop", "fix", "--yes")
    shop.load(orders(5))
    assert "got 1" in str(shop.json("logs"))
    shop.json("gc")
    assert shop.tuples("core/seen") == [(5,)]
    lines = (shop.root / "out/log.csv").read_text().split()[1:]
    assert sorted(line[0] for line in lines) == list("12345")
    shop.json("rollback", "shop/orders")
    assert shop.tuples("core/seen") == [(4,)]
    shop.json("rollback", "shop/orders")
    assert shop.tuples("core/seen") == [(3,)]


def test_partitions_and_an_unchanged_model(shop):
    shop.declare(
        SHOP,
        """
        by_who = {"by": "key", "column": "who"}
        model("core/split", sql='select * from {{ input("core/order") }}', partitioning=by_who)
        model("core/part", sql='select who, amount from {{ input("core/split") }}', partitioning=by_who)
        model("core/ids", sql='select id from {{ input("core/split") }}')
        model("core/last", sql='select max(id) as id from {{ input("core/ids") }}')
        """,
    )
    shop.run()
    shop.edit("amount * 2", "case when id = 2 then 1 else amount * 2 end")
    statuses, diffs = preview(shop)
    assert (statuses["core/ids"], statuses["core/last"]) == ("unchanged", "skipped")
    assert (counts(diffs)["core/part"], diffs["core/part"]["rows"]) == ((1, 1, 0), {"from": 3, "to": 3})
    assert set(promote(shop)[0]) == {"core/order", "core/total", "core/split", "core/part", "core/ids"}
    shop.json("env", "drop", "fix", "--yes")
    shop.json("gc")
    assert list(shop.stale()) == ["out/total"]
    assert shop.tuples("core/part") == [("person-1", 20), ("person-2", 1), ("person-3", 60)]
    shop.json("rollback", "core/order")
    assert shop.tuples("core/part") == [("person-1", 20), ("person-2", 40), ("person-3", 60)]


def test_a_source_that_the_base_has_read_since_is_left(files):
    files.feed(orders(4))
    preview(files, "shop/orders")
    files.load([])
    assert promote(files)[1]["shop/orders"] == "the base has read it since"


def test_lost_data_is_left(files):
    files.edit(*TRIPLE)
    preview(files)
    shutil.rmtree(next((files.root / "warehouse/fix").glob("*core_total*")))
    assert promote(files) == (["core/order"], {"core/total": "its stored data is missing"})


@pytest.mark.parametrize("fault", ["check", "tree", "deployment"])
def test_refusals_change_nothing(files, fault):
    files.edit("amount * 2", "amount * -2" if fault == "check" else "amount * 3")
    preview(files, code=int(fault == "check"))
    if fault != "check":
        files.edit("distinct who", "distinct id")
    if fault == "deployment":
        files.run("core/people")
        files.edit("distinct id", "distinct who")
    deployments = files.json("deployments")
    words = {"check": "A check of core/order failed", "tree": "The code differs", "deployment": "--refresh"}[fault]
    for flags in ([], ["--dry-run"]):
        assert words in files.fails("env", "promote", "fix", *flags)
    assert (files.tuples("core/total"), files.json("deployments")) == ([(120,)], deployments)
    if fault == "check":
        files.edit("amount * -2", "amount * 2")
    preview(files, "--refresh")
    assert promote(files)[1] == {}


def test_a_view_of_ones_own_refuses_the_whole_promotion(project, connect, db):
    connect("warehouse", "postgres")
    project.connect("out", "filesystem", {"root": "out"})
    project.declare(SHOP)
    project.load(orders(1))
    db.sql("create view mine as select total from dev_core.total")
    project.edit(*TRIPLE)
    project.edit("as total", "as other")
    preview(project)
    assert mentions(project.fails("env", "promote", "fix"), "dev_core", "view mine")
    assert db.sql('select amount from dev_core."order"') == [(20,)]
    assert project.tuples("core/order") == [(1, "person-1", 20)]
    db.sql("drop view mine")
    assert promote(project)[0] == ["core/order", "core/total"]


def test_two_previews_of_one_asset(files):
    files.edit(*TRIPLE)
    preview(files, name="one")
    preview(files, name="two")
    assert promote(files, name="one")[0] == ["core/order", "core/total"]
    assert promote(files, name="two") == ([], dict.fromkeys(("core/order", "core/total"), "it has moved in the base"))
    assert files.tuples("core/total", "--env", "two") == [(180,)]
