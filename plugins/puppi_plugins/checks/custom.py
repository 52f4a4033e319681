"""A check that is the user's own function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from puppi import CheckResult, Partition, PuppiError, QueryResult
from puppi.plugin import CheckKind, CheckSubject, key_of
from puppi_plugins.checks.common import expect_options


class Custom(CheckKind):
    """The check that calls a user's function."""

    name = "custom"

    def validate(self, options: Mapping[str, Any]) -> dict[str, Any]:
        expect_options(self.name, options, (), ("deps",))
        # The build has added the keys that the function names.
        return dict(options)

    def dependencies(self, options: Mapping[str, Any]) -> Sequence[str]:
        return list(options.get("deps", ()))

    def run(self, subject: CheckSubject, options: Mapping[str, Any]) -> CheckResult:
        assert subject.function
        result = subject.function(_Context(subject))
        if inspect.iscoroutine(result):
            import asyncio

            result = asyncio.run(result)
        if isinstance(result, CheckResult):
            return result
        # NumPy's own bool is named "bool" or "bool_".
        if not type(result).__name__.startswith("bool"):
            raise PuppiError(f"It returned a {type(result).__name__}. Return True, False or a CheckResult.")
        return CheckResult(bool(result))


class _Rows:
    def __init__(self, subject: CheckSubject) -> None:
        self._subject = subject

    @functools.cached_property
    def _result(self) -> QueryResult[dict[str, Any]]:
        return self._subject.query(f"select * from {self._subject.output}")

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self._result)

    def __len__(self) -> int:
        return self._subject.row_count


class _Context:
    def __init__(self, subject: CheckSubject) -> None:
        self._subject = subject
        self.rows: Iterable[dict[str, Any]] = _Rows(subject)

    @property
    def output(self) -> str:
        return self._subject.output

    @property
    def partition(self) -> Partition | None:
        return self._subject.partition

    @property
    def environment(self) -> str:
        return self._subject.environment_name

    def var(self, name: str) -> Any:
        return self._subject.var(name)

    def input(self, key: Any) -> str:
        return self._subject.input(key_of(key))

    def query(self, sql: str, params: Sequence[Any] | None = None) -> QueryResult[dict[str, Any]]:
        return self._subject.query(sql, params)

    def log(self, message: object, level: str = "info") -> None:
        self._subject.log(message, level)
