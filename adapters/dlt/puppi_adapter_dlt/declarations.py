"""`resource` and `source`, which declare dlt's resources as Puppi's sources."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dlt.extract import DltSource

import puppi
from puppi import Asset, Ctx, PuppiError
from puppi_adapter_dlt.hints import Hints, Strategy, is_written_by, read_hints
from puppi_adapter_dlt.import_time import refuse_settings_already_read
from puppi_adapter_dlt.isolation import isolated, providers_of
from puppi_adapter_dlt.loading import Loader
from puppi_adapter_dlt.recipe import Recipe, find, lineage
from puppi_adapter_dlt.stand_ins import StandIns

_FROM_HINTS = ("mode", "cursor", "cursor_start", "lookback", "finds_key", "partitioning", "run", "producer", "options")


def resource(
    key: str,
    dlt_resource: Any,
    *,
    connection: str | None = None,
    name: str | None = None,
    table: str | None = None,
    after: Sequence[str] | None = None,
    deferred: bool = False,
    **fields: Any,
) -> Asset:
    """Declare a source that loads a dlt resource. Give the resource, or a function that returns it.

    `connection` holds dlt's settings. `name` chooses one resource of a dlt source, and `table` one of the tables that
    a resource sends its records to. `after` names resources to run first, for what they put in the source's state.
    With `deferred`, the function is not called until the asset runs. Other arguments are a source's.
    """
    with _about(key):
        recipe, after, hints = _recipe(dlt_resource), _names(after, "after"), None
        for field, value in (("name", name), ("table", table)):
            if value is not None and not (isinstance(value, str) and value.strip()):
                raise PuppiError(f"`{field}` must be text.")
        if not (deferred and recipe.is_function):
            with _inspected(recipe) as found:
                name = find(found, name).name
                hints = _hints(found, name, table, after)
        loader = Loader(
            recipe, name=name, table=table, after=after, connection=connection, declared=None if deferred else hints
        )
        return _declare(key, loader, connection, None if deferred else hints, fields)


def source(
    prefix: str,
    dlt_source: Any,
    *,
    connection: str | None = None,
    resources: Sequence[str] | None = None,
    after: Sequence[str] | None = None,
    deferred: bool = False,
    **fields: Any,
) -> dict[str, Asset]:
    """Declare the source `prefix/name` for each selected resource of a dlt source, and return them by name.

    Give the dlt source, or a function that returns it. `resources` selects others than it does. The other arguments
    are those of `resource`, and apply to each. With `deferred`, a function needs `resources`.
    """
    with _about(prefix):
        recipe, names, after = _recipe(dlt_source), _names(resources, "resources"), _names(after, "after")
        if deferred and recipe.is_function:
            if not names:
                raise PuppiError("With deferred=True the build cannot see the resources. Name them in `resources`.")
            declared: dict[str, Hints | None] = dict.fromkeys(names)
        else:
            with _inspected(recipe) as found:
                if names is None:
                    selected = found.selected_resources
                    names = [name for name in selected if not is_written_by(selected[name], Strategy.SKIP)]
                declared = {name: _hints(found, name, None, after) for name in names}
        if not declared:
            raise PuppiError("The dlt source has no selected resource. Name some in `resources`.")
        assets = {}
        for name, seen in declared.items():
            hints, last = None if deferred else seen, re.sub(r"^[.-]|[^\w.-]+", "_", name)
            loader = Loader(recipe, name=name, table=None, after=after, connection=connection, declared=hints)
            assets[name] = _declare(f"{prefix}/{last}", loader, connection, hints, fields)
        return assets


def _declare(key: str, loader: Loader, connection: str | None, hints: Hints | None, given: Mapping[str, Any]) -> Asset:
    replaces = hints is not None and hints.disposition.strategy is Strategy.REPLACE
    for field in (*_FROM_HINTS, *["primary_key"] * (not replaces)):
        if field in given:
            raise PuppiError(f"`{field}` cannot be given, since the dlt resource decides that. Use its apply_hints.")
    fields: Any = {"mode": "append", "finds_key": True, **given}
    if hints:
        key_columns = hints.primary_key if replaces else hints.disposition.key
        notes = {name: about["description"] for name, about in hints.columns.items() if about.get("description")}
        checks = [puppi.check("unique", columns=[name]) for name in hints.unique]
        fields = {
            "mode": "full_refresh" if replaces else "append",
            "primary_key": list(key_columns) or None,
            "description": hints.description,
            "column_descriptions": notes or None,
            **given,
        }
        fields |= {"checks": [*checks, *(given.get("checks") or ())]} if checks else {}

    def load(ctx: Ctx) -> None:
        loader.load(ctx)

    return puppi.source(key, run=load, connection=connection, **fields)


def _recipe(given: Any) -> Recipe:
    refuse_settings_already_read()
    return Recipe(given)


def _hints(found: DltSource, name: str, table: str | None, after: Sequence[str] | None) -> Hints:
    for each in (name, *(after or ())):
        lineage(find(found, each))
    hints = read_hints(found, find(found, name), table)
    if hints.disposition.strategy is Strategy.SKIP:
        raise PuppiError(f"The dlt resource {name!r} has the write disposition `skip`, so no rows. Leave it out.")
    return hints


@contextlib.contextmanager
def _inspected(recipe: Recipe) -> Iterator[DltSource]:
    """Make the source with no connection, to read its resources' names and hints."""
    stand_ins = StandIns()

    def call(make: Any) -> Any:
        try:
            return stand_ins.call(make)
        except PuppiError:
            raise
        except Exception as error:
            raise PuppiError(
                f"Its function failed when the build called it, with stand-ins for its settings: {error!r:.500}. If it "
                "needs the real ones, as to connect, give deferred=True, and it is called only when the asset runs."
            ) from error

    with isolated([*providers_of(None), stand_ins], {}), recipe.opened(call) as found:
        yield found


def _names(names: Any, field: str) -> list[str] | None:
    if names is None:
        return None
    if isinstance(names, str) or not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise PuppiError(f'`{field}` must be a list of the names of dlt resources, such as ["tickets"].')
    return list(dict.fromkeys(names))


@contextlib.contextmanager
def _about(key: str) -> Iterator[None]:
    try:
        yield
    except PuppiError as error:
        raise PuppiError(f"{key!r}: {error}") from error.__cause__
