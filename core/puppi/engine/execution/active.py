"""What all the turns and attempts of a run share."""

from __future__ import annotations

import threading

import attrs

from puppi.engine.execution.crowd import Crowd
from puppi.engine.execution.recorder import Recorder
from puppi.engine.execution.waits import Waits
from puppi.engine.execution.workers import Workers
from puppi.engine.planning.requests import Request
from puppi.engine.versions.workspace import Workspace
from puppi.project.manifest import Manifest
from puppi.spi.executor import Executor


@attrs.frozen(kw_only=True, eq=False)
class ActiveRun:
    workers: Workers
    request: Request
    recorder: Recorder
    executor: Executor
    cancel: threading.Event
    # How many attempts may be in workers at once, and the semaphore that holds them to it.
    jobs: int
    slots: threading.Semaphore
    crowd: Crowd
    waits: Waits

    @property
    def workspace(self) -> Workspace:
        return self.workers.workspace

    @property
    def manifest(self) -> Manifest:
        return self.workers.manifest
