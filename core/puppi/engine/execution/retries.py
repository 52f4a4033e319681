"""Tries work again after a transient fault."""

from __future__ import annotations

import random
import threading
from collections.abc import Callable
from typing import TypeVar

from puppi.errors import TransientError
from puppi.spi.executor import Cancelled

T = TypeVar("T")
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 60


def retry(
    work: Callable[[], T], retries: int, cancel: threading.Event, before_retry: Callable[[TransientError], None]
) -> T:
    """Call `work`, and again up to `retries` times while it raises `TransientError`, with a wait that doubles.

    `before_retry` is told of each fault that will be tried again, and may raise to stop that.
    """
    tries = 0
    while True:
        if cancel.is_set():
            raise Cancelled("The run was cancelled.")
        try:
            return work()
        except TransientError as error:
            if tries >= retries:
                raise
            before_retry(error)
        cancel.wait(min(_FIRST_WAIT * 2**tries, _LONGEST_WAIT) * random.uniform(0.8, 1.2))
        tries += 1
