"""`replicate`, and the producer of the sources that it declares."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from puppi import Asset, Ctx, PuppiError, source
from puppi.plugin import Producer, Production, Siblings, split_table_name
from puppi_adapter_postgres.replication.options import Options

_FIXED = ("mode", "cursor", "cursor_start", "lookback", "finds_key", "partitioning", "run", "producer", "options")


def replicate(
    prefix: str,
    tables: Iterable[str] | Mapping[str, Mapping[str, Any]],
    *,
    connection: str,
    slot: str | None = None,
    publication: str | None = None,
    max_wal: str | int = "5GB",
    **fields: Any,
) -> list[Asset]:
    """Declare the source `prefix/name` for each table, which logical replication keeps equal to it through one slot.

    A table is `name` or `schema.name`. `fields` are those of a source, for all the tables. A dict of tables gives each
    its own fields as well, and perhaps another `key`. A table that lags by more WAL than `max_wal` is copied again.

    `slot` names a replication slot, which is created if it is missing. `publication` names one that exists, which Puppi
    never alters. By default, each environment has its own of both.
    """
    listed: list[Any] = list(tables) if isinstance(tables, Iterable) and not isinstance(tables, str) else [tables]
    if not isinstance(prefix, str) or not listed or not all(isinstance(table, str) for table in listed):
        raise PuppiError('`replicate` needs a prefix and the names of tables, as in replicate("app", ["orders"], ...).')
    shared = {"connection": connection, "prefix": prefix, "slot": slot, "publication": publication, "max_wal": max_wal}
    assets: list[Asset] = []
    for table in listed:
        own = (tables[table] or {}) if isinstance(tables, Mapping) else {}
        if not isinstance(own, Mapping):
            raise PuppiError(f"The fields of the table {table!r} must be a dict, such as {{'checks': [...]}}.")
        given: dict[str, Any] = {**fields, **own}
        if fixed := next((name for name in (*_FIXED, "connection") if name in given), None):
            raise PuppiError(f"A replicated table takes no `{fixed}` of its own. Leave it out.")
        key = given.pop("key", f"{prefix}/{split_table_name(table)[-1]}")
        if any(asset.key == key for asset in assets):
            raise PuppiError(f"Two tables would be {key!r}. Give one its own key: {{{table!r}: {{'key': ...}}}}.")
        declared = given.get("primary_key") or []
        options = {**shared, "table": table, "primary_key": [declared] if isinstance(declared, str) else declared}
        given |= {"mode": "append", "finds_key": not declared, "connection": connection}
        assets.append(source(key, producer=Replication.name, options=options, **given))
    return assets


class Replication(Producer):
    """The producer of replicated tables. What it does in a worker is imported late, since that needs pyarrow."""

    name = "postgres.replicate"

    def validate(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return attrs.asdict(Options.read(options))

    def produce(self, ctx: Ctx, production: Production) -> None:
        from puppi_adapter_postgres.replication.follower import Follower

        Follower(ctx, Options(**production.options), production.environment, preview=production.preview).catch_up()

    def after_run(self, siblings: Siblings) -> None:
        from puppi_adapter_postgres.replication.upkeep import release_wal

        release_wal(siblings)

    def retire(self, siblings: Siblings) -> str:
        from puppi_adapter_postgres.replication.upkeep import retire

        return retire(siblings)

    def diagnose(self, siblings: Siblings) -> str:
        from puppi_adapter_postgres.replication.upkeep import diagnose

        return diagnose(siblings)

    def inspect(self, siblings: Siblings) -> Mapping[str, Mapping[str, str]]:
        from puppi_adapter_postgres.replication.upkeep import lags

        return lags(siblings)
