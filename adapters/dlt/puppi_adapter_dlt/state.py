"""dlt's state, as it is kept in `ctx.state`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from dlt.common.json import json as dlt_json

from puppi import Ctx, PuppiError
from puppi.plugin import refuse_newer
from puppi_adapter_dlt.client import leaves

FORMAT = 1
_FIELD = "dlt"
# A shorter secret may be part of any text by chance, so it counts only as a whole value.
_DISTINCTIVE, _MASKED = 8, 4
_URL_PASSWORD = re.compile(r"://[^/:@]*:(.+)@")


class SourceState(dict[str, Any]):
    """The state of a source, which notes the names that were looked for in it and not found."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.missed: set[str] = set()

    def get(self, name: str, default: Any = None, /) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __contains__(self, name: Any) -> bool:
        if not (found := super().__contains__(name)):
            self.missed.add(name)
        return found


class Sources(dict[str, Any]):
    """dlt's states by source. The asset's own is not stored under its source's name, which may then change.

    Until `claim` says which that is, as while a source's function runs, any new name gets a copy of it to read.
    """

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self._text, self._claimed = json.dumps(stored), False
        super().__init__(self._decoded("others"))

    def setdefault(self, name: str, default: Any = None, /) -> Any:
        return super().setdefault(name, default) if self._claimed or name in self else self._decoded("source")

    def claim(self, name: str) -> SourceState:
        self.clear()
        self.update(self._decoded("others"))
        self[name], self._claimed = (own := SourceState(self._decoded("source"))), True
        return own

    def _decoded(self, part: str) -> dict[str, Any]:
        return dict(dlt_json.typed_loads(self._text).get(part, {}))


def read_state(ctx: Ctx) -> Sources:
    stored = ctx.state.get(_FIELD, {"format": FORMAT})
    refuse_newer("The dlt state of this asset", stored.get("format"), FORMAT)
    return Sources(stored)


def write_state(ctx: Ctx, sources: Sources, name: str, secrets: Mapping[str, Any]) -> None:
    """Store the states in dlt's own encoding, which keeps times, decimals and bytes. `name` is the asset's source."""
    others = {other: state for other, state in sources.items() if other != name and state}
    parts = {"source": dict(sources[name]), "others": others}
    try:
        stored = json.loads(dlt_json.typed_dumps({part: state for part, state in parts.items() if state}))
    except TypeError as error:
        raise PuppiError(f"dlt cannot store the state that the resource left: {error}. Keep to JSON's types.") from None
    for own in stored.get("source", {}).get("resources", {}).values():
        for cursor in own.get("incremental", {}).values():
            # dlt lists a set, whose order differs from one process to the next.
            cursor.get("unique_hashes", []).sort()
    _refuse_secrets(parts, secrets)
    ctx.state.pop(_FIELD, None)
    if stored:
        ctx.state[_FIELD] = {"format": FORMAT, **stored}


def places_in(state: Mapping[str, Any]) -> dict[str, set[str]]:
    """Return the name of each resource of a source that has state, with the paths of its cursors."""
    return {name: set(own.get("incremental", ())) for name, own in dict(state).get("resources", {}).items() if own}


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str | bytes):
        yield value if isinstance(value, str) else value.decode(errors="replace")
    elif isinstance(value, Mapping | list | tuple):
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _texts_in(item)


def _refuse_secrets(stored: Mapping[str, Any], secrets: Mapping[str, Any]) -> None:
    texts = set(_texts_in(stored))
    whole = "\0".join(texts)
    named = [(path, value) for path, value in leaves(secrets) if isinstance(value, str)]
    named += [(path, unquote(found[1])) for path, value in named if (found := _URL_PASSWORD.search(value))]
    for path, secret in named:
        if len(secret) < _MASKED:
            continue
        forms = (secret, quote(secret, ""), quote_plus(secret))
        if secret in texts or (len(secret) >= _DISTINCTIVE and any(form in whole for form in forms)):
            raise PuppiError(
                f"The resource put the secret `{path}` in dlt's state, which is stored in the clear. Keep it out, or "
                "move it to the connection's `config` if it is no secret."
            )
