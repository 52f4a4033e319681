"""Rendering templates as responses.

Every value is escaped, and the security policy lets no other script or style in.
"""

from __future__ import annotations

import datetime as dt
import functools
import hashlib
from pathlib import Path
from typing import Any

import jinja2
from litestar import Response

from puppi_cli.output import count
from puppi_cli.progress import in_words
from puppi_cli.terminal import printable
from puppi_server.console import cells
from puppi_server.console.labels import named, spell_partition
from puppi_server.console.wording import options_of, without_flags

_HERE = Path(__file__).parent
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}


def render(template: str, status: int = 200, /, **values: Any) -> Response[Any]:
    text = _templates().get_template(f"{template}.html").render(values)
    return Response(text.encode(errors="replace"), status_code=status, media_type="text/html", headers=HEADERS)


def redirect(path: str) -> Response[Any]:
    return Response(b"", status_code=303, media_type="text/html", headers={**HEADERS, "Location": path})


def fault_page(status: int, message: str) -> Response[Any]:
    return render("fault", status, context=None, status=status, message=message)


@functools.cache
def static_files() -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in (_HERE / "static").iterdir()}


@functools.cache
def _static(name: str) -> str:
    return f"/static/{name}?v={hashlib.sha256(static_files()[name]).hexdigest()[:10]}"


def seconds_between(start: str, end: str | None) -> float:
    """Return the seconds from one ISO 8601 time to another, or until now if there is no `end`."""
    until = dt.datetime.fromisoformat(end) if end else dt.datetime.now(dt.UTC)
    return max((until - dt.datetime.fromisoformat(start)).total_seconds(), 0)


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def _visible(value: Any) -> Any:
    """Escape the characters that would hide or reorder text. Markup, a subclass of str, is our own and is kept."""
    return printable(value) if type(value) is str else "" if value is None else value


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"number": "{:,}".format, "counted": count, "duration": duration, "cell": cells.cell}
    templates.filters |= {
        "in_words": in_words,
        "without_flags": without_flags,
        "partition": spell_partition,
        "options": options_of,
    }
    templates.globals |= {"static": _static, "named": named, "seconds_between": seconds_between, "cells": cells}
    return templates
