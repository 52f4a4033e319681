"""A turn of an asset with many partitions judges only those that may need work."""

import shutil
from collections import Counter

import pytest

from puppi.engine.execution import windows
from support import years


def judged(project, *arguments, code=0):
    """Count the closed hours that had each status, by asset. The clock decides how many others there are."""
    attempts = project.json("run", *arguments, code=code)["attempts"]
    return Counter((each["asset"], each["status"]) for each in attempts if each["partition"] in project.hours)


def start(project, count):
    project.write("src/pipeline.py", years.PIPELINE)
    project.run()
    project.hours = years.add_hours(project, count)


def expect_total(project):
    assert project.tuples("m/total") == [(project.assets()["s/hour"]["partitions"]["count"],)]


def test_settled_hours_are_judged_once_and_again_when_something_unsettles_them(project, monkeypatch):
    monkeypatch.setattr(windows, "WINDOW", 3)
    start(project, 7)
    assert judged(project) == {("m/hour", "skipped"): 7}
    assert judged(project) == {}
    assert "settled partitions are current" in project.attempts()["m/hour"]["note"]

    project.run("s/hour", "--force", "--partition", project.hours[2])
    assert judged(project) == {("m/hour", "unchanged"): 1}
    project.json("rollback", "s/hour", "--partition", project.hours[2])
    assert judged(project) == {("m/hour", "skipped"): 7}

    project.edit("select n from", "select mistyped as n from")
    assert judged(project, code=1) == judged(project, code=1) == {("m/hour", "failed"): 7}
    project.edit("mistyped as n", "n + 0 as n")
    assert judged(project) == {("m/hour", "materialized"): 7}

    project.run()
    shutil.rmtree(next(project.root.glob("warehouse/dev/s_hour*")))
    assert judged(project) == {("s/hour", "materialized"): 7, ("m/hour", "unchanged"): 7}
    expect_total(project)


@pytest.mark.long
def test_more_than_ten_thousand_scattered_hours_are_read_whole(stored):
    start(stored, 12_000)
    assert judged(stored) == {("m/hour", "skipped"): 12_000}
    assert judged(stored) == {}
    expect_total(stored)
    assert judged(stored, "--force", "--partition", stored.hours[5]).total() == 2
    stored.json("gc")
    stored.run()
    expect_total(stored)
