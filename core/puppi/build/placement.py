"""Chooses the asset that each check runs with, so that what checks read never makes a cycle."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple


class Reader(NamedTuple):
    """A check: the asset that declares it, its name there, and the other assets that it reads."""

    owner: str
    name: str
    reads: tuple[str, ...]


def hosts_of(
    deps: Mapping[str, Collection[str]], checks: Sequence[Reader], rank: Callable[[str], Any] = str
) -> dict[Reader, str]:
    """Return the host of each check that cannot run with its owner. `deps` has the edges that rows travel along.

    A check waits for all that it reads. So it runs with an asset of which none of those is downstream: its owner if
    possible, or else one that it reads. Of several, that is the least by `rank`.
    """
    children: dict[str, set[str]] = {key: set() for key in deps}
    for key, upstreams in deps.items():
        for upstream in upstreams:
            children[upstream].add(key)

    def downstream(start: str) -> set[str]:
        seen, todo = set(), list(children[start])
        while todo:
            if (key := todo.pop()) not in seen:
                seen.add(key)
                todo += children[key]
        return seen

    def wait(host: str, keys: Collection[str]) -> None:
        for key in {*keys} - {host}:
            children[key].add(host)

    # Those that can stay go first, so that the edges of a moved check dislodge no other.
    moving = []
    for check in sorted(check for check in checks if check.reads):
        if downstream(check.owner).isdisjoint(check.reads):
            wait(check.owner, check.reads)
        else:
            moving.append(check)
    hosts = {}
    for check in moving:
        later = downstream(check.owner).intersection(check.reads)
        last = [key for key in later if downstream(key).isdisjoint(later - {key})]
        # There is none only if the rows' own edges make a cycle, which the build reports.
        hosts[check] = host = min(last or later, key=rank)
        wait(host, [check.owner, *check.reads])
    return hosts
