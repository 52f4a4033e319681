"""Tells the user, once, of the columns that did not keep their types."""

from __future__ import annotations

from collections.abc import Iterable

from puppi.data.columns import Column
from puppi.data.policy import TypePolicy
from puppi.project.enums import Types
from puppi.project.manifest import AssetSpec
from puppi.runtime.reporter import Reporter

_MAX_LISTED, _MAX_WARNINGS = 8, 20


def report_types(asset: AssetSpec, policy: TypePolicy, columns: Iterable[Column], reporter: Reporter) -> None:
    """Log what the attempt's policy has noted of the `columns` that it stored."""

    def say(level: str, message: str, topics: list[str]) -> None:
        # The engine drops a line whose topics it has all heard before from this asset.
        reporter.send({"kind": "log", "level": level, "message": message, "once": topics})

    for message in list(policy.warnings)[:_MAX_WARNINGS]:
        say("warn", message, [message])
    declared = {field.name for field in asset.schema.columns} if asset.schema else set()
    stored = {column.name: column.type for column in columns if column.type in ("string", "json")}
    names = [name for name in policy.converted if name in stored and name not in declared]
    if not names or asset.types is Types.PORTABLE:
        return
    changes = [
        f"{name!r} ({policy.converted[name]}) as {'JSON' if stored[name] == 'json' else 'text'}" for name in names
    ]
    listed = ", ".join(changes[:_MAX_LISTED]) + f" and {len(names) - _MAX_LISTED} more" * (len(names) > _MAX_LISTED)
    topics = [f"{asset.types} {name}" for name in names]
    if asset.types is Types.NATIVE:
        say("info", f"The storage has no one type for some columns, so it stores {listed}.", topics)
    else:
        say(
            "warn",
            f"It stores {listed}, so SQL downstream compares and indexes that form. Give define_config or the asset "
            'types="native" to keep intervals, times, UUIDs, lists, structs and maps, or types="portable" to '
            "accept this.",
            topics,
        )
