"""The producer of destinations, which decides what to send from what the target says it last received."""

from __future__ import annotations

from puppi import Ctx, PuppiError
from puppi.plugin import Delivery, Producer, Production, Table, WriteMode
from puppi_plugins.producers.appends import Append, Record, delivered_history, expect_appends_kept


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
        last = delivery.delivered()
        if not delivery.full_refresh:
            expect_appends_kept(delivery, last, production.key)
            _review_drift(ctx, delivery, production.key)
        if delivery.write == WriteMode.APPEND:
            Append(ctx, delivery, production.key, record, last).send()
        elif delivery.write == WriteMode.MERGE and delivery.key:
            _merge(delivery, record, last)
        elif last != record or delivery.forced or delivery.drift:
            delivery.send(WriteMode.REPLACE, delivery.upstream, record)


def _review_drift(ctx: Ctx, delivery: Delivery, key: str) -> None:
    """Warn of columns that were changed from outside, or refuse if no delivery could make up for that."""
    if not (drift := delivery.drift):
        return
    faults = [f"{name!r} was dropped or renamed" for name in drift.missing]
    faults += [f"{name!r} was given another type or replaced" for name in drift.retyped]
    found = f"In {delivery.target}, column {', and '.join(faults[:5])}{', among others' * (len(faults) > 5)}."
    restart = f"empty the target and deliver it all again with `puppi run {key} --full-refresh`"
    keeps_others = delivery.write == WriteMode.MERGE and delivery.key and not delivery.delete_missing
    if drift.restorable:
        outcome = "The target is written again."
    elif delivery.write == WriteMode.APPEND:
        if drift.missing:
            raise PuppiError(f"{found} Appending cannot fill it in again. Put it back, empty if need be, or {restart}.")
        outcome = f"The rows that it holds are left as they are. If their values changed, {restart}."
    elif keeps_others:
        if set(drift.missing) & set(delivery.key):
            raise PuppiError(f"{found} Without its key, a merge would double rows. Put it back, or {restart}.")
        outcome = "The upstream is merged again. Rows whose keys it no longer has are left as they are."
    else:
        outcome = "The upstream is delivered again."
    ctx.log(f"{found} {outcome}", "warn")


def _merge(delivery: Delivery, record: Record, last: Record | None) -> None:
    again = delivery.forced or delivery.full_refresh or delivery.drift
    if last == record and not again:
        return
    upstream, before = delivery.upstream, delivered_history(last)
    same_way = last is not None and all(last[field] == record[field] for field in ("write", "key", "delete_missing"))
    # Under another key than the upstream's, a changed row can take a key away.
    keys_may_leave = delivery.delete_missing and upstream.key not in ((), delivery.key)

    def send(write: WriteMode, rows: Table, *, delete_missing: bool = False) -> None:
        delivery.send(write, delivery.last_of_each_key(rows), record, delete_missing=delete_missing)

    if delivery.full_refresh:
        send(WriteMode.REPLACE, upstream)
    elif (
        before and upstream.history and upstream.history.extends(before) and same_way and not (again or keys_may_leave)
    ):
        send(WriteMode.MERGE, upstream.since(before))
    else:
        send(WriteMode.MERGE, upstream, delete_missing=delivery.delete_missing)
