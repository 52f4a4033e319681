"""Keeps secrets out of logs, errors and traces."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from puppi.spi.connector import Connection

MASK = "***"
# Masking anything shorter would garble ordinary text, and reveal the secret by doing so.
MIN_LENGTH = 4
_URL_PASSWORD = re.compile(r"://[^/:@]*:(.+)@|password=([^&\s]+)")


def _leaves(secret: str) -> list[str]:
    """List the text values inside a secret that is a JSON object."""
    found: list[str] = []
    with contextlib.suppress(ValueError, RecursionError):
        json.loads(
            secret, object_hook=lambda each: found.extend(value for value in each.values() if isinstance(value, str))
        )
    return found


class Redactor:
    """A mask for the secrets of some connections, in each form that they may be quoted in."""

    def __init__(self, connections: Iterable[Connection]) -> None:
        secrets = {secret for connection in connections for secret in connection.secrets.values()}
        secrets |= {leaf for secret in secrets for leaf in _leaves(secret)}
        for secret in list(secrets):
            secrets.update(line.strip() for line in secret.splitlines())
            for match in _URL_PASSWORD.finditer(secret):
                secrets.update((match[1] or match[2], unquote(match[1] or match[2])))
        forms = {
            form
            for secret in secrets
            if len(secret) >= MIN_LENGTH
            for form in (secret, quote(secret, ""), quote_plus(secret), repr(secret)[1:-1], json.dumps(secret)[1:-1])
        }
        self._pattern = re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True)))) if forms else None

    def text(self, text: str) -> str:
        """Mask the secrets in text, and escape what a database would refuse."""
        masked = self._pattern.sub(MASK, text) if self._pattern else text
        return masked.replace("\0", "\\0").encode(errors="backslashreplace").decode()

    def data(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self.data(key): self.data(item) for key, item in value.items()}
        return [self.data(item) for item in value] if isinstance(value, list | tuple) else value
