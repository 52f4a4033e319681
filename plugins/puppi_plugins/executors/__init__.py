"""The built-in executor: worker processes on this machine."""

from __future__ import annotations

from puppi import hookimpl
from puppi.plugin import Executor


@hookimpl
def puppi_executor(name: str, project: str) -> Executor | None:
    if name != "local":
        return None
    from puppi_plugins.executors.pool import ProcessPool

    return ProcessPool(project)
