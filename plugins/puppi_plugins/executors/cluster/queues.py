"""Messages between the engine and a task. They go through the scheduler, which is all that both are sure to reach."""

from __future__ import annotations

import contextlib
import json
import queue
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from typing import Any

import distributed

from puppi import TransientError

Message = dict[str, Any]
# Each side sends a heartbeat at least this often, and takes a longer silence for the other's death.
HEARTBEAT_SECONDS, SILENCE_SECONDS = 2, 30
_HANG_UP = ""


@contextlib.contextmanager
def translating_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, CancelledError, AttributeError, KeyError) as error:
        # The last two are how Dask shows a client that has closed, and a scheduler that has restarted.
        raise TransientError(f"The Dask scheduler was lost: {error}. Check that it is up.") from None


class Outbox:
    """The sending end of a queue on the scheduler. With `hangs_up`, closing it ends the wait of whoever reads it."""

    def __init__(self, client: Any, name: str, *, hangs_up: bool = True) -> None:
        self._hangs_up = hangs_up
        with translating_errors():
            self._queue: Any = distributed.Queue(name, client=client)  # type: ignore[no-untyped-call]

    def send(self, *messages: Message) -> None:
        with translating_errors():
            self._queue.put(json.dumps(messages))

    def close(self) -> None:
        with contextlib.suppress(Exception):
            if self._hangs_up:
                self._queue.put(_HANG_UP)
            self._queue.close()


class Inbox(Outbox):
    """The receiving end of a queue on the scheduler.

    A thread waits on it with no time limit, since the scheduler logs each wait that runs out as an error.
    """

    def __init__(self, client: Any, name: str) -> None:
        super().__init__(client, name)
        self.arrived: queue.SimpleQueue[Message] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def take(self, seconds: float) -> Message | None:
        try:
            return self.arrived.get(timeout=seconds)
        except queue.Empty:
            return None

    def _listen(self) -> None:
        with contextlib.suppress(Exception, CancelledError):
            while text := self._queue.get():
                for message in json.loads(text):
                    self.arrived.put(message)
        self.arrived.put({"kind": "gone"})
