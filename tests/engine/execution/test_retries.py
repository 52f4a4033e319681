"""The one retry loop."""

import threading

import pytest

from puppi import PuppiError
from puppi.engine.execution.retries import retry
from puppi.errors import TransientError
from puppi.spi.executor import Cancelled


class Waits(threading.Event):
    """A cancel flag that notes each wait, and takes no time over it."""

    def __init__(self):
        super().__init__()
        self.seconds = []

    def wait(self, timeout):
        self.seconds.append(timeout)


def failing(*errors):
    left = list(errors)

    def work():
        if left:
            raise left.pop(0)
        return "done"

    return work


def test_the_wait_doubles_from_half_a_second_up_to_a_minute():
    cancel, told = Waits(), []
    assert retry(failing(*[TransientError()] * 9), 9, cancel, told.append) == "done"
    assert (cancel.seconds, len(told)) == (pytest.approx([0.5, 1, 2, 4, 8, 16, 32, 60, 60], rel=0.21), 9)


@pytest.mark.parametrize(
    ("errors", "tries"), [([TransientError("a")] * 2 + [TransientError("last")], 2), ([PuppiError("last")], 0)]
)
def test_the_last_fault_is_raised(errors, tries):
    told = []
    with pytest.raises(PuppiError, match="last"):
        retry(failing(*errors), 2, Waits(), told.append)
    assert len(told) == tries


def test_a_cancel_stops_the_next_try():
    cancel = Waits()
    with pytest.raises(Cancelled):
        retry(failing(TransientError()), 5, cancel, lambda error: cancel.set())
