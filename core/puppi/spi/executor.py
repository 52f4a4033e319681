"""The interface of an executor plugin."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import attrs

from puppi.errors import PuppiError


@attrs.frozen(kw_only=True)
class Job:
    """One piece of work that an executor takes to a worker, such as an attempt."""

    # What the job is about, for messages. For an attempt it is the asset's key.
    asset: str
    # JSON for `Worker.run`. It holds secrets, so never log it.
    payload: dict[str, Any] = attrs.field(repr=False)
    # The seconds that it may take, counted from the worker's `started` message. None is no limit.
    timeout: float | None = None
    # The hash of the deployment, by which a `Site` on another machine knows it.
    digest: str = ""
    # The deployment's code as a zip, for `Site.add`.
    bundle: bytes = attrs.field(default=b"", repr=False)


class Cancelled(PuppiError):
    """The error that `Executor.run` raises when the run is cancelled while its job is under way."""


class Executor(ABC):
    """The means of running jobs in workers. Subclass it, and return one from the hook `puppi_executor`.

    The engine calls `run` from several threads at once.
    """

    # True when its workers do not see the engine's disk. Connections with paths must then be bound as `shared`.
    remote: bool = False

    def slots(self) -> int | None:
        """Count the jobs that can run at once, as the default of `--jobs`. None goes by the engine's cores."""
        return None

    def warm(self) -> None:  # noqa: B027 - optional
        """Start a worker if that is cheap, since a job may come soon. Do not wait for it."""

    @abstractmethod
    def run(self, job: Job, receive: Callable[[dict[str, Any]], Any], cancel: threading.Event) -> dict[str, Any]:
        """Return what `Worker.run(job.payload, send)` returns, and pass each message that it sends to `receive`.

        Sending a message with a true `durable` key must not return before `receive` has, and should return what
        `receive` did, which is JSON. Such a message or its reply may hold secrets, so never log either. A
        message's `waited` is seconds that the worker has spent waiting for another, which should not count as its time.

        Raise `PuppiError` if the worker dies or passes the timeout, and `Cancelled` soon after `cancel` is set. Never
        run a job twice: raise `TransientError`, and the engine tries again with a new one.
        """

    def close(self) -> None:  # noqa: B027 - optional
        """Stop the workers. It may be called twice."""
