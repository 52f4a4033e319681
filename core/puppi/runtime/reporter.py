"""Sends an attempt's logs, trace and progress to the engine."""

from __future__ import annotations

import contextlib
import contextvars
import io
import itertools
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

from puppi.data.json_text import jsonable
from puppi.errors import PuppiError, suggest
from puppi.protocol.redaction import Redactor

LEVELS = ("debug", "info", "warn", "error")
MAX_LINES = 20_000
MAX_LINE_LENGTH = 10_000
_SPAN: contextvars.ContextVar[int | None] = contextvars.ContextVar("span", default=None)


class Reporter:
    """The sender of a job's log lines and progress. It is also the `Telemetry` that a producer gets."""

    def __init__(self, send: Callable[[dict[str, Any]], None], redactor: Redactor) -> None:
        self.send, self._redactor = send, redactor
        self._lines = 0
        self._spans = itertools.count(1)
        self._last_progress = 0.0

    def log(self, message: object, level: str = "info") -> None:
        level = "warn" if level == "warning" else level
        if level not in LEVELS:
            raise PuppiError(f"{level!r} is not a log level.{suggest(level, LEVELS)}")
        self._line({"kind": "log", "level": level, "message": str(message)})

    def progress(self, rows: int) -> None:
        if (now := time.monotonic()) - self._last_progress > 0.2:
            self._last_progress = now
            self.send({"kind": "progress", "rows": rows})

    @contextlib.contextmanager
    def span(self, name: str, /, **attributes: Any) -> Iterator[None]:
        start, status, number = time.monotonic(), "error", next(self._spans)
        outer = _SPAN.set(number)
        try:
            yield
            status = "ok"
        finally:
            # A generator may end in another context than it began in.
            with contextlib.suppress(ValueError):
                _SPAN.reset(outer)
            self._trace("span", name, attributes, id=number, seconds=round(time.monotonic() - start, 6), status=status)

    def event(self, name: str, /, **attributes: Any) -> None:
        self._trace("event", name, attributes)

    def gauge(self, name: str, value: float, /, **attributes: Any) -> None:
        self._trace("gauge", name, attributes, value=jsonable(float(value)))

    def _trace(self, kind: str, name: str, attributes: dict[str, Any], **more: Any) -> None:
        data = {
            "type": kind,
            "parent": _SPAN.get(),
            **more,
            "attributes": {key: _plain(value) for key, value in attributes.items()},
        }
        self._line({"kind": "log", "level": "info", "message": str(name), "trace": self._redactor.data(data)})

    def _line(self, line: dict[str, Any]) -> None:
        self._lines += 1
        if self._lines == MAX_LINES:
            line = {"kind": "log", "level": "warn", "message": f"Lines past the first {MAX_LINES:,} are dropped."}
        if self._lines <= MAX_LINES:
            # Masked before it is cut, or half a secret could survive.
            self.send({**line, "message": self._redactor.text(line["message"])[:MAX_LINE_LENGTH]})

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        """Send `print` and `logging` to the attempt."""
        root, handler = logging.getLogger(), _Handler(self)
        level, others = root.level, [h for h in root.handlers if type(h) is logging.StreamHandler]
        root.handlers = [*(h for h in root.handlers if h not in others), handler]
        root.setLevel(min(level, logging.INFO))
        out, err = _Lines(self, "info"), _Lines(self, "warn")
        try:
            with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
                yield
        finally:
            out.finish()
            err.finish()
            root.handlers = [*(h for h in root.handlers if h is not handler), *others]
            root.setLevel(level)


def _plain(value: Any) -> Any:
    try:
        return jsonable(value)
    except ValueError:
        return repr(value)


class _Handler(logging.Handler):
    def __init__(self, reporter: Reporter) -> None:
        super().__init__()
        self._reporter = reporter

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._reporter.log(self.format(record), LEVELS[min(max(record.levelno // 10, 1), 4) - 1])
        except (TypeError, ValueError):
            self.handleError(record)


class _Lines(io.TextIOWrapper):
    """A text stream with a `buffer`, as libraries expect of standard output, that logs each line."""

    def __init__(self, reporter: Reporter, level: str) -> None:
        self._sink = _Sink(lambda text: reporter.log(text, level))
        super().__init__(self._sink, encoding="utf-8", errors="backslashreplace", write_through=True)

    def finish(self) -> None:
        self._sink.write(b"\n")


class _Sink(io.BytesIO):
    def __init__(self, log: Callable[[str], None]) -> None:
        super().__init__()
        self._log, self._pending = log, b""

    def write(self, data: Any) -> int:
        *lines, self._pending = (self._pending + bytes(data)).replace(b"\r", b"\n").split(b"\n")
        self._pending = self._pending[: 10 * MAX_LINE_LENGTH]
        for line in filter(None, lines):
            self._log(line.decode(errors="replace"))
        return len(data)

    def fileno(self) -> int:
        return 2
