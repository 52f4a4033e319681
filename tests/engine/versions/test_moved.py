"""A rollback or a release does what its caller saw, or nothing."""

import pytest

from puppi.engine.versions.workspace import Workspace
from support.projects import mentions

GUARDED = 'source("s/a", run=lambda ctx: [{"n": fed()}], checks=[check("not_null", columns=["n"])])'
DAILY = 'source("s/a", partitioning={"by": "time", "grain": "day"}, run=lambda ctx: [{"n": fed()}])'
DELIVERED = """
    source("s/a", run=lambda ctx: [{"n": 1}])
    destination("d/a", from_="s/a", connection="warehouse", write="replace", checks=[check(lambda ctx: fed())])
"""


def days(first, last):
    return "--from", f"2025-01-0{first}", "--to", f"2025-01-0{last}"


def newest(project, key="s/a"):
    return project.json("history", key)[0]["id"]


@pytest.fixture
def meanwhile(project, monkeypatch):
    """Has another process carry out a run while this one is about to take a lock, as if it had waited for it."""

    def arrange(*arguments):
        take, calls = Workspace.lock, []

        def lock(*given):
            if not calls:
                assert project.start("run", *arguments).result().code == 0
            calls.append(given)
            return take(*given)

        monkeypatch.setattr(Workspace, "lock", lock)

    return arrange


def test_a_release_that_waited_leaves_the_good_load(project, meanwhile):
    project.declare(GUARDED)
    project.load(None, code=1)
    held = newest(project)
    project.feed(2)
    meanwhile()
    assert mentions(project.fails("release", "s/a", held), "has moved from none to", "nothing was released")
    assert project.tuples("s/a") == [(2,)]


def test_a_destinations_release_checks_again_in_its_turn(project, meanwhile):
    project.declare(DELIVERED)
    project.load(False, code=1)
    project.feed(True)
    held = newest(project, "d/a")
    meanwhile("d/a")
    assert "nothing was released" in project.fails("release", "d/a", held)


def test_a_rollback_that_waited_leaves_the_good_days(project, meanwhile):
    project.declare(DAILY)
    project.load(1, *days(1, 4))
    project.load(-1, *days(1, 2), "--force")
    project.feed(2)
    meanwhile(*days(3, 4), "--force")
    assert "nothing was rolled back" in project.fails("rollback", "s/a")
    assert project.tuples("s/a") == [(-1,), (-1,), (2,), (2,)]


def test_if_latest_holds_a_dry_run_to_the_partitions_that_it_showed(project):
    project.declare(DAILY)
    for value in (1, -1):
        project.load(value, *days(1, 3), "--force")
    first = ("rollback", "s/a", "--partition", "2025-01-01")
    whole, one = (project.json(*each, "--dry-run")["if_latest"] for each in (first[:2], first))
    assert f"--if-latest {whole}" in project.puppi("rollback", "s/a", "--dry-run").out
    project.json("rollback", "s/a", "--partition", "2025-01-02")
    assert "has moved" in project.fails("rollback", "s/a", "--if-latest", whole)
    project.json(*first, "--if-latest", one)
    assert "has moved" in project.fails(*first, "--if-latest", one)
    assert project.tuples("s/a") == [(-1,), (1,), (1,)]
