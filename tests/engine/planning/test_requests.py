"""Which assets and partitions a request selects."""

import pytest

from puppi import PuppiError
from puppi.engine.planning.requests import Request, select
from puppi.project.manifest import Partitioning
from support.records import BY_KEY, DAILY, NOW, manifest, model, source

GRAPH = manifest(source(), source("s/z"), model(), model("m/c", ["m/b", "s/z"]))
HOURLY = source(partitioning=Partitioning("time", "hour"))


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ("", "m/b m/c s/a s/z"),
        ("m/b", "m/b"),
        ("+m/b", "m/b s/a"),
        ("m/b+", "m/b m/c"),
        ("+m/b+", "m/b m/c s/a"),
        ("s/* m/c", "m/c s/a s/z"),
    ],
)
def test_selection(patterns, expected):
    keys = select(GRAPH, patterns.split())
    assert sorted(keys) == expected.split()
    assert all(keys.index(dep) < keys.index(key) for key in keys for dep in GRAPH.by_key[key].deps if dep in keys)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"select": ("m/bb",)}, "Did you mean 'm/b'"),
        ({"full_refresh": True}, "needs a selection"),
        ({"jobs": 0}, "from 1 to 256"),
        ({"partitions": ("x",)}, "No selected asset is partitioned"),
    ],
)
def test_a_bad_request(fields, words):
    with pytest.raises(PuppiError, match=words):
        Request(**fields).selected_keys(GRAPH, NOW)


def test_a_day_stands_for_its_hours_that_have_begun():
    labels = Request(span=("2026-01-09", "2026-01-10")).labels(HOURLY, NOW)
    assert (labels[0], labels[-1], len(labels)) == ("2026-01-09T00", "2026-01-10T12", 37)


@pytest.mark.parametrize(
    ("partitioning", "span", "words"),
    [
        (DAILY, ("2026-01-02", "2026-01-01"), "Swap them"),
        (DAILY, ("2026-01-10", "2026-01-11"), "has not begun"),
        (DAILY, ("2026-1-1", "2026-01-02"), "is not a period"),
        (BY_KEY, ("a", "b"), "are for time partitions"),
    ],
)
def test_a_bad_range(partitioning, span, words):
    with pytest.raises(PuppiError, match=words):
        Request(span=span).labels(source(partitioning=partitioning), NOW)
    assert Request(span=span).labels_if_suited(source(partitioning=partitioning), NOW) == []
