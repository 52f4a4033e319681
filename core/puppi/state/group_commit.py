"""Lets the writers that are waiting in one process share a transaction, and so one sync of the disk."""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

import sqlalchemy as sa


class _Queue:
    """A lock that is given in the order in which it was asked for."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._tickets: collections.deque[threading.Lock] = collections.deque()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        ticket = threading.Lock()
        with self._guard:
            if self._tickets:
                ticket.acquire()
            self._tickets.append(ticket)
        try:
            ticket.acquire()
            yield
        finally:
            with self._guard:
                was_first = self._tickets[0] is ticket
                self._tickets.remove(ticket)
                if was_first and self._tickets:
                    self._tickets[0].release()


class _Group:
    """An open transaction, and once it has ended, why it did not commit."""

    def __init__(self, transaction: AbstractContextManager[sa.Connection]) -> None:
        self._transaction, self.connection = transaction, transaction.__enter__()
        self.fault: BaseException | None = None

    def end(self, fault: BaseException | None = None) -> None:
        self.fault = fault
        try:
            self._transaction.__exit__(type(fault) if fault else None, fault, None)
        except BaseException as error:
            self.fault = fault or error


class GroupCommit:
    """Each writer's changes are all or nothing, and are durable before it goes on, as in a transaction of its own."""

    def __init__(self, begin: Callable[[], AbstractContextManager[sa.Connection]]) -> None:
        self._begin, self._queue = begin, _Queue()
        self._open: _Group | None = None

    @contextlib.contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self._queue.turn():
            is_first = self._open is None
            group = self._open = self._open or _Group(self._begin())
            with self._undoing(group, is_first):
                yield group.connection
        # At the back of the queue again, so that all who came meanwhile join before the commit.
        with self._queue.turn():
            if self._open is group:
                self._end()
        if group.fault:
            raise group.fault

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Keep every writer out, with no transaction open."""
        with self._queue.turn():
            self._end()
            yield

    @contextlib.contextmanager
    def _undoing(self, group: _Group, is_first: bool) -> Iterator[None]:
        """If the block fails, take back its changes and no other's. If that cannot be done, all have failed."""
        marked = False
        try:
            if not is_first:
                group.connection.exec_driver_sql("savepoint writer")
                marked = True
            yield
        except BaseException as fault:
            if not marked:
                self._end(fault)
            elif failure := _go_back(group.connection):
                self._end(fault if isinstance(fault, sa.exc.DBAPIError) else failure)
            raise

    def _end(self, fault: BaseException | None = None) -> None:
        group, self._open = self._open, None
        if group:
            group.end(fault)


def _go_back(connection: sa.Connection) -> Exception | None:
    """Take back the last writer's changes, or return why that failed."""
    try:
        connection.exec_driver_sql("rollback to savepoint writer")
    except sa.exc.SQLAlchemyError as error:
        return error
    return None
