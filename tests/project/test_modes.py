"""What each mode's strategy plans, and what it refuses."""

import json

import pytest

from puppi.data.records import dump, load
from puppi.engine.planning.requests import Request
from puppi.engine.planning.situations import situation_of
from puppi.project.enums import COPY_MODES, Mode, Role, WriteMode
from puppi.project.modes import MODES, WRITE_MODES, modes_of, strategy_of
from puppi.project.modes.base import DeltaPlan, Situation
from puppi.project.modes.whole_copy import CopyPlan
from puppi.protocol.assignments import Allocation, Assignment, AttemptTask
from puppi.runtime.attempt import WRITERS
from puppi.spi.connector import Environment
from support.records import BY_KEY, destination, model, planner, source, version

LOG = source(mode=Mode.APPEND, cursor="n")
DELTAS = model(mode=Mode.INCREMENTAL, cursor="s/a")
L1, L2 = version(LOG, 1, commits=((1, 1),)), version(LOG, 3, commits=((1, 2),))


def asked(found, missing=(), **request):
    request = Request(**request)
    return strategy_of(found.asset), situation_of(found, found.unit(None, request), request, missing)


def plan_of(found, missing=(), **request):
    strategy, situation = asked(found, missing, **request)
    return strategy.plan(situation)


def test_every_mode_has_a_strategy_and_its_plan_a_writer():
    assert (list(MODES), list(WRITE_MODES)) == (list(Mode), list(WriteMode))
    assets = [source(mode=mode, role=MODES[mode].roles[0]) for mode in Mode] + list(map(destination, WriteMode))
    for asset in assets:
        plan = strategy_of(asset).plan(Situation(asset=asset))
        assert type(plan) in WRITERS
        assert (isinstance(plan, DeltaPlan), isinstance(plan, CopyPlan)) == (
            asset.yields_deltas,
            asset.mode in COPY_MODES,
        )
        task = AttemptTask(asset=asset, allocation=Allocation(data_prefix="a", data_name="b"), plan=plan)
        sent = Assignment(task=task, environment=Environment("e", "e"), project="", bundle="", entry="")
        assert load(json.loads(json.dumps(dump(sent))), Assignment) == sent


def test_the_default_modes():
    assert [modes_of(role)[:1] for role in Role] == [["full_refresh"], ["full_refresh"], ["table"], []]


@pytest.mark.parametrize(
    ("code_version", "missing", "force", "has_previous", "may_be_unchanged"),
    [
        ("now", (), False, True, True),
        ("old", (), False, True, False),
        ("now", (), True, True, False),
        ("now", {None}, False, False, False),
    ],
)
def test_when_equal_rows_are_no_change(code_version, missing, force, has_previous, may_be_unchanged):
    plan = plan_of(planner([source()], version(source(), 1, code_version=code_version)), missing, force=force)
    assert (plan.previous is not None, plan.may_be_unchanged) == (has_previous, may_be_unchanged)


def test_a_split_compares_only_partitions_that_are_stored_and_have_todays_code():
    split = source(partitioning=BY_KEY)
    latests = (
        version(split, 3, label="x"),
        version(split, 1, label="y", code_version="old"),
        version(split, 2, label="z"),
    )
    plan = plan_of(planner([split], *latests), missing={"z"})
    assert {label: found.content_hash for label, found in plan.previous_partitions.items()} == {
        "x": "hash 3",
        "y": None,
        "z": None,
    }
    assert plan.previous == latests[0].version


def test_an_append_source_extends_its_latest_unless_it_is_refreshed():
    found = planner([LOG], version(LOG, 1, code_version="old"))
    assert [
        plan_of(each, **flags).extends
        for each, flags in (
            (planner([LOG]), {}),
            (found, {}),
            (found, {"force": True}),
            (found, {"full_refresh": True}),
        )
    ] == [False, True, True, False]


def test_an_append_source_whose_data_is_missing_does_not_start_again_unasked():
    def refusal(asset, missing, **request):
        strategy, situation = asked(planner([asset], version(asset, 1)), missing, **request)
        return strategy.refusal(situation)

    assert "since its stored data is missing." in refusal(LOG, {None})
    assert [refusal(LOG, ()), refusal(LOG, {None}, full_refresh=True), refusal(source(), {None})] == [None] * 3


def test_an_incremental_model_reads_on_from_what_it_consumed():
    plan = plan_of(planner([LOG, DELTAS], L2, version(DELTAS, 2, L1)))
    assert (plan.extends, plan.consumed, plan.nothing_new) == (True, L1.table.history, False)
    assert plan_of(planner([LOG, DELTAS], L1, version(DELTAS, 2, L1)), force=True).nothing_new


@pytest.mark.parametrize(
    ("latests", "options", "cause"),
    [
        ([L2, version(DELTAS, 2, L1)], {"full_refresh": True}, "--full-refresh was given"),
        ([L2, version(DELTAS, 2, L1, code_version="old")], {}, "its code changed"),
        ([L1, version(DELTAS, 4, L2)], {}, "an input was rolled back"),
        ([version(LOG, 5, commits=((3, 3),)), version(DELTAS, 2, L1)], {}, "s/a does not extend what it consumed"),
        ([L2, version(DELTAS, 2, L1)], {"missing": {None}}, "its stored data is missing"),
    ],
)
def test_when_an_incremental_model_is_rebuilt(latests, options, cause):
    strategy, situation = asked(planner([LOG, DELTAS], *latests), **options)
    assert (strategy.plan(situation).extends, strategy.note(situation)) == (False, f"rebuilt in full, since {cause}")


def test_the_forecast_knows_that_a_whole_copy_is_no_delta():
    copy = version(source(), 1)
    strategy, situation = asked(planner([source(), DELTAS], copy, version(DELTAS, 2, copy)))
    assert strategy.forecast(situation, []) is None
    assert "s/a yields whole copies" in strategy.forecast(situation, [source()])


@pytest.mark.parametrize("write", WriteMode)
def test_only_an_append_destination_keeps_its_upstreams_replaced_rows(write):
    assert plan_of(planner([destination(write), LOG])).keep_superseded is (write is WriteMode.APPEND)


def test_a_destination_whose_declaration_changed_is_forced():
    merge = destination(WriteMode.MERGE)
    forced = [
        plan_of(planner([LOG, merge], L2, version(merge, 2, L1, code_version=code))).forced for code in ("now", "old")
    ]
    assert forced == [False, True]
