"""A tap's stream as a source. Its state is published, and rolled back, with its rows."""

from __future__ import annotations

import contextlib
import datetime as dt
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from puppi import Asset, Ctx, PuppiError, source
from puppi.plugin import json_number
from puppi_adapter_singer.client import Client
from puppi_adapter_singer.streams import Sorter, find, select

# Stands in for a cursor when the tap keeps its place by other means. It is always 0, so a key's last record wins.
_UNORDERED = "_sdc_order"


def stream(key: str, name: str, *, connection: str, incremental: bool = False, **fields: Any) -> Asset:
    """Declare a source that copies the tap's stream `name`, which is its id or else its name in the catalog.

    With `cursor`, the stream's replication key, or with `incremental`, it loads only what is new. `sent_as` is the name
    in the stream's messages, for a tap that renames it in a way that neither the catalog nor `stream_maps` shows.
    The other `fields` are those of a source.
    """
    # Not a parameter, since this function's defaults are part of the code version of a producer that refers to it.
    sent_as, cursor = fields.pop("sent_as", None), fields.get("cursor")
    if sent_as is not None and not (isinstance(sent_as, str) and sent_as):
        raise PuppiError(f"{key!r}: `sent_as` must be the name that the tap gives the stream's records.")
    if incremental and not (cursor or fields.get("primary_key")):
        raise PuppiError(f"{key!r}: incremental=True needs `primary_key`, since taps send some records again. Add it.")
    settings: Any = {"mode": "append", "cursor": cursor or _UNORDERED} if cursor or incremental else {}
    keyed = "primary_key" in fields

    # Its name, and the values that it closes over, make the code version.
    def load(ctx: Ctx) -> None:
        _load(ctx, ctx.connection(connection), name, None, cursor, resumes=bool(settings), keyed=keyed)

    def load_as(ctx: Ctx) -> None:
        _load(ctx, ctx.connection(connection), name, sent_as, cursor, resumes=bool(settings), keyed=keyed)

    return source(key, run=load_as if sent_as else load, connection=connection, **{**fields, **settings})


def _load(
    ctx: Ctx, client: Client, name: str, sent_as: str | None, cursor: str | None, *, resumes: bool, keyed: bool
) -> None:
    listed = client.discover()["streams"]
    chosen = find(entries := listed or [{"stream": name}], name)
    others = [each for each in entries if each != chosen]
    select(entries, chosen, cursor)
    if resumes and not keyed and (found := chosen.get("key_properties")) and found != [cursor]:
        raise PuppiError(
            f"The stream {name} has a key. Give primary_key={found!r}, or primary_key=None to keep every version."
        )
    state = ctx.state.get("singer") if resumes else None
    # A test's stand-in for the client has only the public methods.
    sorter = Sorter(chosen, others, getattr(client, "_stream_maps", dict)(), sent_as)
    added = {_UNORDERED: 0} if resumes and not cursor else {}
    messages = client.messages({"streams": entries}, state)
    ctx.emit(row | added for row in _rows(ctx, messages, sorter, chosen["schema"], resumes=resumes))
    if warning := sorter.conclude(has_catalog=bool(listed), has_run=state is not None):
        ctx.log(warning, "warn")


def _rows(
    ctx: Ctx, messages: Iterable[dict[str, Any]], sorter: Sorter, schema: Mapping[str, Any], *, resumes: bool
) -> Iterator[dict[str, Any]]:
    # A tap may give the schema under one of the stream's names, and the records under another.
    latest, by_name = _readers(schema), {}
    for message in messages:
        kind, name = str(message.get("type")).upper(), str(message.get("stream"))
        if kind == "STATE" and resumes:
            ctx.state["singer"] = _plain(message["value"])
        elif kind == "SCHEMA" and sorter.note_schema(name, message.get("schema") or {}):
            latest = by_name[name] = _readers(message["schema"])
        elif kind == "RECORD" and sorter.takes(name):
            readers = by_name.get(name, latest)
            record = dict.fromkeys(readers) | message["record"]
            yield {name: None if value is None else readers.get(name, _plain)(value) for name, value in record.items()}
        elif kind == "BATCH" and sorter.takes(name):
            raise PuppiError(
                "The tap sends its records in batch files, which are not read. Remove `batch_config` from its settings."
            )


def _readers(schema: Mapping[str, Any]) -> dict[str, Callable[[Any], Any]]:
    return {
        name: _reader(about if isinstance(about, dict) else {})
        for name, about in (schema.get("properties") or {}).items()
    }


def _reader(about: Mapping[str, Any]) -> Callable[[Any], Any]:
    """Make the converter for a property of a JSON schema. It keeps a value that does not fit the schema as it came."""
    options = [about, *about.get("anyOf", ())]
    form = next((each["format"] for each in options if "format" in each), None)
    is_number = any("number" in each.get("type", ()) for each in options)

    def read(value: Any) -> Any:
        with contextlib.suppress(ValueError, ArithmeticError):
            if (
                form == "date-time"
                and isinstance(value, str)
                and len(value.partition(".")[2].rstrip("Z").split("+")[0].split("-")[0].rstrip("0")) <= 6
            ):
                moment = dt.datetime.fromisoformat(value)
                return moment.replace(tzinfo=moment.tzinfo or dt.UTC)
            if form == "date" and isinstance(value, str):
                return dt.date.fromisoformat(value)
            if (form == "singer.decimal" or (is_number and "multipleOf" in about)) and type(value) in (
                str,
                int,
                Decimal,
            ):
                return Decimal(value)
            if is_number and type(value) is int and abs(value) <= 2**53:
                return float(value)
        return _plain(value)

    return read


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return json_number(str(value)) if isinstance(value, Decimal) else value
