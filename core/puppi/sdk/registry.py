"""The registry that collects what a pipeline declares while it loads."""

from __future__ import annotations

import contextlib
import contextvars
import sys
from collections.abc import Callable, Iterator

import attrs

from puppi.sdk.declarations import Asset, Group, Origin
from puppi.spi.connector import Connector
from puppi.spi.generation import Generation


@attrs.define
class Registry:
    assets: list[Asset] = attrs.field(factory=list)
    groups: list[Group] = attrs.field(factory=list)
    connectors: dict[str, Connector] = attrs.field(factory=dict)
    generators: list[tuple[Callable[[Generation], object], Origin]] = attrs.field(factory=list)


_current: contextvars.ContextVar[Registry | None] = contextvars.ContextVar("registry", default=None)


def current() -> Registry:
    """Return the registry being filled. Outside a load, such as in a user's unit test, declarations go nowhere."""
    return _current.get() or Registry()


@contextlib.contextmanager
def collecting() -> Iterator[Registry]:
    registry = Registry()
    token = _current.set(registry)
    try:
        yield registry
    finally:
        _current.reset(token)


def origin() -> Origin:
    frames: list[tuple[str, int]] = []
    frame = sys._getframe(1).f_back
    while frame and len(frames) < 30:
        if not frame.f_globals.get("__name__", "").startswith("puppi."):
            frames.append((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    return tuple(frames)
