"""What the validators of an asset and of its checks share."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from puppi.build.problems import Problems
from puppi.build.sources import Sources
from puppi.build.syntax import Trees
from puppi.discovery import Plugins
from puppi.errors import PuppiError
from puppi.project.enums import Types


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
    trees: Trees = attrs.field(factory=Trees)
    # The files of libraries that are too large to walk.
    given_up: set[str] = attrs.field(factory=set)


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
