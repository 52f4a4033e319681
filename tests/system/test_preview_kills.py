"""Whenever a preview, a promotion, a rename or a drop dies, the base has all of it or none."""

import itertools
import os
import signal
from pathlib import Path

import pytest

import support
from support.previews import orders, preview, stored_things
from support.seeds import LONG_SEEDS

pytestmark = pytest.mark.long
FAULTS = Path(support.__file__).with_name("faults")
GRAPH = """
    source("shop/%(key)s", mode="append", cursor="id", run=lambda ctx: fed(), renamed_from=%(old)r)
    model("core/order", mode="incremental", cursor="shop/%(key)s",
          sql='select id, %(factor)d as factor from {{ delta("shop/%(key)s") }}')
    model("core/top", sql='select max(factor) as factor from {{ input("core/order") }}')
"""
# Only a search has the time for every boundary of the commands that have many.
STRIDE = 1 if LONG_SEEDS > 2 else 3


def declare(project, factor, key="orders", old=None):
    project.declare(GRAPH % {"factor": factor, "key": key, "old": old})


def survives(project, number, *command):
    """Run a command that is killed just before its durable change `number`, and say whether it had fewer."""
    (counter := project.root / "boundaries").write_bytes(b"")
    path = os.pathsep.join(filter(None, [str(FAULTS), os.environ.get("PYTHONPATH")]))
    result = project.start(*command, PYTHONPATH=path, PUPPI_TEST_FAULT=f"{number}:{counter}").result()
    assert result.code in (0, -signal.SIGKILL), str(result)
    return result.code == 0


def factor(project, *flags):
    """The one factor that both models show."""
    rows = project.json("query", 'select factor from core."order" union all select factor from core.top', *flags)
    assert len(rows) == 3 and rows[0] == rows[1] == rows[2], rows
    return rows[0]["factor"]


@pytest.fixture
def shop(stored, request):
    declare(stored, 0)
    stored.load(orders(1, 2))
    stored.db = request.getfixturevalue("db") if stored.kind == "postgres" else None
    return stored


def test_a_promotion_killed_at_every_boundary(shop):
    outcomes = set()
    for number in itertools.count(1):
        declare(shop, number)
        preview(shop)
        deployment = shop.json("env", "show")["deployment"]
        if survives(shop, number, "env", "promote", "fix"):
            break
        is_promoted = shop.json("env", "show")["deployment"] != deployment
        assert (factor(shop), factor(shop, "--env", "fix")) == (number - 1 + is_promoted, number)
        outcomes.add(is_promoted)
        shop.json("env", "promote", "fix")
        assert shop.run("core/*") == {"core/order": "skipped", "core/top": "skipped"}
        assert not shop.db or shop.db.sql("select factor from dev_core.top") == [(number,)]
    shop.json("env", "drop", "fix", "--yes")
    shop.json("gc")
    assert (factor(shop), outcomes) == (number, {False, True})


def test_a_preview_and_its_drop_killed_at_every_boundary(shop):
    before = stored_things(shop, shop.db)
    declare(shop, 1)
    for number in itertools.count(1, STRIDE):
        is_made = survives(shop, number, "preview", "fix", "--jobs", "1")
        preview(shop)
        assert (factor(shop), factor(shop, "--env", "fix")) == (0, 1)
        if not (is_dropped := survives(shop, number, "env", "drop", "fix", "--yes")):
            shop.json("env", "drop", "fix", "--yes")
        assert stored_things(shop, shop.db) == before
        if is_made and is_dropped:
            break
    assert (number > 5, factor(shop)) == (True, 0)


def test_a_rename_killed_at_every_boundary(shop):
    history = shop.json("history", "shop/orders")[0]["id"]
    shop.feed([])
    keys = ["orders", "sales"]
    for number in itertools.count(1):
        keys.reverse()
        declare(shop, 0, keys[0], f"shop/{keys[1]}")
        is_done = survives(shop, number, "run", "--exclude", "*")
        shop.run(f"shop/{keys[0]}")
        assert [each["id"] for each in shop.json("history", f"shop/{keys[0]}")] == [history]
        sql = f"select count(*), to_regclass('dev_shop.{keys[1]}') from dev_shop.{keys[0]}"
        assert not shop.db or shop.db.sql(sql) == [(2, None)]
        if is_done:
            break
    assert number > 3


def test_a_drop_killed_at_every_boundary(shop):
    for number in itertools.count(1):
        shop.edit('model("core/top"', 'dict(key="core/top"')
        if survives(shop, number, "drop", "core/top", "--yes"):
            break
        shop.json("drop", "core/top", "--yes")
        assert [run["kind"] for run in shop.json("runs")[:2]] == ["drop", "run"]
        assert not [each for each in stored_things(shop, shop.db) if "top" in str(each) and ".marks" not in str(each)]
        declare(shop, 0)
        assert (shop.run("core/top"), factor(shop)) == ({"core/top": "materialized"}, 0)
    assert number > 1
