"""Formatting of an exception for a pipeline's author, with their own frames and none of Puppi's."""

from __future__ import annotations

import traceback
from pathlib import Path

from puppi.build.libraries import is_user_code
from puppi.errors import PuppiError

_MAX_FRAMES = 20


def describe(error: BaseException, root: Path) -> str:
    """Format an exception: its message first, then the user's frames, then its cause likewise."""
    lines: list[str] = []
    for link in causes(error):
        if lines and isinstance(error, PuppiError) and not _frames(link, root):
            break
        message = _message(link, root)
        lines += [f"Caused by {message}" if lines else message, *_frames(link, root)]
    return "\n".join(lines)


def causes(error: BaseException) -> list[BaseException]:
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in chain and len(chain) < 5:
        chain.append(link)
        if isinstance(link, BaseExceptionGroup):
            link = link.exceptions[0]
        else:
            link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    return chain


def _message(error: BaseException, root: Path) -> str:
    if isinstance(error, PuppiError):
        return str(error)
    if isinstance(error, SyntaxError) and error.filename:
        return f"{_short(error.filename, root)}:{error.lineno or 1}: {type(error).__name__}: {error.msg}"
    return "".join(traceback.format_exception_only(error)).strip()


def _frames(error: BaseException, root: Path) -> list[str]:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_user_code(frame.filename)]
    return [
        f"  {_short(frame.filename, root)}:{frame.lineno} in {frame.name}\n    {frame.line}"
        for frame in frames[-_MAX_FRAMES:]
    ]


def _short(file: str, root: Path) -> str:
    return Path(file).relative_to(root).as_posix() if Path(file).is_relative_to(root) else file
