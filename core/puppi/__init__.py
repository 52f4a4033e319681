"""Puppi: data pipelines in which every write is a version.

The supported names are those of this module, `puppi.plugin`, `puppi.hookspecs` and `puppi.testing`.
"""

from puppi.contracts.checks import CheckResult
from puppi.contracts.context import CheckCtx, Ctx, Partition, QueryResult
from puppi.contracts.errors import PuppiError, TransientError
from puppi.hookspecs import hookimpl
from puppi.sdk.assets import Asset, destination, group, model, raw, source
from puppi.sdk.checks import check
from puppi.sdk.config import define_config
from puppi.sdk.connectors import adapter

__all__ = [
    "Asset",
    "CheckCtx",
    "CheckResult",
    "Ctx",
    "Partition",
    "PuppiError",
    "QueryResult",
    "TransientError",
    "adapter",
    "check",
    "define_config",
    "destination",
    "group",
    "hookimpl",
    "model",
    "raw",
    "source",
]
