"""The secrets that a client is given, and the means of keeping one that the service rotates."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from puppi.errors import PuppiError

MAX_SECRET_BYTES = 65_536


class Keeper:
    """The place where one connection's rotated secrets are kept. This one keeps nothing."""

    def lock(self) -> Mapping[str, str]:
        """Wait for the connection's lock, and return the newest values."""
        return {}

    def unlock(self) -> None:
        """Free the connection's lock."""

    def keep(self, name: str, value: str) -> None:
        """Mask a value, and store it durably."""

    def hide(self, value: str) -> None:
        """Mask a value in logs and errors."""


class Secrets(dict[str, str]):
    """A connection's secrets by field, as `client(config, secrets)` gets them.

    `Secrets(plain_dict)` makes one that keeps nothing, for a client that is constructed directly. Given another
    `Secrets`, it keeps values where that one does.
    """

    def __init__(self, values: Mapping[str, str] | Iterable[tuple[str, str]] = (), /) -> None:
        super().__init__(values)
        self._keeper: Keeper = values._keeper if isinstance(values, Secrets) else Keeper()
        self._turn: _Turn = values._turn if isinstance(values, Secrets) else _Turn()

    @contextlib.contextmanager
    def rotating(self) -> Iterator[None]:
        """Hold the connection's lock against other threads, attempts and workers, and read the newest values.

        Spend a single-use token inside this block, and give its successor to `rotate` before the block ends.
        """
        with self._turn.lock:
            outermost = not self._turn.depth
            if outermost:
                self._turn.newest.update(self._keeper.lock())
            self._turn.depth += 1
            try:
                self.update(self._turn.newest)
                yield
            finally:
                self._turn.depth -= 1
                if outermost:
                    self._keeper.unlock()

    def rotate(self, name: str, value: str) -> None:
        """Replace the secret field `name`. The value is masked, and is stored encrypted before this returns."""
        if not isinstance(name, str) or not isinstance(value, str):
            raise PuppiError("rotate() takes the name of a secret field and its new value, both as text.")
        if not 0 < len(value.encode(errors="surrogatepass")) <= MAX_SECRET_BYTES:
            self.hide(value)
            raise PuppiError(f"The new value of {name!r} is empty, or past the limit of {MAX_SECRET_BYTES:,} bytes.")
        self[name] = self._turn.newest[name] = value
        self._keeper.keep(name, value)

    def hide(self, value: str) -> None:
        """Mask a short-lived value, such as an access token, in logs and errors. It is not stored."""
        if not isinstance(value, str):
            raise PuppiError(f"hide() takes text, not {type(value).__name__}.")
        self._keeper.hide(value)

    def copy(self) -> Secrets:
        """Return a copy that shares this one's lock, and keeps rotated values in the same place."""
        return Secrets(self)

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> Secrets:
        return Secrets(self)

    def __reduce__(self) -> Any:
        # Another process cannot reach the keeper, so it gets a plain dict and not a `rotate` that loses values.
        return dict, (dict(self),)


class _Turn:
    """What the copies of one `Secrets` share: whose turn it is to rotate, and the newest values."""

    def __init__(self) -> None:
        self.lock, self.depth = threading.RLock(), 0
        self.newest: dict[str, str] = {}


def kept_by(keeper: Keeper, values: Mapping[str, str]) -> Secrets:
    """Make the `Secrets` of a connection whose rotated values go to `keeper`."""
    secrets = Secrets(dict(values))
    secrets._keeper = keeper
    return secrets
