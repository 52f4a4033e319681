"""Spares dbt's parser the work that it would do twice."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from dbt_common.clients.jinja import MacroFuzzEnvironment
from dbt_common.dataclass_schema import dbtClassMixin


@contextlib.contextmanager
def without_repeats() -> Iterator[None]:
    """dbt parses each macro for its name and again for its calls, and validates equal configs one by one."""
    parse, validate = MacroFuzzEnvironment.parse, vars(dbtClassMixin)["validate"]
    trees: dict[str, Any] = {}
    valid: set[tuple[type, str]] = set()

    def parse_once(environment: Any, source: str) -> Any:
        if source not in trees:
            trees[source] = parse(environment, source)
        return trees[source]

    def validate_once(kind: type, data: Any) -> None:
        if (seen := (kind, repr(data))) not in valid:
            validate.__func__(kind, data)
            valid.add(seen)

    MacroFuzzEnvironment.parse, dbtClassMixin.validate = parse_once, classmethod(validate_once)
    try:
        yield
    finally:
        MacroFuzzEnvironment.parse, dbtClassMixin.validate = parse, validate
