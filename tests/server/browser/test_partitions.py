"""The console's grid, its pages for one partition, and its plans."""

import datetime as dt
import re

import pytest
from playwright.sync_api import expect

from support.projects import mentions

DAILY = """
    DAY = {"by": "time", "grain": "day"}

    @source("web/visits", partitioning=DAY, checks=[check("not_null", columns=["n"])], retries=0)
    def visits(ctx):
        held(ctx.partition.key)
        if (n := fed().get(ctx.partition.key, 1)) == "fail":
            raise ValueError(f"No file for {ctx.partition.key}.")
        return [{"n": n}] * int(ctx.partition.key[-2:])

    model("web/daily", partitioning=DAY, sql='select sum(n) as n from {{ input("web/visits") }}')
    model("web/total", sql='select sum(n) as n from {{ input("web/daily") }}')
    source("fx/rate", run=lambda ctx: [{"rate": fed().get("rate", 1)}])
    model("fx/day", partitioning=DAY, sql='select rate from {{ input("fx/rate") }}')
"""


def days_ago(*counts):
    return [str(dt.datetime.now(dt.UTC).date() - dt.timedelta(count)) for count in counts]


def grid(console, key, days):
    console.go(f"/assets/{key}?tab=partitions")
    cells = dict(cell.get_attribute("aria-label").split(" is ") for cell in console[".grid a"].all())
    return [cells[day] for day in days]


def test_every_period_that_is_due_is_shown_with_its_trouble(project, console):
    days = days_ago(6, 5, 4, 3, 2, 1, 0)
    console.open(DAILY)
    project.load({}, "--from", days[0], "--to", days[1])
    project.load({days[4]: "fail", days[5]: None, days[6]: "fail"}, "web/*", "--from", days[3], "--to", days[6], code=1)
    project.load({"rate": 2}, "fx/rate")

    assert grid(console, "web/visits", days)[2:] == ["missing", "current", "failed", "quarantined", "failed"]
    assert grid(console, "web/daily", days) == ["current"] * 2 + ["missing", "current"] + ["blocked"] * 3
    assert "blocked 3 partitions, by web/visits" in console.text("#heading")
    assert grid(console, "fx/day", days) == ["behind"] * 2 + ["missing"] * 5

    console.go("/assets/web/daily?tab=partitions")
    console.page.get_by_label(f"{days[4]} is blocked").click()
    console.press(f"web/visits [{days[4]}]")
    said = console.text()
    assert (
        mentions(said, f"No file for {days[4]}", "See run 2") and days[6] not in said and "not_null failed" not in said
    )
    console.press("Data")
    assert mentions(console.text(), f"No file for {days[4]}", "since its last attempt failed")
    console.go(f"/assets/web/visits?tab=data&partition={days[5]}")
    assert mentions(console.text(), "Check not_null", "See run 2", "Inspect version", "a check held its rows back")

    console.go(f"/assets/web/visits?partition={days[3]}")
    assert re.search(rf"current {int(days[3][-2:])} rows?.*Latest Version \d+, {int(days[3][-2:])} row", console.text())
    assert console.text("#troubles") == ""

    console.go("/assets")
    console.page.get_by_title("Show only these").filter(has_text="1 quarantined").click()
    assert "2 partitions, and 1 quarantined" in console["tr[data-key='web/visits']:visible"].inner_text()
    console.go("/assets/web/visits")
    assert "Missing 1 period" in console.text("#facts")
    console.press("Run the partitions in trouble…")
    assert f"3 partitions: {days[4]} to {days[6]}" in console.text("#plan")
    project.run("web/total")
    console.go("/assets/web/total?tab=data")
    assert mentions(console.text("#gaps"), f"web/visits [{days[4]}] failed", f"[{days[5]}] was quarantined")

    project.feed({})
    console.go("/runs/2")
    console.press("Run what failed…")
    assert f"3 partitions: {days[4]} to {days[6]}" in console.text("#plan")
    console.press("Start this run")
    expect(console["h1"]).to_contain_text("succeeded")
    assert "only what failed in run 2" in console.text("#heading")
    assert grid(console, "web/daily", days)[3:] == ["current"] * 4


@pytest.mark.long
def test_a_backfill_is_planned_by_name_and_counts_its_days(project, console):
    project.feed({})
    hold = project.write("2026-01-04", "")
    console.open(DAILY)

    def plan(first, last, partition=""):
        for label, text in (("From", first), ("To", last), ("Partition", partition)):
            console.page.get_by_label(label, exact=True).fill(text)
        console.press("Update the plan")
        return console.text("#plan, .error")

    console.go("/plan?select=web/visits%2B&force=on")
    for fields, words in {
        ("2026-01-01", "2026-01-04", "2026-01-02"): "either “From” and “To”, or “Partition”",
        ("2026-01-04", "2026-01-01"): "“From” 2026-01-04 is after “To” 2026-01-01",
        ("2026-01-04", ""): "needs both",
    }.items():
        said = plan(*fields)
        assert words in said and "--" not in said and console.control("Start this run").count() == 0
    assert "4 partitions: 2026-01-01 to 2026-01-04" in plan("2026-01-01", "2026-01-04")
    console.press("Start this run")
    expect(console["#progress"]).to_contain_text(re.compile(r"web/visits\s*3 of 4 days.*web/daily\s*0 of 4 days", re.S))
    console.press("Cancel")
    expect(console["h1"]).to_contain_text("cancelled")
    assert mentions(console.text("#heading"), f"asked by {console.user}", f"cancelled by {console.user}")
    hold.unlink()

    console.press("Plan it again")
    expect(console.page.get_by_label("Force")).to_be_checked()
    expect(console.page.get_by_label("To", exact=True)).to_have_value("2026-01-04")
    console.press("Runs")
    assert "web/visits+, 2026-01-01 to 2026-01-04, forced" in console.text("tbody")


@pytest.mark.long
def test_a_partition_with_an_awkward_key_can_be_opened_and_acted_on_alone(project, console):
    keys = ["", " ", '""', "a\nb", "plain"]
    console.open("""
        BY = {"by": "key", "column": "k"}
        source("s/split", partitioning=BY, run=lambda ctx: fed())
        model("m/each", partitioning=BY, sql='select * from {{ input("s/split") }}')
    """)
    project.load([{"k": key, "n": n} for n, key in enumerate(keys)])
    for n, (key, spelled) in enumerate(zip(keys[:4], ['""', '" "', r'"\"\""', r'"a\nb"'], strict=True)):
        console.go("/assets/m/each?tab=partitions")
        console.page.get_by_label(f"{spelled} is current", exact=True).click()
        console.press("Data")
        assert console[".rows td.figure"].all_inner_texts() == [str(n)]
        console.press("Force")
        expect(console["h1"]).to_contain_text("succeeded")
        assert [attempt["partition"] for attempt in project.json("status")["attempts"]] == [key]

    console.go('/assets/m/each?partition=""')
    console.press("Roll back…")
    console.press("Roll back")
    expect(console["h1"]).to_contain_text("succeeded")
    assert [move["partition"] for move in project.json("status")["moves"]] == [""]
    console.go('/assets/s/split?partition=""')
    assert (console.control("Force").count(), console.control("Force all partitions").count()) == (0, 1)
