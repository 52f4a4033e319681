import pytest

PAGES = """
    @source("s/e", mode="append", cursor="t", retries=0)
    def events(ctx):
        def fetch(cursor):
            page = cursor or 0
            with open("fetched", "a") as file:
                file.write(str(page))
            if page == fed("stop"):
                ctx.emit({"t": 99, "v": "after the checkpoint"})
                os.kill(0, 9) if fed("kill") else 1 / 0
            return [{"t": 9 - page, "v": [None, 1, 2.5][page]}], page + 1 if page < 2 else None
        ctx.process_pages(fetch=fetch)
"""


@pytest.mark.parametrize("kill", [True, False])
def test_newest_first_pages_resume_after_a_fault(stored, kill):
    stored.declare(PAGES)
    for stop in (1, 2):
        stored.feed(stop=stop, kill=kill)
        assert stored.run(code=1) == {"s/e": "failed"}
        stored.json("gc")
    assert stored.assets()["s/e"]["latest"] is None
    stored.feed(stop=None)
    stored.run()
    assert stored.tuples("s/e") == [(7, 2.5), (8, 1.0), (9, None)]
    assert stored.run() == {"s/e": "unchanged"}
    assert (stored.root / "fetched").read_text() == "01" + "12" + "2" + "012"


@pytest.mark.parametrize(("change", "resumes"), [(None, True), ("code", False), ("flag", False)])
def test_only_a_like_attempt_resumes_a_checkpoint(project, change, resumes):
    project.declare("""
        @source("s/a")
        def a(ctx):
            ctx.emit({"state": str(ctx.checkpoint_state)})
            ctx.checkpoint({"n": 1})
            assert fed()
    """)
    project.load(False, code=1)
    if change == "code":
        project.edit("assert fed()", "assert fed() is True")
    project.load(True, "s/a", *["--full-refresh"] * (change == "flag"))
    assert sorted(project.tuples("s/a")) == [("None",), ("{'n': 1}",)][: 1 + resumes]


def test_a_repeating_page_cursor_is_an_error(project):
    project.declare('source("s/a", run=lambda ctx: ctx.process_pages(fetch=lambda cursor: ([{"n": 1}], "same")))')
    assert "'same' twice" in project.fails("run")
