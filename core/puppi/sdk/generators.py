"""Declaring assets that are worked out from other files, when the project is built."""

from __future__ import annotations

from collections.abc import Callable

from puppi.sdk import registry
from puppi.spi.generation import Generation


def generate(function: Callable[[Generation], object]) -> None:
    """Have the build call `function(generation)` once the pipeline has loaded, to declare further assets.

    Workers never call it. So the assets that it declares can hold no function or `sql`: each needs a plugin's
    `producer`, and its checks must be of named kinds.
    """
    registry.current().generators.append((function, registry.origin()))
