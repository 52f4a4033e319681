"""Errors that Puppi reports without a traceback."""

from __future__ import annotations

from collections.abc import Iterable


class PuppiError(Exception):
    """A fault that a person can fix. The message says what, where, and what to do."""


class TransientError(PuppiError):
    """A fault that may pass by itself. Raise it to have the attempt tried again, up to the asset's `retries`."""


class StartOver(TransientError):
    """A fault in what has been read so far. The checkpoint is dropped, so the next attempt begins again."""


class NotFound(PuppiError):
    """The asset, run, version or environment that was named does not exist."""


def suggest(word: object, choices: Iterable[str]) -> str:
    """Return a sentence for an error, with a leading space, that names the choice nearest to a mistyped `word`.

    If none is near, it lists the choices. If there are none, it is empty.
    """
    import difflib

    options = sorted(choices)
    if close := difflib.get_close_matches(str(word), options, n=1):
        return f" Did you mean {close[0]!r}?"
    if not options:
        return ""
    more = f" and {len(options) - 12} more" if len(options) > 12 else ""
    return f" Choose from: {', '.join(options[:12])}{more}."


def refuse_newer(what: str, found: object, supported: int) -> None:
    """Raise `PuppiError` unless a stored format's version, `found`, is an integer no later than `supported`.

    `what` names the stored thing, and starts the message.
    """
    if not isinstance(found, int) or found > supported:
        raise PuppiError(
            f"{what} has format version {found!r}, and this Puppi reads up to {supported}. Upgrade Puppi to open it."
        )
