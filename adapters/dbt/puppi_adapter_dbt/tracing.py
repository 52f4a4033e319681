"""Notes what dbt uses as it renders: macros, vars, variables of the environment, and the target's name."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs
from dbt.clients.jinja import MacroGenerator
from dbt.context.base import Var

_INTERNAL_PACKAGES = ("dbt", "dbt_duckdb", "dbt_postgres")


@attrs.define(eq=False)
class Trace:
    """What rendering has used of the project and of the environment."""

    # By id: the text of each macro that is not dbt's own.
    macros: dict[str, str] = attrs.field(factory=dict)
    vars: dict[str, Any] = attrs.field(factory=dict)
    variables: dict[str, str | None] = attrs.field(factory=dict)
    reads_target_name: bool = False
    # What macros have logged, each as a level and a message.
    messages: list[tuple[str, str]] = attrs.field(factory=list)


_current = Trace()


def new_trace() -> Trace:
    """Start the trace that is filled from now on."""
    global _current
    _current = Trace()
    return _current


def is_internal(macro: Any) -> bool:
    return macro.package_name in _INTERNAL_PACKAGES


def note_event(event: Any) -> None:
    # What a later release of dbt will change is no concern of a run.
    if event.info.level == "warn" and not re.search("Deprecat|BehaviorChange", event.info.name):
        _current.messages.append(("warn", event.info.msg.removeprefix("[WARNING]: ")))
    elif event.info.name in ("JinjaLogInfo", "PrintEvent"):
        _current.messages.append(("info", event.info.msg))


class TracedVariables(Mapping[str, str]):
    """The environment, which notes each variable that is asked for by name."""

    def __getitem__(self, name: str) -> str:
        # dbt itself asks for that one, in a partial parse.
        if name != "DBT_PP_TEST":
            _current.variables[name] = os.environ.get(name)
        return os.environ[name]

    def __iter__(self) -> Iterator[str]:
        return iter(os.environ)

    def __len__(self) -> int:
        return len(os.environ)

    def items(self) -> Any:
        return os.environ.items()


class TracedTarget(dict[str, Any]):
    """Jinja's `target`, whose name differs between environments."""

    def __getitem__(self, field: str) -> Any:
        _current.reads_target_name |= field in ("name", "target_name")
        return super().__getitem__(field)

    def get(self, field: str, default: Any = None) -> Any:
        try:
            return self[field]
        except KeyError:
            return default


def _traced(kind: type, method: str, note: Callable[..., None]) -> None:
    original = getattr(kind, method)

    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        note(self, *arguments, **keywords)
        return original(self, *arguments, **keywords)

    setattr(kind, method, call)


def _note_macro(generator: Any, /, *arguments: Any, **keywords: Any) -> None:
    if not is_internal(generator.macro):
        _current.macros[generator.macro.unique_id] = generator.macro.macro_sql


def _note_var(var: Any, var_name: Any) -> None:
    if isinstance(var_name, str):
        _current.vars[var_name] = var._merged.get(var_name)


_traced(MacroGenerator, "call_macro", _note_macro)
_traced(Var, "has_var", _note_var)
