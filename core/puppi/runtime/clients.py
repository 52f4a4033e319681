"""The clients of the connections that an attempt uses."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from typing import Any


class Clients:
    """The open clients of one attempt. Each connection's is opened at most once."""

    def __init__(self, open_client: Callable[[str], Any]) -> None:
        self._open_client = open_client
        self._clients: dict[str, Any] = {}

    def get(self, name: str) -> Any:
        if name not in self._clients:
            self._clients[name] = self._open_client(name)
        return self._clients[name]

    def close(self) -> None:
        """Close every client. One that fails to close may not have flushed, so that fails the attempt."""

        def close(client: Any) -> None:
            if inspect.iscoroutine(result := client.close()):
                import asyncio

                asyncio.run(result)

        with contextlib.ExitStack() as stack:
            for client in self._clients.values():
                if callable(getattr(client, "close", None)):
                    stack.callback(close, client)
            self._clients = {}
