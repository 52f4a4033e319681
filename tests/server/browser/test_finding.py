"""Finding assets and their code in the console."""

import itertools

import pytest
from playwright.sync_api import expect

from support.projects import mentions

REGIONS = ("north", "south", "east", "west", "online", "retail")
SIMILAR = f"""
    from queries import REVENUE
    UNUSED = "not this"
    source("shop/Order-Lines", run=lambda ctx: [{{"n": 1}}], tags=["nightly"])
    for region in {REGIONS!r}:
        model(f"mart/monthly_revenue_of_the_whole_{{region}}_region_split_up_by_product", sql=REVENUE)
"""
QUERIES = """
SOURCE = '{{ input("shop/Order-Lines") }}'
REVENUE = "select sum(n) as revenue from " + SOURCE
"""


def test_assets_are_told_apart_found_by_their_sql_names_and_found_again(project, console):
    project.write("src/queries.py", QUERIES)
    page = console.open(SIMILAR).page
    names = console[".node .name"].all_text_contents()
    assert [sum(region in name for name in names) for region in REGIONS] == [1] * len(REGIONS)
    assert page.evaluate("""[...document.querySelectorAll(".node")].every(
        (node) => node.querySelector(".name").getBBox().width + 33 < node.querySelector("rect").getBBox().width)""")

    for typed in ('"dev_shop"."order_lines"', "tag:nightly", "shop.order_lines"):
        console["#search"].fill(typed)
        expect(console[".node:not(.out)"]).to_have_attribute("data-key", "shop/Order-Lines")
    page.keyboard.press("Enter")
    expect(console.node("shop/Order-Lines").locator("a").first).to_be_focused()
    console.press("Zoom in")
    place = console.node("shop/Order-Lines").bounding_box()
    console.node("shop/Order-Lines").click()
    expect(console["#facts"]).to_contain_text("shop.order_lines")
    page.go_back()
    expect(console["#search"]).to_have_value("shop.order_lines")
    expect(console[".node:not(.out)"]).to_have_count(1)
    assert console.node("shop/Order-Lines").bounding_box() == pytest.approx(place, abs=1)

    console.go("/assets?tag=nightly")
    expect(console["#listed tr"]).to_have_count(1)
    console.go("/assets")
    page.keyboard.type("/south\n\n")
    expect(console["h1"]).to_contain_text("whole_south")
    console.press("Code")
    assert mentions(console.text("#code"), "sql=REVENUE", "select sum(n) as revenue", "SOURCE =")
    assert "not this" not in console.text("#code")


@pytest.mark.long
def test_a_graph_of_500_can_be_searched_zoomed_and_focused(project, console):
    page = console.open("""
        key = lambda n: f"team{n % 50 // 10}_{n // 150}/a{n}"
        for n in range(500):
            reads = [key(m) for m in {n - 50, n - 50 - n % 7 * (n % 2), n - 150 * (n % 9 == 0)} if 0 <= m < n]
            model(key(n), sql="select 1 as n", deps=reads)
    """).page
    boxes = page.evaluate("[...document.querySelectorAll('.group rect')].map(r => r.getBoundingClientRect().toJSON())")
    apart = [("right", "left"), ("bottom", "top")]
    for a, b in itertools.combinations(boxes, 2):
        assert any(a[end] <= b[start] or b[end] <= a[start] for end, start in apart)
    places = page.evaluate(
        "[...document.querySelectorAll('.node')].map(n => [n.dataset.key, +n.dataset.x, n.dataset.y])"
    )
    column = {key: x for key, x, _ in places}
    edges = page.evaluate("[...document.querySelectorAll('.edge')].map(e => [e.dataset.from, e.dataset.to])")
    assert len({(x, y) for _, x, y in places}) == 500
    assert sorted(edges) == sorted([dep, each["key"]] for each in project.json("lineage") for dep in each["deps"])
    assert all(column[start] < column[end] for start, end in edges)

    wanted = console.node("team0_3/a452")
    page.keyboard.type("/a452\n")
    expect(console[".node:not(.out)"]).to_have_count(1)
    expect(wanted).to_be_in_viewport(ratio=1)
    width = wanted.bounding_box()["width"]
    console.press("Zoom in")
    assert wanted.bounding_box()["width"] > width > 150
    wanted.locator(".lens").click()
    expect(console[".node"]).to_have_count(len(project.json("lineage", "team0_3/a452")))
