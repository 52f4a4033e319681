"""Which materializations retention removes."""

import attrs

from puppi.engine.versions.retention import expired
from puppi.project.manifest import Retention
from puppi.state.records import scheme_of
from support.records import BY_KEY, source, version

A = source()
CHAIN = [version(A, n, parent=n - 1, created_at=n * 86_400) for n in range(1, 6)]


def gone(history, latest=5, scheme="", **retention):
    return sorted(expired(history, {latest}, Retention(**retention), scheme, 5 * 86_400))


def test_the_oldest_go_and_latest_counts():
    assert [gone(CHAIN, versions=count) for count in (1, 3, 5)] == [[1, 2, 3, 4], [1, 2], []]


def test_a_version_must_be_within_both_limits_and_latest_always_stays():
    assert gone(CHAIN, days=2) == [1, 2]
    assert gone(CHAIN, latest=1, days=0.5, versions=1) == [2, 3, 4, 5]


def test_rolled_back_versions_go_first_and_the_one_that_latest_replaced_last():
    history = [
        *CHAIN[:2],
        *(attrs.evolve(each, rolled_back=True) for each in CHAIN[2:4]),
        attrs.evolve(CHAIN[4], parent=1),
    ]
    assert [gone(history, versions=count) for count in (3, 2)] == [[3, 4], [2, 3, 4]]


def test_three_quarantined_versions_are_kept_beside_the_others():
    assert gone([*CHAIN[3:], *(version(A, n, sequence=None) for n in range(6, 11))], versions=2) == [6, 7]


def test_each_partition_has_its_own_count():
    split = source(partitioning=BY_KEY)
    history = [version(split, n, label=label) for n, label in enumerate("xxxy", 1)]
    assert expired(history, {3, 4}, Retention(versions=2), scheme_of(split), 0) == [1]


def test_a_retired_asset_keeps_only_its_latests():
    assert sorted(expired([*CHAIN, version(A, 6, sequence=None)], {5}, None, "", 0)) == [1, 2, 3, 4, 6]
