"""Stand-ins for required settings, with which a source's function is called at build to learn its resources."""

from __future__ import annotations

import datetime as dt
import typing
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any, TypeVar

from dlt.common.configuration.exceptions import ConfigFieldMissingException, flatten_traces
from dlt.common.configuration.providers import ConfigProvider
from dlt.common.typing import extract_inner_type

T = TypeVar("T")
# No host has this name, so a source that connects when it is called reaches nobody.
_TEXT = "stand-in.invalid"
_BY_TYPE: tuple[tuple[Any, Callable[[], Any]], ...] = (
    (str, lambda: _TEXT),
    (bool, bool),
    (int | float | Decimal, lambda: 1),
    (dt.date, lambda: "2000-01-01"),
    (Mapping, dict),
    (Sequence, list),
)


class StandIns(ConfigProvider):
    """A provider that answers only for the settings that dlt has reported missing, so that defaults still apply."""

    def __init__(self) -> None:
        self._required: set[str] = set()

    def call(self, function: Callable[[], T]) -> T:
        """Call a function again and again, until it lacks no setting that has a stand-in."""
        while True:
            try:
                return function()
            except ConfigFieldMissingException as error:
                tried = (flatten_traces(traces) for traces in error.traces.values())
                if not (new := {trace.key for each in tried for trace in each} - self._required):
                    raise
                self._required |= new

    def get_value(self, key: str, hint: Any, pipeline_name: str | None, *sections: str) -> tuple[Any, str]:
        path = ".".join(filter(None, [*sections, key]))
        return (_value_for(hint) if path in self._required else None), path

    @property
    def supports_secrets(self) -> bool:
        return True

    @property
    def supports_sections(self) -> bool:
        return True

    @property
    def name(self) -> str:
        return "stand-ins"


def _value_for(hint: Any) -> Any:
    inner = extract_inner_type(hint, preserve_literal=True)
    if typing.get_origin(inner) is typing.Literal:
        return typing.get_args(inner)[0]
    kind = typing.get_origin(inner) or inner
    return next((make() for base, make in _BY_TYPE if isinstance(kind, type) and issubclass(kind, base)), _TEXT)
