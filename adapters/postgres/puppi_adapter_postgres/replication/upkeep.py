"""Looks after what the tables of a slot share: moves the slot on after a run, reports on it, and drops it."""

from __future__ import annotations

import collections
import logging
from collections.abc import Iterator, Sequence

from puppi import PuppiError
from puppi.plugin import Sibling, Siblings
from puppi_adapter_postgres.client import server_of
from puppi_adapter_postgres.replication.catalog import read_table
from puppi_adapter_postgres.replication.options import Options, own_prefix, size_text
from puppi_adapter_postgres.replication.places import Place
from puppi_adapter_postgres.replication.publication import Publication, publications_named
from puppi_adapter_postgres.replication.slots import Slot, slots_named
from puppi_adapter_postgres.replication.wal import expect_decodable, flushed, origin_of

_log = logging.getLogger("puppi.postgres")


class _Group:
    """The replicated tables of one connection, by the names of their slots and of their publications."""

    def __init__(self, siblings: Siblings) -> None:
        self.server = server = server_of(siblings.client, siblings.connection)
        self.own = own_prefix(siblings.environment, siblings.connection)
        self.options = {asset.key: Options(**asset.options) for asset in siblings.assets}
        self.slots: dict[str, list[Sibling]] = collections.defaultdict(list)
        self.publications: dict[tuple[str, bool], list[Sibling]] = collections.defaultdict(list)
        for asset in siblings.assets:
            options = self.options[asset.key]
            own = options.own_name(server, siblings.environment)
            self.slots[options.slot or own].append(asset)
            self.publications[options.publication or own, options.publication is None].append(asset)

    def unused_slots(self, used: Sequence[str]) -> Iterator[str]:
        """Tell of the slots that were made for this environment and connection, but for those in use."""
        for slot in slots_named(self.server, self.own):
            if slot.name not in used:
                yield (
                    f"Nothing reads the slot {slot.name} any more, and it holds {size_text(slot.held or 0)} of WAL. "
                    f"Remove it before that fills the disk: `select pg_drop_replication_slot('{slot.name}')`, and "
                    f"`drop publication if exists {slot.name}`"
                )


def release_wal(siblings: Siblings) -> None:
    """Move each slot to what all its tables have published, and stop publishing those that are no longer declared."""
    group = _Group(siblings)
    for remark in group.unused_slots([] if siblings.client.read_only else list(group.slots)):
        _log.warning("%s.", remark)
    if siblings.client.read_only:
        return
    for name, assets in group.slots.items():
        if (slot := Slot(group.server, name)).status():
            with slot.held():
                _advance(group, slot, assets)
    for (name, own), assets in group.publications.items():
        declared = [group.options[asset.key].relation for asset in assets]
        for table in Publication(group.server, name, own=own).keep_only(declared):
            _log.info("%s is no longer replicated, so it has left the publication %s.", table, name)


def retire(siblings: Siblings) -> str:
    """Drop the slots and publications that Puppi has named for this environment, and that no table uses any more."""
    group = _Group(siblings)
    server, changes = group.server, not (siblings.dry_run or siblings.client.read_only)
    unused = [slot.name for slot in slots_named(server, group.own) if slot.name not in group.slots]
    if changes:
        for name in unused:
            Slot(server, name).drop()
        for name in publications_named(server, group.own):
            if assets := group.publications.get((name, True)):
                Publication(server, name, own=True).keep_only([group.options[each.key].relation for each in assets])
            else:
                Publication(server, name, own=True).drop()
    named = {place.slot for each in siblings.leaving if (place := Place.of(each.state))} - {*group.slots, *unused}
    staying = [name for name in sorted(named) if Slot(server, name).status()]
    if siblings.client.read_only:
        unused, staying = [], [*unused, *staying]
    remarks = [f"The replication slot {name} goes too, since nothing else reads it." for name in unused]
    remarks += [
        f"Nothing here reads the replication slot {name} any more, and Puppi may not remove it. Do so before it fills "
        f"the disk: `select pg_drop_replication_slot('{name}')`."
        for name in staying
    ]
    return " ".join(remarks)


def _advance(group: _Group, slot: Slot, assets: Sequence[Sibling]) -> None:
    if (confirmed := slot.confirmed()) is None:
        return
    origin, end = origin_of(group.server), flushed(group.server)
    limit = min(group.options[asset.key].max_wal for asset in assets)
    # The position from which each table still needs the slot, if it does.
    needs: dict[str, int] = {}
    for asset in assets:
        place = Place.of(asset.state)
        if (
            place
            and place.origin.database == origin.database
            and place.slot == slot.name
            and place.position >= confirmed
        ):
            # After a restart, the table has yet to see that what is before its position is still the same.
            needs[asset.key] = place.position if place.origin == origin else confirmed
        elif asset.running:
            # It is being copied, and will go on from somewhere after this.
            needs[asset.key] = confirmed
    fresh = {asset.key for asset in assets if asset.fresh}
    kept = [position for key, position in needs.items() if key in fresh or end - position <= limit]
    target = min(kept, default=end if end - confirmed > limit else confirmed)
    slot.advance(target)
    for key in (key for key, position in needs.items() if position < target):
        _log.warning(
            "%s lags by %s of WAL, and `max_wal` is %s. The slot has moved on, so its next run will copy it again.",
            *(key, size_text(end - needs[key]), size_text(limit)),
        )


def diagnose(siblings: Siblings) -> str:
    """Check all that a run would need, change nothing, and report the WAL that each slot holds."""
    group = _Group(siblings)
    server = group.server
    if siblings.client.read_only:
        return ". ".join(["It is bound with read_only, so each run copies its tables whole", *group.unused_slots([])])
    expect_decodable(server)
    remarks = [_describe(group, Slot(server, name), assets) for name, assets in group.slots.items()]
    remarks += group.unused_slots(list(group.slots))
    if server.value("show max_slot_wal_keep_size") == "-1":
        remarks.append("While nothing runs, only max_slot_wal_keep_size limits the WAL held, and it is not set")
    faults = []
    for (name, own), assets in group.publications.items():
        publication = Publication(server, name, own=own)
        for asset in assets:
            try:
                options = group.options[asset.key]
                table = read_table(server, options.relation, options.primary_key)
                if publication.membership(table) is None:
                    publication.expect_rights(table)
            except PuppiError as error:
                faults.append(f"{asset.key}: {str(error).rstrip('.')}")
    if faults:
        raise PuppiError(". ".join([*faults, *remarks]))
    return ". ".join(remarks)


def _describe(group: _Group, slot: Slot, assets: Sequence[Sibling]) -> str:
    slot.expect_room()
    if (status := slot.status()) is None:
        return f"The next run creates the slot {slot.name}"
    if status.invalid:
        return f"The server has given up the slot {slot.name}, so the next run makes it again and copies its tables"
    behind, copied = _standings(group, slot.name, status.confirmed, assets)
    remarks = [f"The slot {slot.name} holds {size_text(status.held or 0)} of WAL"]
    remarks += [f"{key} lags most, by {size_text(behind[key])}" for key in sorted(behind, key=behind.__getitem__)[-1:]]
    remarks += [f"{', '.join(copied)} will be copied again"] * bool(copied)
    return ", and ".join(remarks)


def lags(siblings: Siblings) -> dict[str, dict[str, str]]:
    """Say, for each table, how far it lags behind the server, and how much WAL its slot holds."""
    if siblings.client.read_only:
        return {asset.key: {"Replication slot": "None is used. Each run copies the table"} for asset in siblings.assets}
    group, found = _Group(siblings), {}
    for name, assets in group.slots.items():
        slot = Slot(group.server, name)
        status, (behind, copied) = slot.status(), _standings(group, name, slot.confirmed(), assets)
        held = "It does not exist yet" if status is None else f"{size_text(status.held or 0)} of WAL"
        for key in (asset.key for asset in assets):
            if key in behind:
                lag = f"{size_text(behind[key])} of WAL, where max_wal is {size_text(group.options[key].max_wal)}"
            else:
                lag = f"Its next run copies the table, since {copied.get(key, 'it has no position yet')}"
            found[key] = {"Lag": lag, "Replication slot": name, "The slot holds": held}
    return found


def _standings(
    group: _Group, slot: str, confirmed: int | None, assets: Sequence[Sibling]
) -> tuple[dict[str, int], dict[str, str]]:
    """Return the bytes by which each table lags, and for those that cannot go on from their position, the reason."""
    origin, end = origin_of(group.server), flushed(group.server)
    places = {asset.key: place for asset in assets if (place := Place.of(asset.state))}
    copied = {key: why for key, place in places.items() if (why := place.obstacle(slot, confirmed, origin, end))}
    return {key: end - place.position for key, place in places.items() if key not in copied}, copied
