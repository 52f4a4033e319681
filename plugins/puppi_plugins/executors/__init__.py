"""The built-in executors: `local`, with worker processes on this machine, and `dask`."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping

from puppi import PuppiError, hookimpl
from puppi.plugin import Executor


@hookimpl
def puppi_executor(name: str, project: str, options: Mapping[str, str]) -> Executor | None:
    if name == "local":
        if options:
            raise PuppiError("--scheduler is for a cluster. Add --executor dask.")
        from puppi_plugins.executors.pool import ProcessPool

        return ProcessPool(project)
    if name != "dask":
        return None
    if not importlib.util.find_spec("distributed"):
        raise PuppiError("This needs Puppi's extra `dask`. Install it from a clone with `pip install '.[dask]'`.")
    from puppi_plugins.executors.cluster.executor import DaskExecutor

    return DaskExecutor(options.get("scheduler"))
