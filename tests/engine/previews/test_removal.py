"""Erasing through to previews, and dropping environments."""

import shutil

from support.erasures import holders
from support.previews import orders, preview, promote, stored_things
from support.projects import Pipeline, mentions

TRIPLE = "amount * 2", "amount * 3"


def erase(project, who):
    return project.json("erase", "shop/orders", "--where", f"who = '{who}'", "--yes")


def test_an_erasure_reaches_a_preview(shop, request):
    db = request.getfixturevalue("db") if shop.kind == "postgres" else None
    shop.edit(*TRIPLE)
    preview(shop)
    shop.edit("amount * 3", "amount * -3")
    preview(shop, name="bad", code=1)
    shop.edit("amount * -3", "amount * 2")
    assert erase(shop, "person-2")["status"] == "finished"
    assert holders(shop.root, "person-2", db) == []
    shop.edit(*TRIPLE)
    assert shop.tuples("core/order", "--env", "fix") == [(1, "person-1", 30), (3, "person-3", 90)]
    assert promote(shop)[0] == ["core/order", "core/total"]
    assert shop.tuples("core/total") == [(120,)]


def test_and_rows_that_only_a_preview_has(files):
    files.feed(orders(4))
    preview(files, "shop/orders")
    assert erase(files, "person-4")["status"] == "finished"
    assert holders(files.root, "person-4") == []
    assert len(files.rows("shop/orders", "--env", "fix")) == 3


def test_dropping_an_ordinary_environment(shop, request):
    db = request.getfixturevalue("db") if shop.kind == "postgres" else None
    shop.edit('path="total.csv"', 'path="{environment}.csv"')
    before = stored_things(shop, db)
    shop.run("--local", "--env", "dev_core2", "--exclude", "out/*")
    shop.json("preview", "fix", "--base", "dev_core2", "--local", "core/order", "--force")
    said = shop.fails("env", "drop", "dev_core2", "--local")
    assert mentions(said, "core/order", "previews go too: fix", "--yes")
    report = shop.json("env", "drop", "dev_core2", "--local", "--yes")
    assert {each["asset"]: each["row_count"] for each in report["assets"]}["shop/orders"] == 3
    assert ([each["name"] for each in shop.json("env", "list")], stored_things(shop, db)) == (["dev"], before)
    assert shop.tuples("core/total") == [(120,)]
    assert set(shop.run("--local", "--env", "dev_core2").values()) == {"materialized"}


def test_a_copy_of_the_project_drops_nothing_of_the_original(project, connect, db, tmp_path):
    connect("warehouse", "postgres")
    project.declare('model("m/a", sql="select 1 as n")')
    project.run()
    copy = Pipeline(tmp_path / "copy")
    shutil.copytree(project.root, copy.root, dirs_exist_ok=True)
    assert "is a copy" in copy.fails("env", "drop", "dev", "--yes")
    assert db.sql("select n from dev_m.a") == [(1,)]
