"""The code of a declaration: its function or SQL, and its checks' functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

import attrs

from puppi.build import fields as read
from puppi.build.sources import Sources
from puppi.errors import PuppiError
from puppi.project.templates import expand_with_vars
from puppi.sdk.checks import Check
from puppi.sdk.declarations import Asset
from puppi.sql.dialect import quote
from puppi.sql.tokens import without_values


@attrs.frozen
class Code:
    """The parts of a declaration that the manifest cannot hold. `checks` has each check's function, or None."""

    function: Callable[..., Any] | None
    sql: str | None
    checks: tuple[Callable[..., Any] | None, ...]
    sql_file: str | None = None


def code_of(asset: Asset, sources: Sources) -> Code:
    given = asset._fields
    sql = given.get("sql")
    file, text = sources.sql(sql) if isinstance(sql, PurePath) else (None, sql if isinstance(sql, str) else None)
    checks = check_functions(asset)
    return Code(sql if callable(sql) else given.get("run"), text, checks, file)


def check_functions(asset: Asset) -> tuple[Callable[..., Any] | None, ...]:
    return tuple(check.function for check in checks_of(asset._fields))


def checks_of(given: Mapping[str, Any]) -> list[Check]:
    checks = read.items(given.get("checks") or [], "checks")
    for check in checks:
        if not isinstance(check, Check):
            raise PuppiError(f"`checks` holds {getattr(check, '__name__', check)!r}. Wrap it in check(...).")
    if given.get("schema") is not None and not any(check.kind == "schema_contract" for check in checks):
        checks.insert(0, Check("schema_contract", "block", None, {}))
    return checks


def query_of(code: Code) -> str | None:
    """Return declared SQL in the form of `AssetSpec.query`."""

    def stand_in(form: str, key: str, line: int) -> str:
        return " ('') " if form == "var" else quote(f"@{key}")

    return code.sql and without_values(expand_with_vars(code.sql, stand_in))
