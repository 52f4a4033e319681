"""One attempt of an asset: dlt extracts its resource, with the connection's settings and the asset's state."""

from __future__ import annotations

import contextlib

from puppi import Ctx, PuppiError
from puppi_adapter_dlt.client import Client
from puppi_adapter_dlt.errors import translated
from puppi_adapter_dlt.extraction import extracting, items_of
from puppi_adapter_dlt.hints import Hints, Strategy
from puppi_adapter_dlt.import_time import refuse_settings_too_late
from puppi_adapter_dlt.isolation import isolated, providers_of
from puppi_adapter_dlt.recipe import Recipe, find, lineage
from puppi_adapter_dlt.state import SourceState, places_in, read_state, write_state
from puppi_adapter_dlt.tables import TableWriter


class Loader:
    """The producer of one asset. `definition` is all of it that the build hashes, since the rest is private."""

    def __init__(
        self,
        recipe: Recipe,
        *,
        name: str | None,
        table: str | None,
        after: list[str] | None,
        connection: str | None,
        declared: Hints | None,
    ) -> None:
        self._recipe, self._name, self._table, self._after = recipe, name, table, after
        self._connection, self._declared = connection, declared
        self.definition = [name, table, after, recipe.definition([*filter(None, [name]), *(after or ())])]

    def load(self, ctx: Ctx) -> None:
        client = ctx.connection(self._connection) if self._connection else None
        if client is not None and not isinstance(client, Client):
            raise PuppiError(f"The connection {self._connection!r} must be of type dlt, to hold dlt's settings.")
        sources, providers = read_state(ctx), providers_of(client)
        with (
            translated(self._connection),
            isolated(providers, sources),
            self._recipe.opened() as source,
            extracting(source),
            contextlib.ExitStack() as stack,
        ):
            if not self._recipe.is_function:
                refuse_settings_too_late(source, providers)
            state = sources.claim(source.name)
            resource = find(source, self._name)
            names = [each.name for each in lineage(resource)]
            earlier = [find(source, name) for name in self._after or () if name not in names]
            places, shared = places_in(state), _shared_in(state)
            writer = TableWriter(ctx, source, resource, self._table, self._declared, stack)
            for each in earlier:
                for _ in items_of(each, state, paged=False):
                    pass
            # A resource may rename its table between two records, so those to be sorted by table are not gathered.
            items = items_of(resource, state, paged=self._table is None)
            for item in stack.enter_context(contextlib.closing(items)):
                writer.write(item)
            writer.finish()
            if writer.hints.disposition.strategy is not Strategy.REPLACE and not writer.hints.disposition.key:
                _expect_same_places(places, places_in(state), [*names, *(self._after or ())])
            if self._after is None and set(source.resources) - set(names):
                _check_shared_state(ctx, state, shared, has_records=writer.has_records)
            write_state(ctx, sources, source.name, client.secrets if client else {})


def _expect_same_places(before: dict[str, set[str]], now: dict[str, set[str]], names: list[str]) -> None:
    """Refuse a load in which one of the resources `names` began again, and so would repeat rows that have no key."""
    for name in filter(now.__contains__, names):
        if name not in before and (former := before.keys() - set(names)):
            change = f"the resource {min(former)!r} is now {name!r}"
        elif before.get(name) and (new := now[name] - before[name]):
            change = f"the cursor {min(before[name])!r} is now {min(new)!r}"
        else:
            continue
        raise PuppiError(
            f"dlt has lost its place, since {change}, and has read the stored rows again. Put that back, or start "
            "again with --full-refresh."
        )


def _shared_in(state: SourceState) -> set[str]:
    return set(state) - {"resources"}


def _check_shared_state(ctx: Ctx, state: SourceState, before: set[str], *, has_records: bool) -> None:
    """Tell of a resource that may count on another's writes to the source's state, which each asset has a copy of."""
    remedy = "Name the resources that must run first in after=[...], or give after=[] if there are none."
    if has_records and (absent := state.missed - set(state) - {"resources"}):
        raise PuppiError(
            f"It looked for {', '.join(map(repr, sorted(absent)))} in dlt's source state, and nothing that it ran "
            f"put that there. Assets do not share state. {remedy}"
        )
    if new := _shared_in(state) - before:
        names = ", ".join(map(repr, sorted(new)))
        ctx.log(f"It keeps {names} in dlt's source state, which assets do not share. {remedy}", "warn")
