"""Gives erasures what they need of a host, and finishes any that are left before other work begins."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from puppi.data.records import dump
from puppi.engine.execution.workers import Workers
from puppi.engine.hosting.deployments import make_active
from puppi.engine.hosting.host import Host
from puppi.engine.planning.requests import Request
from puppi.protocol.events import Event
from puppi.state.erasures import Erasure
from puppi.state.store import Transaction

if TYPE_CHECKING:
    from puppi.engine.erasure.eraser import Eraser


def eraser_of(
    host: Host, workers: Workers, observe: Callable[[Event], None], cancel: threading.Event, asked_by: str | None = None
) -> Eraser:
    from puppi.engine.erasure.eraser import Eraser
    from puppi.engine.hosting.previews import previews_of
    from puppi.engine.previews.erasure import ErasedPreviews

    def add_run(state: Transaction, request: Request, keys: Sequence[str]) -> int:
        deployment = workers.deployment.number or make_active(host, state, workers.deployment)
        return state.journal.add_run(deployment, dump(request), keys, host.owner, asked_by)

    return Eraser(
        workers=workers,
        add_run=add_run,
        clear_up=host.fail_orphaned_runs,
        previews=ErasedPreviews(lambda: previews_of(host, workers.workspace, cancel)),
        observe=observe,
        cancel=cancel,
    )


def finish_erasures(host: Host, workers: Workers, cancel: threading.Event) -> list[Erasure]:
    """Finish what erasures have left, as far as that can be done, and return those that are still unfinished."""
    with workers.workspace.store.reading() as state:
        if not state.erasures.unfinished():
            return []
    return eraser_of(host, workers, lambda event: None, cancel).finish()
