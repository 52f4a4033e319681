"""Following runs and deployments in the console."""

import pytest
from playwright.sync_api import expect

from support.projects import mentions

pytestmark = pytest.mark.long
CHATTY = """
    @source("s/a")
    def chatty(ctx):
        for part in ("first", "second"):
            for n in range(600):
                ctx.log(f"{part} {n}")
            held(part)
        return [{"n": 1}]
"""


def test_a_run_names_the_one_that_it_waits_for_and_a_log_stays_under_its_reader(project, console):
    holds = [project.write(name, "") for name in ("first", "second")]
    console.open(CHATTY)
    for run in range(1, 6):
        console.go()
        console.press("Run all")
        console.page.wait_for_url(f"**/runs/{run}")
        if run == 1:
            expect(console["#log"]).to_contain_text("first 599")
    expect(console["#standing"]).to_contain_text("Before it come run 1, run 2, run 3, run 4")
    for run in (5, 4, 3, 2):
        console.go(f"/runs/{run}")
        if run < 5:
            expect(console["#standing"]).to_contain_text("It is waiting for run 1, which is using s/a")
        console.press("Cancel")
        expect(console["h1"]).to_contain_text("cancelled")

    console.go("/runs/1")
    line = console.page.get_by_text("first 300", exact=True)
    line.scroll_into_view_if_needed()
    place = line.bounding_box()["y"]
    holds[0].unlink()
    expect(console["#follow"]).to_be_visible()
    holds[1].unlink()
    expect(console["h1"]).to_contain_text("succeeded")
    assert line.bounding_box()["y"] == pytest.approx(place, abs=2)
    console["#follow"].click()
    expect(console.page.get_by_text("second 599", exact=True)).to_be_in_viewport()


def test_a_deployment_is_compared_with_the_one_that_it_replaced(project, console):
    console.open('model("m/a", sql="select 1 as n")')
    console.edit('"select 1 as n")', '"select 2 as n"); model("m/b", sql="select 0 as n")')
    console.edit('"select 2 as n"); model("m/b", sql="select 0 as n")', '"select 1 as n")')
    second, first = (each["id"] for each in project.json("deployments"))

    console.press("Environment")
    rows = [" ".join(text.split()) for text in console["#deployments tbody tr"].all_inner_texts()]
    assert [row.split()[0] for row in rows] == [first, second, first]
    assert mentions(rows[0], "active", "Changed: m/a", "Removed: m/b", console.command_user or "")
    assert "Added: m/b" in rows[1] and "Added: m/a" in rows[2]
    console.go(f"/deployments/{first}")
    assert f"compared with {second}, which it replaced" in console.text("#against")
    assert "select 2" in console.text(".minus") and "select 1" in console.text(".plus")
