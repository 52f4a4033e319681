"""The built-in check kinds. Each is SQL, so none loops over rows in Python."""

from __future__ import annotations

from puppi import hookimpl
from puppi.plugin import CheckKind
from puppi_plugins.checks.contract import SchemaContract
from puppi_plugins.checks.custom import Custom
from puppi_plugins.checks.rows import AcceptedValues, NotNull, References, Unique
from puppi_plugins.checks.sql import Expression, Query
from puppi_plugins.checks.tables import Freshness, Volume


@hookimpl
def puppi_checks() -> list[CheckKind]:
    of_rows = [NotNull(), Unique(), AcceptedValues(), References(), Expression()]
    return [SchemaContract(), *of_rows, Volume(), Freshness(), Query(), Custom()]
