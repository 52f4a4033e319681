"""A project's `vars`: their values in an environment, and how SQL spells them."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from puppi.data.versions import variable_hash
from puppi.errors import PuppiError, suggest

_MAX_BYTES = 100_000
_KINDS = {bool: "true or false", int: "a number", float: "a number", str: "text", list: "a list", dict: "an object"}


@attrs.frozen
class Variables:
    """The declared `defaults`, and an environment's `overrides` of them. An override may be text as it was typed."""

    defaults: dict[str, Any] = attrs.field(factory=dict)
    overrides: dict[str, Any] = attrs.field(factory=dict)

    def value(self, name: str) -> Any:
        """Return a variable's value. Raise if it is not declared, or its override is not of its default's kind."""
        expect_declared(name, self.defaults)
        default = self.defaults[name]
        value = given = self.overrides.get(name, default)
        if default is None or value is None:
            return value
        if isinstance(given, str) and not isinstance(default, str):
            with contextlib.suppress(ValueError, RecursionError):
                parsed = json.loads(given.lower() if isinstance(default, bool) else given)
                value = json.loads(json.dumps(parsed, allow_nan=False))
        if value is not None and _KINDS[type(value)] != (kind := _KINDS[type(default)]):
            raise PuppiError(
                f"The variable {name!r} is set to {given!r}, and must be {kind}, like its default "
                f"{json.dumps(default, ensure_ascii=False)}. Correct that in the bindings, or with `puppi env var`."
            )
        return value

    def hash(self, name: str) -> str:
        """Hash a variable's value, for `Version.vars`. That of one with no valid value is empty."""
        try:
            return variable_hash(name, json.dumps(self.value(name)))
        except PuppiError:
            return ""

    def changed(self, read: Mapping[str, str]) -> list[str]:
        """List those of a version's `vars` that now have other values."""
        return [name for name, then in read.items() if self.hash(name) != then]

    def spelled(self) -> str:
        """Spell all the values, for a hash that any change must alter. With no variables it is empty."""
        return "".join(map(self.hash, sorted(self.defaults)))

    def check(self) -> None:
        """Raise if the override of a declared variable does not suit it."""
        for name in self.overrides.keys() & self.defaults.keys():
            self.value(name)


def storable(given: Mapping[Any, Any]) -> dict[str, Any]:
    """Validate the names and values of some variables, and return them as JSON."""
    found = {}
    for name, value in given.items():
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,99}", name):
            raise PuppiError(f"{name!r} cannot name a variable. Use up to 100 letters, digits, '_', '-' and '.'.")
        try:
            found[name] = json.loads(json.dumps(value, allow_nan=False, ensure_ascii=False).encode())
        except (TypeError, ValueError, RecursionError):
            raise PuppiError(
                f"The variable {name!r} is {value!r}. Use text, a number, True, False, None, or a list or dict of "
                "those. Write a date as text, like '2026-01-31'."
            ) from None
    if len(json.dumps(found)) > _MAX_BYTES:
        raise PuppiError(
            f"The variables are over {_MAX_BYTES:,} bytes, which is the limit. Load such data as a source."
        )
    return found


def expect_declared(name: object, declared: Mapping[str, Any]) -> None:
    if not isinstance(name, str) or name not in declared:
        remedy = suggest(name, declared) or " Declare it with define_config(vars={...})."
        raise PuppiError(f"There is no variable {name!r}.{remedy}")


def sql_literal(name: str, value: Any, quote_text: Callable[[str], str]) -> str:
    """Spell a variable's value in SQL. A list is in parentheses, to follow `in`."""

    def scalar(each: Any) -> str:
        if isinstance(each, list | dict) or (isinstance(each, str) and "\0" in each):
            raise PuppiError(f"The variable {name!r} holds {each!r}, which has no SQL literal. Read it with ctx.var.")
        text = quote_text(each) if isinstance(each, str) else json.dumps(each)
        # After a minus sign, another would begin a comment.
        return f"({text})" if text.startswith("-") else text

    # With spaces, so that it never runs into a word or a quote beside it.
    return f" ({', '.join(map(scalar, value))}) " if value and isinstance(value, list) else f" {scalar(value)} "
