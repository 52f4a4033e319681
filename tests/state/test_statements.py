"""A missing value in a condition is an error, and never a match for every row."""

import contextlib

import pytest

from puppi.state.database import Database
from puppi.state.latests import Latests
from puppi.state.store import Store


@pytest.fixture
def state(tmp_path):
    with contextlib.closing(Database(tmp_path / "state.db")) as database, Store(database, "id").writing() as found:
        for partition in ("", "day=2026-01-01"):
            found.versions.save_checkpoint("s/a", partition, "token", None, {"state": partition})
        yield found


@pytest.mark.parametrize(
    "call",
    [
        lambda state: state.versions.clear_checkpoint("s/a", None),
        lambda state: state.versions.clear_all_checkpoints(None),
        lambda state: state.versions.partition_history("s/a", None),
        lambda state: state.versions.materialization("s/a", None),
        lambda state: state.journal.finish_attempt(None, status="failed"),
        lambda state: Latests(state.connection, state.environment).remove("s/a", None),
    ],
)
def test_none_is_refused(state, call):
    with pytest.raises(ValueError, match="needs a value for each condition"):
        call(state)
    assert len(state.versions.checkpoints("s/a")) == 2


def test_the_empty_slot_is_one_slot_and_all_of_them_is_another_call(state):
    state.versions.clear_checkpoint("s/a", "")
    assert [found.state for found in state.versions.checkpoints("s/a")] == ["day=2026-01-01"]
    state.versions.clear_all_checkpoints("s/a")
    assert state.versions.checkpoints("s/a") == []
