"""What a rollback or a release that fails leaves in the state, and tells observers."""

import pytest

from puppi import PuppiError
from puppi.discovery import Plugins
from puppi.engine.execution.rollback import RollbackTurn

LARGE = 2**60 + 1


@pytest.fixture
def held(project):
    """The id of a quarantined partition, whose value is too large to be read together with the other's."""
    project.declare("""
        source("s/a", partitioning={"by": "time", "grain": "day"}, run=lambda ctx: [{"n": fed()}],
               checks=[check(lambda ctx: fed() == 1.5)])
    """)
    project.load(1.5, "--partition", "2025-01-01")
    project.load(LARGE, "--partition", "2025-01-02", code=1)
    return project.json("history", "s/a")[0]["id"]


def test_observers_hear_the_end_of_an_action_that_fails(project, held, monkeypatch):
    events = []
    monkeypatch.setattr(Plugins, "announce", lambda self, event, *rest: events.append(event))
    project.fails("release", "s/a", held)
    assert [(each.kind, each.data.get("status")) for each in events] == [
        ("run_started", None),
        ("run_finished", "failed"),
    ]


@pytest.mark.parametrize("key", ["s/a", "s/renamed"])
def test_an_erasure_removes_the_error_of_an_action(project, held, key):
    project.fails("release", "s/a", held)
    run = project.json("status")
    assert str(LARGE) in run["error"]
    if key != "s/a":
        project.edit('"s/a"', f'"{key}", renamed_from="s/a"')
        project.load(1.5, "--partition", "2025-01-01")
    project.json("erase", key, "--where", "n > 2", "--yes")
    assert str(LARGE) not in str(project.json("status", run["id"]))


def test_the_result_of_a_rollback_masks_secrets(project, monkeypatch):
    def prepare(turn):
        turn._workspace.redactor.add(["hunter22"])
        raise PuppiError("The password hunter22 is wrong.")

    project.declare("""
        source("s/a", run=lambda ctx: [{"n": fed()}])
        model("m/b", sql='select n from {{ input("s/a") }}')
    """)
    project.load(1)
    project.load(2)
    monkeypatch.setattr(RollbackTurn, "prepare", prepare)
    assert project.json("rollback", "s/a", code=1)["steps"][1]["error"] == "The password *** is wrong."
