"""What a turn blocks, skips and sends to a worker."""

import pytest

from puppi.engine.planning.requests import Request
from puppi.engine.planning.turns import TurnPlan, blocking_cause, plan_turn, units_of_turn
from puppi.project.enums import WriteMode
from puppi.project.manifest import CheckSpec
from puppi.state.records import AssetMetadata, partition_set_of
from puppi.state.statuses import AttemptStatus
from support.records import BY_KEY, NOW, destination, inputs, model, planner, source, version

A, B = source(), model()
A1 = version(A, 1)
KEY_A, KEY_B = source(partitioning=BY_KEY), model(partitioning=BY_KEY)
FRESHNESS = (CheckSpec("freshness", "freshness", "block", {}, always=True),)


def planned(found, missing=(), failures=None):
    return plan_turn(found, units_of_turn(found, Request(), NOW, missing, failures or {}), failures or {})


def test_a_current_model_is_skipped():
    assert planned(planner([A, B], A1, version(B, 2, A1))) == TurnPlan(blocked=[], current=[None], work=[])


def test_a_check_that_always_runs_takes_a_worker_but_no_producer():
    plan = planned(planner([A, model(checks=FRESHNESS)], A1, version(B, 2, A1)))
    assert (plan.current, [unit.due for unit in plan.work]) == ([], [False])
    delivery = destination(WriteMode.REPLACE, checks=FRESHNESS)
    assert planned(planner([A, delivery], A1, version(delivery, 2, A1))).current == [None]


@pytest.mark.parametrize(
    ("asset", "code_version", "note"),
    [
        (B, "now", "its stored data is missing"),
        (B, "old", None),
        (destination(WriteMode.MERGE), "now", "its target does not hold the last delivery"),
    ],
)
def test_missing_data_is_built_again(asset, code_version, note):
    (unit,) = planned(planner([A, asset], A1, version(asset, 2, A1, code_version=code_version)), missing={None}).work
    assert (unit.due, unit.note) == (True, note)


def test_a_split_is_skipped_or_built_as_a_whole():
    complete = AssetMetadata(partition_set=partition_set_of(KEY_B, inputs(A1)))
    found = planner([A, KEY_B], A1, version(KEY_B, 2, A1, label="x"), version(KEY_B, 3, A1, label="y"), b=complete)
    assert planned(found).current == ["x", "y"]
    assert [(unit.label, unit.due) for unit in planned(found, missing={"y"}).work] == [(None, True)]
    assert planned(planner([A, KEY_B], A1, b=complete)).has_no_partitions


def test_a_failed_partition_blocks_only_its_own_when_aligned():
    x, failures = version(KEY_A, 1, label="x"), {"s/a": {"y": AttemptStatus.QUARANTINED}}
    plan = planned(planner([KEY_A, KEY_B], x), failures=failures)
    assert [unit.label for unit in plan.work] == ["x"]
    assert [(each.label, each.cause) for each in plan.blocked] == [("y", "Its upstream s/a [y] was quarantined.")]
    assert blocking_cause(planner([KEY_A, B], x), failures) == "Its upstream s/a [y] was quarantined."


def test_an_upstream_that_failed_or_has_no_data_blocks():
    assert blocking_cause(planner([A, B], A1), {"s/a": {None: AttemptStatus.FAILED}}) == "Its upstream s/a failed."
    (blocked,) = planned(planner([A, B])).blocked
    assert blocked.cause == "Its upstream s/a has no data yet. Include it: `puppi run +m/b`."
