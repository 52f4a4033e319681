"""The console, in Chromium."""

import contextlib
import itertools
import re

import pytest
from playwright.sync_api import expect

from support.engines import TOKEN, Server

# The default of five seconds is too short for a run on a busy machine.
# A busy disk can hold up a run's syncs for most of a minute.
expect.set_options(timeout=180_000)

MARKUP = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
PIPELINE = f"""
    @source("shop/orders", checks=[check("unique", columns=["id"])], description={MARKUP!r})
    def orders(ctx):
        ctx.log({MARKUP!r})
        with ctx.telemetry.span("fetch"):
            while Path("hold").exists():
                time.sleep(0.02)
        return fed()

    model("core/total", sql='select count(*) as n from {{{{ input("shop/orders") }}}}')
"""


@pytest.fixture
def page(browser):
    """It fails the test on a script's error, a breach of the policy, or a request to anywhere else."""
    faults = []
    with contextlib.closing(browser.new_context()) as context:
        found = context.new_page()
        found.on("pageerror", lambda error: faults.append(error))
        found.on("console", lambda line: faults.append(line.text) if "Security Policy" in line.text else None)
        found.on("request", lambda sent: None if "//127.0.0.1:" in sent.url else faults.append(sent.url))
        found.on("dialog", lambda dialog: dialog.accept())
        yield found
    assert faults == []


@contextlib.contextmanager
def developing(project, page):
    with contextlib.closing(Server(project, "dev", "--no-schedules")) as server:
        page.goto(re.findall(r"console at (\S+)", server.command.said())[0])
        yield server


def press(page, name):
    page.get_by_role("button", name=name, exact=True).or_(page.get_by_role("link", name=name, exact=True)).first.click()


def node(page, key):
    return page.locator(f'.node[data-key="{key}"]')


def test_run_inspect_a_quarantine_and_roll_back(project, page):
    project.declare(PIPELINE)
    project.feed([{"id": 1, "note": MARKUP}])
    hold = project.write("hold", "")
    with developing(project, page) as server:
        expect(node(page, "core/total")).to_contain_text("stale never materialized")
        press(page, "Run all")
        expect(page.locator("#log")).to_contain_text(MARKUP)
        expect(page.locator("h1")).to_contain_text("running")
        hold.unlink()
        expect(page.locator("h1")).to_contain_text("succeeded")
        expect(page.locator("#timeline")).to_contain_text("fetch")

        page.goto(server.url)
        project.load([{"id": 1, "note": MARKUP}, {"id": 2, "note": None}])
        expect(node(page, "shop/orders")).to_contain_text("current 2 rows")
        project.load([{"id": 7, "note": MARKUP}, {"id": 7, "note": "twin"}, {"id": 8, "note": "fine"}], code=1)
        expect(node(page, "shop/orders")).to_contain_text("quarantined unique failed")
        node(page, "shop/orders").click()
        expect(page.locator("#facts")).to_contain_text(MARKUP)
        page.get_by_text("Inspect version").click()
        assert sorted(page.locator(".offenders td").all_inner_texts()) == ["7", "7", MARKUP, "twin"]
        assert page.evaluate("window.ran") is None
        press(page, "Compare with latest")
        expect(page.locator("main")).to_contain_text("3 rows added, 2 removed")

        page.goto(f"{server.url}/env/dev/assets/shop/orders")
        press(page, "Roll back…")
        expect(page.locator("tbody tr")).to_have_text(
            [re.compile(r"orders\s*repointed"), re.compile(r"total\s*repointed")]
        )
        assert project.rows("core/total") == [{"n": 2}]
        press(page, "Roll back")
        expect(page.locator("h1")).to_contain_text("succeeded")
        assert project.rows("core/total") == [{"n": 1}]

        page.goto(f"{server.url}/env/dev/assets/shop/orders?tab=history")
        press(page, "Inspect")
        press(page, "Release…")
        expect(page.locator("#heading")).to_contain_text("current 3 rows")
        press(page, "Graph")
        expect(node(page, "core/total")).to_contain_text("stale an input is newer")

        project.edit('model("core/total"', 'modle("core/total"')
        expect(page.locator("#banners")).to_contain_text("The last good deployment stays active")
    expect(page.locator("#offline")).to_be_visible()


@pytest.mark.long
def test_sign_in_backfill_cancel_and_pause(project, serve, page):
    project.declare("""
        @source("web/visits", partitioning={"by": "time", "grain": "day"}, schedule={"cron": "0 0 29 2 *"})
        def visits(ctx):
            time.sleep(600 * (ctx.partition.key == "2026-01-09"))
            return [{"n": 1 // (ctx.partition.key != "2026-01-02")}]
    """)
    server = serve().host(project)
    page.goto(f"{server.url}/env/dev/assets/web/visits?tab=partitions")
    for token in ("wrong", TOKEN):
        page.get_by_label("Token").fill(token)
        press(page, "Sign in")
    assert page.evaluate("document.cookie") == ""

    def backfill(first, last):
        page.get_by_label("From").fill(first)
        page.get_by_label("To", exact=True).fill(last)
        press(page, "Backfill…")
        press(page, "Start this run")

    backfill("2026-01-01", "2026-01-03")
    expect(page.locator("h1")).to_contain_text("failed")
    expect(page.locator("#faults")).to_contain_text(re.compile(r"ZeroDivisionError.*\n.*src/pipeline.py:\d+ in visits"))
    project.run("--partition", "2026-01-05")
    page.goto(f"{server.url}/env/dev/assets/web/visits?tab=partitions")
    cells = [cell.get_attribute("aria-label") for cell in page.locator(".grid a").all()]
    assert cells[:4] == [
        f"2026-01-0{n} is {word}" for n, word in enumerate(["current", "failed", "current", "missing"], 1)
    ]
    backfill("2026-01-09", "2026-01-09")
    expect(page.locator("#timeline")).to_contain_text("running")
    press(page, "Cancel")
    expect(page.locator("h1")).to_contain_text("cancelled")

    press(page, "Runs")
    page.get_by_label("Status").select_option("failed")
    expect(page.locator("tbody tr")).to_have_text([re.compile("Run 1.*1 failed.*2 materialized", re.DOTALL)])
    press(page, "Environment")
    for action, paused in (("Pause", True), ("Resume", False)):
        press(page, action)
        expect(page.locator("#banners p")).to_have_count(int(paused))
        assert project.json("env", "show")["paused"] is paused
    press(page, "Sign out")
    page.goto(f"{server.url}/env/dev")
    expect(page.locator("h1")).to_have_text("Sign in")


@pytest.mark.long
def test_a_graph_of_500_can_be_searched_zoomed_and_focused(project, page):
    project.declare("""
        key = lambda n: f"team{n % 50 // 10}_{n // 150}/a{n}"
        for n in range(500):
            reads = [key(m) for m in {n - 50, n - 50 - n % 7 * (n % 2), n - 150 * (n % 9 == 0)} if 0 <= m < n]
            model(key(n), sql="select 1 as n", deps=reads)
    """)
    with developing(project, page):
        boxes = page.evaluate(
            "[...document.querySelectorAll('.group rect')].map(r => r.getBoundingClientRect().toJSON())"
        )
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

        wanted = node(page, "team0_3/a452")
        page.keyboard.type("/a452\n")
        expect(page.locator(".node:not(.out)")).to_have_count(1)
        expect(wanted).to_be_in_viewport(ratio=1)
        width = wanted.bounding_box()["width"]
        press(page, "Zoom in")
        assert wanted.bounding_box()["width"] > width > 150
        wanted.locator(".lens").click()
        expect(page.locator(".node")).to_have_count(len(project.json("lineage", "team0_3/a452")))
