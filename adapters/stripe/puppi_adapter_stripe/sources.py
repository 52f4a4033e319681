"""Ready-made Stripe sources. The first run lists everything, and later ones follow events."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterator
from typing import Any, NamedTuple

from puppi import Asset, Ctx, PuppiError, source
from puppi.plugin import suggest
from puppi_adapter_stripe.client import Client
from puppi_adapter_stripe.pages import Listing

_DAY = 86_400
# Events last 30 days, and one may appear a little after its time stamp.
_EVENT_SECONDS, _LATE_SECONDS = 29 * _DAY, 600
_MAX_SEEN = 10_000
_COLUMNS = {
    "id": "string",
    "created": "timestamptz",
    "synced_at": "timestamptz",
    "deleted": "boolean",
    "payload": "json",
}


class _Kind(NamedTuple):
    object: str
    # The types of the events that tell of a change.
    events: tuple[str, ...]
    # A plain list leaves some objects out.
    lists: tuple[dict[str, str], ...] = ({},)


_KINDS = {
    "customers": _Kind("customer", ("customer.*",)),
    "charges": _Kind("charge", ("charge.*",)),
    "invoices": _Kind("invoice", ("invoice.*",)),
    "subscriptions": _Kind("subscription", ("customer.subscription.*",), ({"status": "all"},)),
    "products": _Kind("product", ("product.*",)),
    "prices": _Kind("price", ("price.*",), ({"active": "true"}, {"active": "false"})),
    "refunds": _Kind("refund", ("refund.*", "charge.refund.updated")),
    "balance_transactions": _Kind("balance_transaction", ()),
}


def resource(key: str, name: str, *, connection: str, **fields: Any) -> Asset:
    """Declare a source with one row for each object of the Stripe resource `name`, as the object is now.

    `name` is `customers`, `charges`, `invoices`, `subscriptions`, `products`, `prices`, `refunds` or
    `balance_transactions`. The columns are `id`, `created`, `synced_at`, `deleted`, and the object as `payload`.
    `fields` are those of a source.
    """
    if name not in _KINDS:
        raise PuppiError(f"Stripe has no resource {name!r} here.{suggest(name, _KINDS)}")
    schema = {"columns": [{"name": column, "type": kind} for column, kind in _COLUMNS.items()]}
    settings: Any = {"cursor": "synced_at"} if _KINDS[name].events else {"cursor": "created", "lookback": "30d"}

    def load(ctx: Ctx) -> None:
        _load(ctx, ctx.connection(connection), key, name)

    return source(
        key, run=load, connection=connection, mode="append", primary_key="id", schema=schema, **settings | fields
    )


def _load(ctx: Ctx, client: Client, key: str, name: str) -> None:
    kind, path, state = _KINDS[name], f"/v1/{name}", ctx.state
    # In the state, so that a resumed attempt keeps the moment at which its first page was read.
    now = state.get("started") or state.setdefault("started", client.now())
    if kind.events and (since := state.get("synced")):
        if now - since > _EVENT_SECONDS:
            raise PuppiError(
                f"It last ran {(now - since) // _DAY} days ago, and Stripe keeps events for 30, so changes may be "
                "lost. "
                f"Load it again with `puppi run {key} --full-refresh`."
            )
        ctx.emit(_changes(client, kind, path, state, now))
    else:
        window = {} if kind.events or not ctx.cursor_from else {"created[gte]": int(ctx.cursor_from.timestamp())}
        for params in kind.lists:
            ctx.process_pages(
                fetch=Listing(client, path, params | window, may_repeat=True),
                transform=lambda page: [
                    _row(client.whole(found), now if kind.events else found["created"]) for found in page
                ],
            )
    state["synced"] = state.pop("started")


def _changes(client: Client, kind: _Kind, path: str, state: dict[str, Any], now: int) -> Iterator[dict[str, Any]]:
    """Yield a row for each object that changed since the last sync.

    An event only says which object to fetch, since its own copy is in an older API version, and may be out of order.
    """
    seen, recent, fetched = set(state.get("seen", ())), [], set()
    for types in kind.events:
        for event in client.list("/v1/events", {"type": types, "created[gte]": state["synced"] - _LATE_SECONDS}):
            recent += [event["id"]] * (event["created"] >= now - _LATE_SECONDS)
            about = event["data"]["object"]
            # A dispute or a refund changes the charge that it names.
            id = about.get("id") if about.get("object") == kind.object else about.get(kind.object)
            if event["id"] in seen or not isinstance(id, str) or id in fetched:
                continue
            if current := client.retrieve(path, id):
                fetched.add(id)
                yield _row(client.whole(current), now)
            elif about["object"] == kind.object:
                fetched.add(id)
                yield _row({"created": event["created"], **about}, now, deleted=True)
    state["seen"] = recent[:_MAX_SEEN]


def _row(found: dict[str, Any], synced: int, *, deleted: bool = False) -> dict[str, Any]:
    created, synced_at = (dt.datetime.fromtimestamp(seconds, dt.UTC) for seconds in (found["created"], synced))
    return {"id": found["id"], "created": created, "synced_at": synced_at, "deleted": deleted, "payload": found}
