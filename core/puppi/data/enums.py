"""The base class of Puppi's enums."""

from __future__ import annotations

import enum


class TextEnum(enum.StrEnum):
    """An enum whose members are spelled as their text everywhere: in JSON, in SQL and in messages."""

    def __repr__(self) -> str:
        return repr(self.value)
