"""Turns what dlt raises into what Puppi reports."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import requests
from dlt.common.configuration.exceptions import ConfigFieldMissingException, ValueNotSecretException, flatten_traces
from dlt.extract.exceptions import ResourceExtractionError

from puppi import PuppiError, TransientError

_INTERRUPTED = (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError)
_PASSING_STATUSES = (408, 429, *range(500, 600))


@contextlib.contextmanager
def translated(connection: str | None) -> Iterator[None]:
    """Raise a fault that may pass as a `TransientError`, and say which `connection` lacks a setting."""
    try:
        yield
    except Exception as error:
        found = _translation(error, connection)
        if found is error:
            raise
        # Not `from error`, since dlt's wrapper only repeats the message, and its advice does not apply.
        raise found from found.__cause__


def _translation(error: BaseException, connection: str | None) -> BaseException:
    while isinstance(error, ResourceExtractionError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, ConfigFieldMissingException):
        return PuppiError(_missing(error, connection))
    if isinstance(error, ValueNotSecretException):
        return PuppiError(f"`{error.key}` is a secret. Move it from `config` to `secrets` in {connection!r}.")
    link: BaseException | None = error
    seen = set()
    while link and not isinstance(link, PuppiError) and id(link) not in seen:
        if _may_pass(link):
            transient = TransientError(f"{type(link).__name__}: {link}")
            transient.__cause__ = error
            return transient
        seen.add(id(link))
        link = link.__cause__
    return error


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, _INTERRUPTED):
        return not isinstance(error, requests.exceptions.SSLError)
    # httpx's errors have such a response too.
    return getattr(getattr(error, "response", None), "status_code", None) in _PASSING_STATUSES


def _missing(error: ConfigFieldMissingException, connection: str | None) -> str:
    names = ", ".join(f"`{field}`" for field in error.fields)
    tried = dict.fromkeys(trace.key for traces in error.traces.values() for trace in flatten_traces(traces))
    where = f" It looked for: {', '.join(tried)}." if tried else ""
    remedy = (
        f"Add that to `secrets` or `config` of the connection {connection!r}."
        if connection
        else "Give the asset a `connection` of type dlt that has it."
    )
    return f"dlt found no value for {names}. {remedy} dlt's own files and variables are not read.{where}"
