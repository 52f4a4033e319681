import graphlib
import random

import pytest

from puppi.build.placement import Reader, hosts_of


def graph(edges):
    """Each pair of letters is an upstream and its reader."""
    return {key: {edge[0] for edge in edges.split() if edge[1] == key} for key in "abcdef"}


@pytest.mark.parametrize(
    ("edges", "checks", "hosts"),
    [
        ("ab", "b:a a:c", {}),
        ("ab bc cd", "a:d", {"a": "d"}),
        ("ab bc", "a:bc", {"a": "c"}),
        ("ac cb", "a:bc", {"a": "b"}),
        ("ab ac", "a:bc", {"a": "b"}),
        ("ac", "a:bc", {"a": "c"}),
        ("", "a:b b:a", {"b": "a"}),
        ("", "a:b b:c c:a", {"c": "a"}),
        # The move of the first makes `c` an upstream of `b`, had the second not been placed already.
        ("ab", "a:bc c:b", {"a": "c"}),
    ],
)
def test_a_check_moves_only_to_avoid_a_cycle(edges, checks, hosts):
    readers = [Reader(each[0], "check", tuple(each[2:])) for each in checks.split()]
    assert {reader.owner: host for reader, host in hosts_of(graph(edges), readers).items()} == hosts


def test_any_checks_leave_no_cycle_whatever_their_order():
    for seed in range(300):
        rng = random.Random(seed)
        keys = rng.sample("abcdef", 6)
        deps = {key: {each for each in keys[:n] if rng.random() < 0.3} for n, key in enumerate(keys)}
        chosen = [rng.sample(keys, rng.randint(2, 4)) for _ in range(5)]
        readers = [Reader(owner, str(n), tuple(reads)) for n, (owner, *reads) in enumerate(chosen)]
        hosts = hosts_of(deps, readers)
        assert hosts == hosts_of(dict(reversed(deps.items())), readers[::-1])
        for reader in readers:
            host = hosts.get(reader, reader.owner)
            deps[host] |= {reader.owner, *reader.reads} - {host}
        graphlib.TopologicalSorter(deps).prepare()
