"""A tap's stream as a source. Its state is published, and rolled back, with its rows."""

from __future__ import annotations

import contextlib
import datetime as dt
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from puppi import Asset, Ctx, PuppiError, source
from puppi.plugin import json_number, suggest
from puppi_adapter_singer.client import Client

# Stands in for a cursor when the tap keeps its place by other means. It is always 0, so a key's last record wins.
_UNORDERED = "_sdc_order"


def stream(key: str, name: str, *, connection: str, incremental: bool = False, **fields: Any) -> Asset:
    """Declare a source that copies the tap's stream `name`.

    With `cursor`, the stream's replication key, or with `incremental`, it loads only what is new.
    """
    cursor = fields.get("cursor")
    if incremental and not (cursor or fields.get("primary_key")):
        raise PuppiError(f"{key!r}: incremental=True needs `primary_key`, since taps send some records again. Add it.")
    settings: Any = {"mode": "append", "cursor": cursor or _UNORDERED} if cursor or incremental else {}
    keyed = "primary_key" in fields

    def load(ctx: Ctx) -> None:
        client = ctx.connection(connection)
        catalog, chosen = _select(client.discover(), name, cursor)
        if settings and not keyed and (found := chosen.get("key_properties")) and found != [cursor]:
            raise PuppiError(
                f"The stream {name} has a key. Give primary_key={found!r}, or primary_key=None to keep every version."
            )
        added = {_UNORDERED: 0} if settings and not cursor else {}
        ctx.emit(row | added for row in _rows(ctx, client, catalog, chosen, resumes=bool(settings)))

    return source(key, run=load, connection=connection, **{**fields, **settings})


def _select(catalog: dict[str, Any], name: str, cursor: str | None) -> tuple[dict[str, Any], dict[str, Any]]:
    catalog = catalog if catalog["streams"] else {"streams": [{"stream": name}]}
    streams = {each.get(field): each for field in ("stream", "tap_stream_id") for each in catalog["streams"]}
    if name not in streams:
        raise PuppiError(f"The tap has no stream {name!r}.{suggest(name, filter(None, streams))}")
    for each in catalog["streams"]:
        selected, entries = each is streams[name], each.setdefault("metadata", [])
        if not any(entry["breadcrumb"] == [] for entry in entries):
            entries.append({"breadcrumb": [], "metadata": {}})
        each.setdefault("schema", {})["selected"] = selected
        for entry in entries:
            about = entry.setdefault("metadata", {})
            about["selected"] = selected and about.get("inclusion") != "unsupported"
            if selected and not entry["breadcrumb"]:
                each["key_properties"] = each.get("key_properties") or about.get("table-key-properties") or []
                if cursor:
                    about |= {"replication-method": "INCREMENTAL", "replication-key": cursor}
                about.setdefault("replication-method", each.get("replication_method") or "FULL_TABLE")
    return catalog, streams[name]


def _rows(
    ctx: Ctx, client: Client, catalog: dict[str, Any], chosen: dict[str, Any], *, resumes: bool
) -> Iterator[dict[str, Any]]:
    names, readers = (chosen.get("stream"), chosen.get("tap_stream_id")), _readers(chosen["schema"])
    for message in client.messages(catalog, ctx.state.get("singer") if resumes else None):
        kind = str(message.get("type")).upper()
        if kind == "STATE" and resumes:
            ctx.state["singer"] = _plain(message["value"])
        elif message.get("stream") not in names:
            continue
        elif kind == "SCHEMA":
            readers = _readers(message["schema"])
        elif kind == "RECORD":
            record = dict.fromkeys(readers) | message["record"]
            yield {name: None if value is None else readers.get(name, _plain)(value) for name, value in record.items()}
        elif kind == "BATCH":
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
