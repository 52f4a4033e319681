"""Publishes together the attempts at one asset's partitions that end while another is being published."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager

import attrs

from puppi.engine.versions.candidates import Candidate, Confirmation
from puppi.errors import TransientError
from puppi.state.records import PartitionSet
from puppi.state.store import Transaction


@attrs.define(kw_only=True, eq=False)
class Publication:
    """The arguments of one call of `Publisher.publish`, and how it ended."""

    scheme: str
    candidates: Sequence[Candidate]
    unchanged: Sequence[Confirmation]
    partition_set: PartitionSet | None
    also: Callable[[Transaction, Mapping[str | None, int]], None]
    is_done: bool = False
    fault: BaseException | None = None


class Publications:
    """The publications that wait for an asset's `mutex`."""

    def __init__(self, mutex: AbstractContextManager[object]) -> None:
        self._mutex = mutex
        self._waiting: collections.deque[Publication] = collections.deque()

    def make(
        self, own: Publication, publish: Callable[[Sequence[Publication]], None], moves: Callable[[], int]
    ) -> None:
        """Return once a publication is made, by this thread or another, or raise its fault.

        `publish` makes several in one transaction, and `moves` counts the transactions that have committed.
        """
        self._waiting.append(own)
        with self._mutex:
            while not own.is_done:
                batch = [self._waiting.popleft()]
                while self._waiting and _can_join(batch, self._waiting[0]):
                    batch.append(self._waiting.popleft())
                before = moves()
                fault = _try(batch, publish)
                # One by one, each gets its own answer. After a transient fault, the commit may have been made.
                if fault and len(batch) > 1 and moves() == before and not isinstance(fault, TransientError):
                    for each in batch:
                        _try([each], publish)
        if own.fault:
            raise own.fault


def _can_join(batch: Sequence[Publication], other: Publication) -> bool:
    """Say whether each is of one partition, all with the same columns, so that none could refuse another."""
    pair = batch[0], other
    if any(each.partition_set or len(each.candidates) + len(each.unchanged) != 1 for each in pair):
        return False
    versions = [each.candidates[0].content.version if each.candidates else each.unchanged[0].version for each in pair]
    return other.scheme == batch[0].scheme and len({each.table and each.table.columns for each in versions}) == 1


def _try(batch: Sequence[Publication], publish: Callable[[Sequence[Publication]], None]) -> BaseException | None:
    fault = None
    try:
        publish(batch)
    except BaseException as error:
        fault = error
    for each in batch:
        each.is_done, each.fault = True, fault
    return fault
