"""The data files that a pipeline reads while it loads, such as its JSON settings."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import hashlib
import json
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from puppi.build.fingerprint.walker import normalize_sql
from puppi.build.libraries import is_user_code

_CODE = (".py", ".pyc", ".so", ".pyd")
_SETTINGS = (".json", ".toml", ".yaml", ".yml", ".ini", ".cfg", ".csv")
_SECRET = re.compile(
    r"(^|/)(\.[^./]|secrets/)|\.(env|pem|key|crt|p12|log)$"
    r"|(?<![a-z])(secrets?|credentials?|passwords?|token|api.?key|service.?account)(?![a-z])[^/]*$"
)
_MAX_PARSED_BYTES = 5_000_000


class Frame(NamedTuple):
    """A place in a user's code that led to a read. `function` is `<module>` at the top level."""

    file: str
    line: int
    function: str


class Reads:
    """The files that users' modules opened as they were imported, each with the frames that led there."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._frames: dict[Path, set[Frame]] = {}
        self._written: set[Path] = set()
        self._digests: dict[Path, str] = {}

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        _listen()
        token = _recorder.set(self)
        try:
            yield
        finally:
            _recorder.reset(token)

    def note(self, path: Path, flags: int) -> None:
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._written.add(path)
            return
        frames, frame = set(), sys._getframe().f_back
        while frame:
            if is_user_code(frame.f_code.co_filename):
                frames.add(Frame(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
            frame = frame.f_back
        self._frames.setdefault(path, set()).update(frames)

    def by(self, file: str) -> list[tuple[Path, Frame]]:
        """List the data that the code of one file read."""
        found = [(path, frame) for path, frames in self._frames.items() for frame in frames if frame.file == file]
        return [(path, frame) for path, frame in found if self.is_data(path)]

    def is_data(self, path: Path) -> bool:
        """Return whether a file may shape rows. Secrets, and what a machine or a library keeps for itself, do not."""
        if path in self._written or path.suffix in _CODE or not os.path.isfile(path):  # noqa: PTH113 - never raises
            return False
        if not (path.is_relative_to(self._root) or path.suffix in _SETTINGS) or not is_user_code(str(path)):
            return False
        return not _SECRET.search(Path(os.path.relpath(path, self._root)).as_posix().lower())

    def digest(self, path: Path) -> str:
        """Hash a file's content. Where its format is known, layout and comments are left out."""
        if path not in self._digests:
            try:
                with path.open("rb") as stream:
                    if path.stat().st_size > _MAX_PARSED_BYTES:
                        found = hashlib.file_digest(stream, "sha256")
                    else:
                        found = hashlib.sha256(_normalized(stream.read(), path.suffix))
                self._digests[path] = found.hexdigest()
            except OSError:
                self._digests[path] = "unreadable"
        return self._digests[path]


def _normalized(content: bytes, suffix: str) -> bytes:
    with contextlib.suppress(Exception):
        text = content.decode("utf-8-sig").replace("\r\n", "\n")
        content = text.encode()
        if suffix == ".json":
            return json.dumps(json.loads(text, parse_float=lambda digits: [0, digits])).encode()
        if suffix == ".toml":
            return json.dumps(tomllib.loads(text, parse_float=lambda digits: (0, digits)), default=str).encode()
        if suffix == ".sql":
            return normalize_sql(text).encode()
        if suffix in (".yaml", ".yml") and (yaml := sys.modules.get("yaml")):
            return str(yaml.serialize_all(yaml.compose_all(text, yaml.SafeLoader), canonical=True)).encode()
    return content


_recorder: contextvars.ContextVar[Reads | None] = contextvars.ContextVar("reads", default=None)


@functools.cache
def _listen() -> None:
    # Once, since an audit hook cannot be removed.
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and (reads := _recorder.get()) and not isinstance(arguments[0], int):
        # A fault here would be raised from the user's own `open`.
        with contextlib.suppress(Exception):
            if not (name := os.fsdecode(arguments[0])).endswith(_CODE):
                reads.note(Path(os.path.abspath(name)), arguments[2])  # noqa: PTH100 - links stay as they are named
