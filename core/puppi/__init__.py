"""Puppi: data pipelines in which every write is a version.

The supported names are those of this module, `puppi.plugin`, `puppi.hookspecs` and `puppi.testing`.
"""

from puppi.errors import PuppiError, TransientError
from puppi.hookspecs import hookimpl
from puppi.project.partitions import Partition
from puppi.sdk.assets import destination, group, model, raw, snapshot, source
from puppi.sdk.checks import check
from puppi.sdk.config import define_config
from puppi.sdk.connectors import adapter
from puppi.sdk.declarations import Asset
from puppi.spi.check import CheckResult
from puppi.spi.client import Client, connect
from puppi.spi.context import CheckCtx, Ctx, QueryResult

__all__ = [
    "Asset",
    "CheckCtx",
    "CheckResult",
    "Client",
    "Ctx",
    "Partition",
    "PuppiError",
    "QueryResult",
    "TransientError",
    "adapter",
    "check",
    "connect",
    "define_config",
    "destination",
    "group",
    "hookimpl",
    "model",
    "raw",
    "snapshot",
    "source",
]
