"""What a standing failure holds up, which periods are due, and what repeats a run."""

import pytest

from puppi.engine.planning.blocks import Fault, blocked_by, period_range
from puppi.engine.planning.requests import Request, Trigger
from puppi.engine.planning.reruns import repeat_of
from puppi.state.records import AssetMetadata
from support.records import DAILY, NOW, manifest, model, planner, source, version

A, B = source(partitioning=DAILY), model(partitioning=DAILY)
WHOLE = model("m/whole", ["m/b"])
DAY = "2026-01-09"


@pytest.mark.parametrize(
    ("label", "seconds_later", "expected"),
    [
        (DAY, 1, {"m/b": [DAY], "m/whole": [None]}),
        (DAY, -1, {}),
        ("2026-01-10", -1, {"m/b": ["2026-01-10"]}),
        (None, 1, {"m/b": [None], "m/whole": [None]}),
    ],
)
def test_a_fault_blocks_what_has_not_run_since(label, seconds_later, expected):
    found = planner([A, B, WHOLE], version(A, 1, label=DAY), version(B, 2, label=DAY), version(WHOLE, 3))
    fault = Fault(asset="s/a", partition=label, status="failed", run="1", time=NOW.timestamp() + seconds_later)
    blocked = blocked_by(found.manifest, found.states, {"s/a": {label: fault}})
    assert blocked == {key: dict.fromkeys(labels, fault) for key, labels in expected.items()}


def test_periods_are_due_from_an_upstreams_first_run_until_now():
    found = planner([A, B], a=AssetMetadata(first_period="day=2026-01-03"))
    assert period_range(found.manifest, found.states, "m/b", NOW) == ("2026-01-03", "2026-01-10")


@pytest.mark.parametrize(
    "last",
    [
        Request(select=("s/a",), trigger=Trigger.SCHEDULE),
        Request(select=("s/a+",), full_refresh=True, failed=True, only=("s/a", "m/b")),
    ],
)
def test_a_repeat_selects_the_same_assets_and_names_no_more(last):
    request = repeat_of(graph := manifest(A, B, WHOLE), last, ["s/a", "m/b"])
    assert request == Request(select=("s/a+",), exclude=("m/whole",), full_refresh=last.full_refresh)
    assert request.selected_keys(graph, NOW) == ["s/a", "m/b"]
