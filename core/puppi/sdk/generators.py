"""Declaring assets that are worked out from other files, when the project is built."""

from __future__ import annotations

from collections.abc import Callable

from puppi.sdk import registry
from puppi.spi.generation import Generation


def generate(function: Callable[[Generation], object]) -> None:
    """Have the build call a function once the pipeline has loaded, to declare further assets.

    Workers never call it. So what it declares must have a plugin's `producer` and kinds of check, and no functions.
    """
    registry.current().generators.append((function, registry.origin()))
