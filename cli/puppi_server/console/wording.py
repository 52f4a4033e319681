"""Puts the engine's requests and messages into the words of the console's forms."""

from __future__ import annotations

import re

from puppi.engine.planning.requests import Request
from puppi_server.console.labels import listed

_FIELDS = {
    "--from": "From",
    "--to": "To",
    "--partition": "Partition",
    "--force": "Force",
    "--full-refresh": "Full refresh",
    "--since": "Read again since",
    "--exclude": "Leave out",
}
# A whole command stays as it is, and so does the user's text.
_FLAG = re.compile(r"`[^`]*`|(?<!\w)'[^']*'|--[a-z-]+")


def without_flags(message: str | None) -> str:
    """Name the fields of the form for a run, in place of the command line's flags."""
    return _FLAG.sub(lambda match: f"“{_FIELDS[match[0]]}”" if match[0] in _FIELDS else match[0], message or "")


def options_of(request: Request) -> list[str]:
    """List all that sets a run apart from a plain one of the same selection."""
    options = [
        request.span and " to ".join(request.span),
        request.partitions and listed(request.partitions),
        "full refresh" if request.full_refresh else request.force and "forced",
        request.since is not None and f"read again since {request.since}",
        request.exclude and f"without {listed(request.exclude)}",
        request.failed and f"only what failed in {f'run {request.failed_in}' if request.failed_in else 'the last run'}",
    ]
    return [option for option in options if option]
