"""The producer of destinations, which decides what to send from what the target says it last received."""

from __future__ import annotations

from typing import Any

import attrs

from puppi import Ctx, PuppiError
from puppi.plugin import Delivery, History, Producer, Production, Table, WriteMode

# What a receipt holds. Its keys are stored in targets.
Record = dict[str, Any]


class DeliveryProducer(Producer):
    name = "delivery"

    def produce(self, ctx: Ctx, production: Production) -> None:
        delivery = production.delivery
        if delivery is None:
            raise PuppiError("The delivery producer is for destinations. Declare the asset with destination().")
        history = delivery.upstream.history
        record: Record = {
            "write": delivery.write,
            "key": list(delivery.key),
            "delete_missing": delivery.delete_missing,
            "history": {"stream": history.stream, "commits": [list(span) for span in history.commits]}
            if history
            else None,
            "digest": None if history else delivery.digest(),
        }
        _SENDERS[WriteMode(delivery.write)](delivery, record, delivery.delivered(), production.key)


def _delivered_history(last: Record | None) -> History | None:
    found = last and last["history"]
    return History(found["stream"], tuple((low, high) for low, high in found["commits"])) if found else None


def _replace(delivery: Delivery, record: Record, last: Record | None, key: str) -> None:
    if last != record or delivery.forced:
        delivery.send(WriteMode.REPLACE, delivery.upstream, record)


def _merge(delivery: Delivery, record: Record, last: Record | None, key: str) -> None:
    if not delivery.key or delivery.full_refresh:
        _replace(delivery, record, last, key)
        return
    if last == record and not delivery.forced:
        return
    upstream, before = delivery.upstream, _delivered_history(last)
    same_way = last is not None and all(last[field] == record[field] for field in ("write", "key", "delete_missing"))
    # Under another key than the upstream's, a changed row can take a key away.
    keys_may_leave = delivery.delete_missing and upstream.key not in ((), delivery.key)
    if (
        before
        and upstream.history
        and upstream.history.extends(before)
        and same_way
        and not (delivery.forced or keys_may_leave)
    ):
        delivery.send(WriteMode.MERGE, upstream.since(before), record)
    else:
        delivery.send(WriteMode.MERGE, upstream, record, delete_missing=delivery.delete_missing)


def _append(delivery: Delivery, record: Record, last: Record | None, key: str) -> None:
    # Without its key, a table of deltas is every row that any of them added.
    deltas = attrs.evolve(delivery.upstream, key=())
    before = _delivered_history(last)
    if delivery.full_refresh or last is None:
        delivery.send(WriteMode.REPLACE if delivery.full_refresh else WriteMode.APPEND, deltas, record)
    elif deltas.history is None and before is None:
        if last["digest"] != record["digest"]:
            delivery.send(WriteMode.APPEND, deltas, record)
        elif delivery.forced:
            delivery.send(WriteMode.APPEND, Table(deltas.columns), record)
    elif before is None or deltas.history is None or not deltas.history.extends(before):
        raise PuppiError(
            f"The upstream no longer extends what was appended to {delivery.target}: it was rolled back, rebuilt or "
            f"swapped. Appending would double rows. To empty the target and deliver it all again, run "
            f"`puppi run {key} --full-refresh`."
        )
    elif deltas.history != before or delivery.forced:
        delivery.send(WriteMode.APPEND, deltas.since(before), record)


# Each is given the record of this delivery, that of the last one, and the destination's key.
_SENDERS = {WriteMode.REPLACE: _replace, WriteMode.MERGE: _merge, WriteMode.APPEND: _append}
