"""Comparing, releasing and rolling back in the console."""

import re

import pytest
from playwright.sync_api import expect

from support.projects import mentions

WIDE = """
    @source("s/a", primary_key="id", checks=[check("not_null", columns=["name"])],
            schema=cols(id="integer", name="string|null", doc="json", **{f"c{n}": "integer" for n in range(30)}))
    def wide(ctx):
        return [{**row, **{f"c{n}": n for n in range(30)}} for row in fed()]

    source("s/day", partitioning={"by": "time", "grain": "day"}, run=lambda ctx: [{"n": len(fed())}])
"""
CHAIN = """
    source("s/a", run=lambda ctx: [{"n": fed()}], checks=[check("not_null", columns=["n"])])
    model("m/view", mode="view", sql='select n from {{ input("s/a") }}')

    @model("m/slow", deps=["s/a"], retention={"versions": 1})
    def slow(ctx):
        ctx.log("begun")
        held()
        return ctx.query(f"select n from {ctx.input('s/a')}")

    model("m/last", sql='select n from {{ input("m/slow") }}')
    destination("d/out", from_="m/view", connection="warehouse", write="replace",
                checks=[check(lambda ctx: fed() != 9)])
"""


def chosen(console):
    return [console[f"input[name={side}]:checked"].input_value() for side in "ab"]


def test_a_diff_shows_what_readers_saw_and_hides_nothing(project, console):
    rows = [{"id": n, "name": "a", "doc": 1} for n in range(130)]
    console.open(WIDE)
    project.load(rows, "s/a")
    project.load([{"id": 1, "name": None, "doc": 1}], "s/a", code=1)
    changed = [rows[0] | {"name": "a "}, rows[1] | {"doc": "1"}, *(row | {"name": "b"} for row in rows[2:])]
    project.load(changed, "s/a")
    first, bad, last = console.versions("s/a")

    console.go("/assets/s/a?tab=history")
    assert chosen(console) == [first, last]
    console.press("Compare")
    assert mentions(console.text(), "130 changed", "name (129 rows), doc (1 row)", "1 to 100 of 130")
    assert console[".rows thead th"].all_inner_texts() == ["", "id", "name", "doc"]
    assert console[".differs div"].all_inner_texts()[:4] == ['"a"', '"a "', "1", '"1"']
    console.press("Next")
    assert console[".now td:first-of-type"].all_inner_texts() == [str(n) for n in range(100, 130)]
    console.press("All columns")
    expect(console[".rows thead th"]).to_have_count(34)

    console.go(f"/diff/s/a?a={bad}&b={last}")
    assert mentions(console.text(), f"From version {bad} quarantined", f"To version {last} latest", "never saw")
    console.go("/assets/s/a?tab=data")
    assert f"Version {last}, which was the latest" in console.text("#shown")

    for span in (("2026-01-01", "2026-01-01"), ("2026-01-02", "2026-01-02"), ("2026-01-01", "2026-01-01")):
        project.run("s/day", "--force", "--from", span[0], "--to", span[1])
    one, other, again = console.versions("s/day")
    console.go("/assets/s/day?tab=history")
    assert chosen(console) == [one, again] == [project.json("diff", "s/day")[side] for side in ("from", "to")]
    console.go(f"/diff/s/day?a={other}&b={again}")
    assert mentions(console.text(), "of 2026-01-02", "of 2026-01-01", "different partitions")


@pytest.mark.long
def test_only_what_can_be_done_is_offered_and_each_release_is_recorded(project, console):
    console.open(CHAIN)
    for value, code in ((1, 0), (None, 1), (2, 0), (9, 1)):
        project.load(value, code=code)
    for key in ("m/view", "d/out"):
        for path in (f"/assets/{key}?tab=history", f"/versions/{console.versions(key)[0]}/{key}"):
            console.go(path)
            assert "Roll back" not in console.text()

    console.go(withheld := f"/versions/{console.versions('d/out')[-1]}/d/out")
    console.press("Release…")
    expect(console["h1"]).to_contain_text("succeeded")
    console.go(withheld)
    assert mentions(console.text(), "released", "since been delivered") and console.control("Release…").count() == 0

    _, bad, _, newest = console.versions("s/a")
    console.go(f"/versions/{bad}/s/a")
    assert f"Version {newest} is newer than this one" in console.text(".note")
    console.press("Release…")
    assert f"It replaces version {newest}, which is newer" in console.page.asked[-1]
    expect(console["#moves"]).to_contain_text(f"s/a went from version {newest} to {bad}")
    project.json("rollback", "s/a")

    for query, words in {
        "asset=s/a&cause=release": f"Release of s/a, from version {newest} to {bad} {console.user}",
        "asset=s/a&cause=rollback": f"Rollback of s/a, from version {bad} to {newest} {console.command_user or ''}",
    }.items():
        console.go(f"/runs?{query}")
        assert console["tbody tr"].count() == 1 and words in console.text("tbody")
    console.go("/runs?cause=manual")
    assert console["tbody tr"].count() == 4


@pytest.mark.long
def test_a_cancelled_rollback_says_what_has_moved_and_can_be_finished(project, console):
    console.open(CHAIN)
    for value in (0, 1, 2):
        project.load(value)
    _, old, new = console.versions("s/a")
    hold = project.write("hold", "")
    console.go("/assets/s/a")
    console.press("Roll back…")
    console.press("Roll back")
    expect(console["#log"]).to_contain_text("begun")
    console.press("Cancel")
    expect(console["#unfinished"]).to_contain_text(
        re.compile("s/a has already been rolled back.*m/slow, .*m/last", re.S)
    )
    assert f"s/a went from version {new} to {old}" in console.text("#moves")
    assert (project.rows("s/a"), project.rows("m/last")) == ([{"n": 1}], [{"n": 2}])

    hold.unlink()
    stopped = console.page.url
    console.go("/rollback/s/a")
    assert "Its last rollback is unfinished" in console.text()
    console.page.goto(stopped)
    console.press("Finish the rollback…")
    console.press("Finish the rollback")
    expect(console["h1"]).to_contain_text("succeeded")
    assert "Finish of the rollback of s/a" in console.text("#heading")
    assert [project.rows(key) for key in ("s/a", "m/last", "d/out")] == [[{"n": 1}]] * 3
    console.page.goto(stopped)
    assert "nothing is left of it to finish" in console.text("#unfinished")
