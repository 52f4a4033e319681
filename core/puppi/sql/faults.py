"""Reads what an engine's error says of the SQL: where the fault is, and which table is missing."""

from __future__ import annotations

import re
from typing import NamedTuple

# DuckDB and Postgres both quote the line, cut to a width, with a caret beneath.
_EXCERPT = re.compile(r"^(LINE (\d+): )(.*)\n( *)\^", re.MULTILINE)
_MISSING_TABLE = re.compile(r'(?:Table with name|Failed to bind|(?<!of )relation) "?(.+?)"? does not exist')


class Position(NamedTuple):
    """The line of a statement that an engine blames, with its text `before` the fault and from there on."""

    line: int
    before: str
    after: str


def position_of(error: BaseException) -> Position | None:
    """Find the position in the driver's error that an error of Puppi's was made from."""
    link: BaseException | None = error
    for _ in range(10):
        if link is None:
            break
        if found := _EXCERPT.search(str(link)):
            at = max(0, len(found[4]) - len(found[1]))
            return Position(int(found[2]), found[3][:at].removeprefix("..."), found[3][at:].removesuffix("..."))
        link = link.__cause__ or link.__context__
    return None


def missing_table(message: str) -> str | None:
    """Return the name of the table that a message says is not there, with its schema if the SQL gave one."""
    found = _MISSING_TABLE.search(message.partition("\n")[0])
    return found[1].replace('"', "").lower() if found else None
