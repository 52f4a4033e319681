"""What the validators of an asset and of its checks share."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from puppi.build.problems import Problems
from puppi.build.sources import Sources
from puppi.build.sql_lines import place_of_line
from puppi.build.syntax import Trees
from puppi.discovery import Plugins
from puppi.errors import PuppiError
from puppi.project.enums import Types
from puppi.project.templates import quoted_vars
from puppi.project.variables import expect_declared


@attrs.frozen
class ProjectContext:
    """The project that a declaration is validated against. `connections` is None if any name will do, as in a test."""

    sources: Sources
    plugins: Plugins
    problems: Problems
    connections: Mapping[str, Any] | None = None
    storages: Mapping[str, str] = attrs.field(factory=dict)
    groups: Mapping[str, str] = attrs.field(factory=dict)
    types: Types | None = None
    # None if any name will do.
    vars: Mapping[str, Any] | None = None
    trees: Trees = attrs.field(factory=Trees)
    # The files of libraries that are too large to walk.
    given_up: set[str] = attrs.field(factory=set)

    def expect_var(self, name: object) -> None:
        if self.vars is not None:
            expect_declared(name, self.vars)

    def warn_of_quoted_vars(self, key: str, sql: str, file: str | None, location: str) -> None:
        for line in quoted_vars(sql):
            self.problems.warn(
                place_of_line(sql, line, file, self.sources, location),
                f"{key!r}: {{{{ var(...) }}}} stands inside quotes, so it stays as that text. It is a whole literal: "
                "remove the quotes, and use || to join it to other text.",
            )


def plugin_options(validate: Callable[[Mapping[str, Any]], dict[str, Any]], options: object) -> dict[str, Any]:
    if not isinstance(options, Mapping):
        raise PuppiError("`options` must be a dict.")
    try:
        return dict(json.loads(json.dumps(validate(options), allow_nan=False)))
    except (TypeError, ValueError, KeyError) as error:
        raise PuppiError(f"The options {dict(options)!r} are not valid: {error!r}. Correct them.") from None


def expect_one_argument(function: Any, subject: str) -> None:
    try:
        inspect.signature(function, follow_wrapped=False).bind(None)
    except TypeError:
        raise PuppiError(f"{subject} must be a function that takes one argument, its context.") from None
    except ValueError:
        pass
