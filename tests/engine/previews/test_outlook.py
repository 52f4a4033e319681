"""A preview says what its diffs cannot show."""

import pytest

from support.previews import orders, preview, promote
from support.projects import mentions

APPENDED = """
    source("s/a", mode="append", cursor="id", run=lambda ctx: fed())
    model("m/inc", mode="incremental", cursor="s/a", sql='select id, amount * 2 as amount from {{ delta("s/a") }}')
    model("m/copy", sql='select id, amount * 2 as amount from {{ input("s/a") }}')
    destination("out/inc", from_="m/inc", connection="out", write="append", path="inc.csv")
    destination("out/source", from_="s/a", connection="out", write="append", path="source.csv")
    destination("out/copy", from_="m/copy", connection="out", write="append", path="copy.csv")
"""


@pytest.mark.parametrize(("path", "refused"), [("inc.csv", ["out/inc"]), ("other.csv", [])])
def test_it_names_the_append_destinations_that_will_refuse(stored, path, refused):
    stored.connect("out", "filesystem", {"root": "out"})
    stored.declare(APPENDED)
    stored.load(orders(1, 2))
    stored.edit("amount * 2", "amount * 3")
    stored.edit("inc.csv", path)
    stored.feed(orders(1, 2, 3))
    report = stored.json("preview", "fix", "s/a")
    assert report["cautions"] == [{"asset": key, "kind": "append_refused"} for key in refused]
    assert ("`out/inc` will fail" in stored.puppi("preview", "fix", "--format", "markdown").out) == bool(refused)
    done = stored.puppi("env", "promote", "fix")
    assert (done.code, "out/inc will fail" in done.out + done.err) == (0, bool(refused))
    assert [key for key, status in stored.run(code=len(refused)).items() if status == "failed"] == refused


def test_it_names_the_closed_periods_that_keep_their_rows(project):
    project.declare("""model("m/day", partitioning={"by": "time", "grain": "day"}, sql="select 7 as n")""")
    days = "--from", "2020-01-01", "--to", "2020-01-02"
    project.run(*days)
    project.edit("select 7", "select 8")
    caution = {"asset": "m/day", "kind": "periods_behind", "periods": 2, "from": "2020-01-01", "to": "2020-01-02"}
    assert project.json("preview", "fix", "m/day", "--partition", "2020-01-03")["cautions"] == [caution]
    assert "puppi run m/day+ --from 2020-01-01 --to 2020-01-02" in project.puppi("preview", "fix").out
    assert project.json("preview", "fix", *days)["cautions"] == []


def test_what_failed_is_not_said_to_be_equal(files):
    files.edit("amount * 2", "amount * -2")
    assert files.json("preview", "fix", code=1)["unbuilt"] == ["core/order", "core/total"]
    said = files.puppi("preview", "fix", "--format", "markdown").out
    assert mentions(said, "2 assets could not be compared", "- `core/order`") and "No rows differ" not in said


def test_an_edit_that_was_left_out_is_named(files):
    files.edit("amount * 2", "amount * 3")
    assert files.json("preview", "fix", "--exclude", "core/order")["unbuilt"] == ["core/order", "core/total"]
    adopted, left = promote(files, "--dry-run")
    assert (adopted, left) == ([], dict.fromkeys(["core/order", "core/total"], "it is not built in the preview"))
    preview(files)
    assert files.json("preview", "fix")["unbuilt"] == []
