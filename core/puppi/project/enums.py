"""The choices in an asset's declaration, and the reasons for which one is stale. Their values are stored."""

from __future__ import annotations

from puppi.data.enums import TextEnum


class Role(TextEnum):
    """What an asset is for, which follows from the function that declared it."""

    SOURCE = "source"
    RAW = "raw"
    MODEL = "model"
    DESTINATION = "destination"


class Mode(TextEnum):
    """How a source or a model makes each version. Each has a strategy in `puppi.project.modes`."""

    FULL_REFRESH = "full_refresh"
    APPEND = "append"
    TABLE = "table"
    VIEW = "view"
    INCREMENTAL = "incremental"
    HISTORY = "history"
    SNAPSHOT = "snapshot"


# A version is a whole copy, which can be partitioned, or else a delta on the version before, or a view.
COPY_MODES = frozenset({Mode.FULL_REFRESH, Mode.TABLE})
HISTORY_MODES = frozenset({Mode.HISTORY, Mode.SNAPSHOT})
DELTA_MODES = frozenset({Mode.APPEND, Mode.INCREMENTAL, *HISTORY_MODES})


class WriteMode(TextEnum):
    """How a destination changes its target. Each member equals its text, as `Batch.write` holds it."""

    # The batch takes the place of all the target's rows.
    REPLACE = "replace"
    # The batch is added to the target's rows.
    APPEND = "append"
    # Each row of the batch replaces the target's row with the same key, or is added.
    MERGE = "merge"


class Reason(TextEnum):
    """Why an asset is stale. Reports list reasons in this order."""

    NEVER_MATERIALIZED = "never_materialized"
    INPUT_NEWER = "input_newer"
    INPUT_UNCONSUMED = "input_unconsumed"
    DEFINITION_CHANGED = "definition_changed"
    ROLLBACK_UNFINISHED = "rollback_unfinished"


class Types(TextEnum):
    """What becomes of intervals, times, UUIDs, lists, structs and maps."""

    # They become text or JSON.
    PORTABLE = "portable"
    # They keep their own types, wherever the engine has them.
    NATIVE = "native"


class Restart(TextEnum):
    """Which `--full-refresh` starts a history model from nothing."""

    # One that has its own key.
    NAMED = "named"
    # One that selects it in any way.
    SELECTED = "selected"
    NEVER = "never"
