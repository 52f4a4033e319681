"""The console's main paths, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from support.projects import mentions

MARKUP = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
PIPELINE = f"""
    @source("shop/orders", checks=[check("unique", columns=["id"])], description={MARKUP!r})
    def orders(ctx):
        ctx.log({MARKUP!r})
        with ctx.telemetry.span("fetch"):
            held()
        return fed()

    model("core/total", sql='select count(*) as n from {{{{ input("shop/orders") }}}}')
"""


def test_run_inspect_a_quarantine_and_roll_back(project, console):
    project.feed([{"id": 1, "note": MARKUP}])
    hold = project.write("hold", "")
    console.open(PIPELINE)
    expect(console.node("core/total")).to_contain_text("stale never materialized")
    console.press("Run all")
    expect(console["#log"]).to_contain_text(MARKUP)
    expect(console["h1"]).to_contain_text("running")
    hold.unlink()
    expect(console["h1"]).to_contain_text("succeeded")
    expect(console["#timeline"]).to_contain_text("fetch")

    console.go()
    project.load([{"id": 1, "note": MARKUP}, {"id": 2, "note": None}])
    expect(console.node("shop/orders")).to_contain_text("current 2 rows")
    project.load([{"id": 7, "note": MARKUP}, {"id": 7, "note": "twin"}, {"id": 8, "note": "fine"}], code=1)
    expect(console.node("shop/orders")).to_contain_text("quarantined unique failed")
    expect(console.node("core/total")).to_contain_text("blocked by shop/orders")
    console.node("shop/orders").click()
    expect(console["#facts"]).to_contain_text(MARKUP)
    console.page.get_by_text("Inspect version").click()
    expect(console[".offenders td"]).to_have_count(4)
    assert sorted(console[".offenders td"].all_inner_texts()) == ["7", "7", MARKUP, "twin"]
    assert console.page.evaluate("window.ran") is None
    console.press("Compare with latest")
    expect(console["main"]).to_contain_text("3 rows added, 2 removed")

    console.go("/assets/shop/orders")
    console.press("Roll back…")
    expect(console["tbody tr"]).to_have_text([re.compile(r"orders\s*repointed"), re.compile(r"total\s*repointed")])
    assert project.rows("core/total") == [{"n": 2}]
    console.press("Roll back")
    expect(console["h1"]).to_contain_text("succeeded")
    assert project.rows("core/total") == [{"n": 1}]

    console.go("/assets/shop/orders?tab=history")
    console.press("Inspect")
    console.press("Release…")
    expect(console["h1"]).to_contain_text("succeeded")
    console.press("Graph")
    expect(console.node("shop/orders")).to_contain_text("current 3 rows")
    expect(console.node("core/total")).to_contain_text("stale an input is newer")

    if console.user == "puppi dev":
        project.edit('model("core/total"', 'modle("core/total"')
        expect(console["#banners"]).to_contain_text("The last good deployment stays active")
    console.server.command.kill()
    expect(console["#offline"]).to_be_visible()


@pytest.mark.long
def test_try_pause_and_sign_out(project, console):
    project.feed(
        [{"id": 1, "note": "a\0b"}, {"id": 1, "note": None}] if console.user == "puppi dev" else [{"id": 1}] * 2
    )
    hold = project.write("hold", "")
    console.open(PIPELINE)
    assert console.page.evaluate("document.cookie") == ""
    for ending in ("cancelled", "failed"):
        console.go("/assets/shop/orders")
        console.press("Try")
        expect(console["#log"]).to_contain_text(MARKUP)
        console.press("Cancel") if ending == "cancelled" else hold.unlink()
        expect(console["h1"]).to_contain_text(ending)
    assert mentions(console.text("#trial"), "would write 2 rows", "Nothing was stored", "Check unique")
    assert (project.json("history", "shop/orders"), project.json("runs")) == ([], [])
    console.go()
    expect(console.node("shop/orders")).to_contain_text("never materialized")

    console.press("Environment")
    for action, paused in (("Pause", True), ("Resume", False)):
        console.press(action)
        expect(console["#banners p"]).to_have_count(int(paused))
        assert project.json("env", "show")["paused"] is paused
    with console.page.expect_navigation():
        console.press("Sign out")
    console.go()
    expect(console["h1"]).to_have_text("Sign in")
