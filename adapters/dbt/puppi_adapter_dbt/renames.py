"""Notices a model that keeps its table in dbt under a new name, and so would lose its rows here."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path

from puppi_adapter_dbt.cache import Cache
from puppi_adapter_dbt.plan import Model, Plan


def find_renames(plan: Plan, file: Path) -> list[tuple[Model, str]]:
    """List such models, each with its last name. `file` remembers the names, and is updated if there is none."""
    tables = {each.key: f"{each.schema}.{each.identifier}" for each in plan.relations if each.source is None}
    keepers = {tables[model.key]: model for model in plan.models.values() if model.restart}
    before: dict[str, str] = {}
    with contextlib.suppress(OSError, ValueError):
        before = json.loads(file.read_bytes())
    names, chosen = {model.name for model in plan.models.values()}, plan.settings.names.values()
    renamed = [
        (model, before[table])
        for table, model in keepers.items()
        if before.get(table, model.name) not in names and model.name not in chosen
    ]
    if not renamed and (now := before | {table: model.name for table, model in keepers.items()}) != before:
        Cache.write(file, json.dumps(now).encode())
    return renamed
