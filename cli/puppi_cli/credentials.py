"""The lookup of the API token that a command sends."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from urllib.parse import urlsplit

LOOPBACK = ("127.0.0.1", "localhost", "::1")


def token_file(port: int) -> Path:
    """Return the file in which a server on this machine leaves its generated token, while it holds that port."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "puppi", f"{port}.token")


def find_token(url: str) -> str | None:
    if token := os.environ.get("PUPPI_API_TOKEN", "").strip():
        return token
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        if (parts := urlsplit(url)).hostname in LOOPBACK and parts.port:
            return token_file(parts.port).read_text().strip()
    return None
