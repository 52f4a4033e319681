"""Where a rollback moves an asset, and what that does to its downstream."""

import attrs
import pytest

from puppi import PuppiError
from puppi.engine.planning.walk import first_moves, next_run_warning, predict
from puppi.project.enums import Mode, WriteMode
from support.records import BY_KEY, destination, model, planner, source, version

A, B, KEY_A = source(), model(), source(partitioning=BY_KEY)
A1, A2 = version(A, 1), version(A, 3, parent=1)
HELD = version(A, 9, sequence=None)


def moves_of(asset, latests, history, to=None, label=None):
    return first_moves(asset, planner([A, asset][asset.is_source :], *latests).state, history, to, label)


def walk(assets, latests, history, intact=lambda found: True):
    found = planner(assets, *latests)
    steps = predict(
        found.manifest, "s/a", {None: A1}, found.states, lambda key: [m for m in history if m.asset == key], intact
    )
    return {step.asset.key: step for step in steps}


def test_it_goes_to_the_version_that_latest_replaced_or_to_an_older_one():
    newest = version(A, 5, parent=3)
    assert moves_of(A, [newest], [newest, A2, A1]) == {None: A2}
    assert moves_of(A, [newest], [newest, A2, A1], to="1") == {None: A1}


def test_the_partitions_of_the_last_run_go_back_and_a_new_one_is_removed():
    x, y = version(KEY_A, 1, label="x"), version(KEY_A, 2, label="y")
    newer_x, z = version(KEY_A, 3, label="x", parent=1, run=2), version(KEY_A, 4, label="z", run=2)
    assert moves_of(KEY_A, [newer_x, y, z], [z, newer_x, y, x]) == {"x": x, "z": None}
    assert moves_of(KEY_A, [newer_x, y, z], [z, newer_x, y, x], label="x") == {"x": x}


@pytest.mark.parametrize(
    ("asset", "latests", "history", "to", "words"),
    [
        (A, [], [], None, "nothing published"),
        (A, [A1], [A1], None, "its first version"),
        (A, [A2], [A2], None, "Retention has removed"),
        (A, [A2], [A2], "7", "has no materialization '7'"),
        (A, [A2], [HELD, A2], "9", "is quarantined"),
        (A, [A1], [A2, A1], "3", "is not older"),
        (A, [A2], [A2, version(KEY_A, 1, label="x")], "1", "partitioned or declared differently"),
        (model(mode=Mode.VIEW), [], [], None, "is a view"),
        (destination(WriteMode.REPLACE), [], [], None, "Roll back s/a"),
    ],
)
def test_what_cannot_be_rolled_back(asset, latests, history, to, words):
    with pytest.raises(PuppiError, match=words):
        moves_of(asset, latests, history, to)


def test_a_model_is_repointed_only_to_an_intact_published_version_of_the_same_inputs():
    old, new = version(B, 2, A1), version(B, 4, A2)
    assert [found for found, _ in walk([A, B], [A2, new], [new, old])["m/b"].repoint] == [old]
    for history, intact in (([new], True), ([new, old], False), ([new, attrs.evolve(old, sequence=None)], True)):
        assert walk([A, B], [A2, new], history, lambda found, intact=intact: intact)["m/b"].action == "rebuilt"


def test_a_version_with_todays_code_is_preferred():
    right, other_code, new = version(B, 2, A1), version(B, 4, A1, code_version="old"), version(B, 5, A2)
    assert walk([A, B], [A2, new], [new, other_code, right])["m/b"].repoint[0][0] == right


def test_a_rebuild_reaches_its_readers_and_an_unmoved_model_is_kept():
    c, unmoved = model("m/c", ["m/b"]), model("m/unmoved")
    b = version(B, 4, A2)
    latests = [A2, b, version(c, 5, b), version(unmoved, 2, A1)]
    actions = {key: step.action for key, step in walk([A, B, c, unmoved], latests, latests).items()}
    assert actions == {"m/b": "rebuilt", "m/c": "rebuilt", "m/unmoved": "kept"}


@pytest.mark.parametrize(
    ("asset", "action", "note"),
    [
        (model(mode=Mode.VIEW), "rebuilt", None),
        (destination(WriteMode.REPLACE), "rebuilt", None),
        (destination(WriteMode.MERGE), "rebuilt", None),
        (destination(WriteMode.MERGE, primary_key=("n",)), "rebuilt", "Rows whose keys"),
        (destination(WriteMode.MERGE, primary_key=("n",), delete_missing=True), "rebuilt", None),
        (destination(WriteMode.APPEND), "kept", "Rows that it ha"),
    ],
)
def test_views_and_destinations(asset, action, note):
    history = [version(asset, 4, A2), version(asset, 2, A1)]
    step = walk([A, asset], [A2, history[0]], history)[asset.key]
    assert (step.action, step.note and step.note[:15]) == (action, note)


def test_the_warning_that_the_next_run_undoes_it():
    assert "reads its source again" in next_run_warning(planner([A], A2), {None: A1})
    found = planner([A, B], A2, version(B, 5, A2))
    assert "have moved on" in next_run_warning(found, {None: version(B, 2, A1)})
    assert "has changed" in next_run_warning(found, {None: version(B, 4, A2, code_version="old")})
    assert next_run_warning(found, {None: version(B, 4, A2)}) is None
