"""Declares the assets of a dbt project."""

from __future__ import annotations

import fnmatch
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

import attrs

import puppi
from puppi import PuppiError
from puppi.plugin import Generation, generate, key_of, quote, suggest

if TYPE_CHECKING:
    from puppi_adapter_dbt.plan import Model, Plan, Settings

_DIALECTS = {"filesystem": "duckdb", "s3": "duckdb", "postgres": "postgres"}
# A view is stored as its query and those of all the views under it, whose number can double with each layer.
_MAX_NESTED_VIEWS = 20


class Fields(TypedDict, total=False):
    """The fields that `project` passes on to each of its assets."""

    # The group that the assets belong to, or its name.
    group: Any
    # Who may depend on the assets. With `group`, only those of their own group.
    visibility: Literal["group", "project", "public"] | None
    # Extra tries after a transient fault.
    retries: int
    # The limit for each attempt: a `timedelta`, or text such as "90s".
    timeout: Any
    # Which old versions to keep, as for any asset.
    retention: Mapping[str, float] | None
    # When the assets run, as for any asset.
    schedule: Mapping[str, str] | None


def project(
    path: str | os.PathLike[str],
    *,
    sources: Mapping[str, Any] | None = None,
    vars: Mapping[str, Any] | None = None,
    prefix: str = "dbt",
    names: Mapping[str, str] | None = None,
    storage: str | None = None,
    schema: str = "dbt",
    database: str = "puppi",
    target: str | None = None,
    exclude: Sequence[str] = (),
    skip_hooks: bool = False,
    deliver_to: str | None = None,
    deliver: Sequence[str] = ("*",),
    duckdb: str | os.PathLike[str] | None = None,
    adopt: bool | None = None,
    **fields: Unpack[Fields],
) -> None:
    """Declare each model, seed and snapshot of the dbt project at `path` as the asset `<prefix>/<name>`.

    The project's tests become checks. `sources` maps `source.table` to an asset, and `names` gives a model's asset
    another name. `storage` is the connection that holds the assets, and decides their dialect.

    `vars` is dbt's `--vars`. `schema`, `database` and `target` are `target.schema`, `target.database` and `target.name`
    in Jinja. `exclude` has names or patterns of models and tests to leave out. With `skip_hooks`, a hook that cannot
    run is left out with a warning, and does not fail the build.

    `deliver_to` names a connection that gets a copy of the models in `deliver`, under dbt's own names. On a storage of
    files, the tables that are not assets are read from the file `duckdb`. With `adopt`, incremental models and
    snapshots go on from the tables that dbt has made. That is the default with `deliver_to`.

    `fields` apply to each asset.
    """
    if unknown := sorted(fields.keys() - Fields.__optional_keys__):
        known = [*Fields.__optional_keys__, *(project.__kwdefaults__ or ())]
        raise PuppiError(f"dbt.project has no argument `{unknown[0]}`.{suggest(unknown[0], known)}")
    if not isinstance(prefix, str) or not re.fullmatch(r"\w[\w.-]*", prefix):
        raise PuppiError(f"`prefix` is {prefix!r}. Use letters, digits, '_', '-' and '.'.")
    for name, text in {"schema": schema, "database": database, "target": target or "-"}.items():
        if not isinstance(text, str) or not text:
            raise PuppiError(f"`{name}` is {text!r}. It must be text that is not empty.")
    for name, mapping in {"sources": sources, "vars": vars, "names": names}.items():
        if not isinstance(mapping or {}, Mapping):
            raise PuppiError(f"`{name}` must be a dict.")
    try:
        plain_vars = json.loads(json.dumps(dict(vars or {}), allow_nan=False))
    except (TypeError, ValueError) as error:
        raise PuppiError(f"`vars` cannot be JSON: {error}. Give text, numbers, lists and dicts.") from None
    settings = {
        "prefix": prefix,
        "names": {str(model): str(name) for model, name in (names or {}).items()},
        "vars": plain_vars,
        "sources": {str(name): key_of(asset) for name, asset in (sources or {}).items()},
        "exclude": sorted([exclude] if isinstance(exclude, str) else exclude),
        "skip_hooks": bool(skip_hooks),
        # A delivery would otherwise put a new, short history in the place of dbt's.
        "adopt": deliver_to is not None if adopt is None else bool(adopt),
        "database": database,
        "schema": schema,
        "target": target,
        "duckdb": duckdb and os.fspath(duckdb),
    }
    patterns = [deliver] if isinstance(deliver, str) else list(deliver)
    generate(_Project(os.fspath(path), settings, storage, deliver_to, patterns, dict(fields)).declare)


@attrs.frozen
class _Project:
    path: str
    settings: dict[str, Any]
    storage: str | None
    deliver_to: str | None
    deliver: list[str]
    fields: dict[str, Any]

    def declare(self, build: Generation) -> None:
        from puppi_adapter_dbt.cache import Cache
        from puppi_adapter_dbt.files import read_project
        from puppi_adapter_dbt.plan import plan_file
        from puppi_adapter_dbt.renames import find_renames

        storage = self.storage or build.storage_of()
        if storage is None:
            raise PuppiError("dbt.project needs storage. Give it `storage`, or set `default_storage` in the config.")
        settings = self._settings(build, build.connection_type(storage))
        build.watch(Path(settings.folder))
        files = read_project(build.root / settings.folder, settings.folder)
        cache = Cache.of(build.cache, settings.prefix)
        plan = cache.plan(files, settings)
        if not _report(build, plan):
            return
        for model, former in (renames := find_renames(plan, cache.folder.parent / "names.json")):
            build.error(
                plan.settings.shown(model.file),
                f"It has the table that {former} had, but as another asset it would not have its rows. To keep them, "
                f'give dbt.project names={{"{model.name}": "{former}"}}. To start anew, give its own name instead.',
            )
        if renames:
            return
        cache.note_build(plan)
        try:
            build.bundle(plan_file(settings.prefix), plan.to_json())
        except PuppiError:
            raise PuppiError(f"Two dbt projects have the prefix {settings.prefix!r}. Give one another.") from None
        for name, content in files.items():
            build.bundle(settings.bundled(name), content)
        self._declare_models(build, plan, storage)
        if self.deliver_to is not None:
            self._declare_deliveries(build, plan, storage)

    def _settings(self, build: Generation, kind: str) -> Settings:
        from puppi_adapter_dbt.plan import Settings

        if kind not in _DIALECTS:
            raise PuppiError(f"dbt cannot run on a storage of type {kind!r}.{suggest(kind, _DIALECTS)}")
        if self.settings["duckdb"] and _DIALECTS[kind] != "duckdb":
            raise PuppiError("`duckdb` is for a storage of files, and this one is Postgres. Remove it.")
        if self.settings["adopt"] and _DIALECTS[kind] == "duckdb" and not (self.settings["duckdb"] or self.deliver_to):
            raise PuppiError("On a storage of files, `adopt` needs `duckdb`: the path of dbt's database. Give that.")
        folder = Path(os.path.relpath(build.root / Path(self.path).expanduser(), build.root)).as_posix()
        bundled_in = f"_dbt/{self.settings['prefix']}/files" if ".." in folder.split("/") else folder
        return Settings(dialect=_DIALECTS[kind], folder=folder, bundled_in=bundled_in, **self.settings)

    def _declare_models(self, build: Generation, plan: Plan, storage: str) -> None:
        prefix, checks = plan.settings.prefix, _checks(plan)
        elsewhere = {key for key in plan.settings.sources.values() if build.storage_of(key) not in (storage, None)}
        # By key: how many views a view's query holds, with its own.
        nested: dict[str, int] = {}
        for model in _in_order(plan):
            count = 1 + sum(nested.get(key, 0) for key in model.reads)
            fields: dict[str, Any] = {"mode": "history", "restart": model.restart} if model.restart else {}
            if not model.stores_rows and elsewhere.isdisjoint(model.reads) and count <= _MAX_NESTED_VIEWS:
                fields["mode"], nested[model.key] = "view", count
            options = {"project": prefix, "id": model.id, "digest": model.digest}
            asset = puppi.model(
                model.key,
                producer="dbt.model",
                options=options,
                deps=model.reads,
                storage=storage,
                types="native",
                checks=checks.get(model.key, []),
                description=model.description or None,
                column_descriptions=model.columns,
                tags=model.tags,
                **fields,
                **self.fields,
            )
            bundled = plan.settings.bundled(model.file)
            build.locate(asset, f"{plan.settings.shown(model.file)}:1", [bundled] if model.kind != "seed" else [])

    def _declare_deliveries(self, build: Generation, plan: Plan, storage: str) -> None:
        assert self.deliver_to is not None
        models = [model for model in plan.models.values() if not model.is_ephemeral]
        for pattern in self.deliver:
            if not any(_matches(model, pattern) for model in models):
                names = [model.name for model in models]
                raise PuppiError(f"`deliver` has {pattern!r}, which matches no model.{suggest(pattern, names)}")
        relations = {each.key: each for each in plan.relations if each.source is None}
        to_files = _DIALECTS.get(build.connection_type(self.deliver_to)) == "duckdb"
        for model in (model for model in models if any(_matches(model, each) for each in self.deliver)):
            if model.restart and plan.settings.adopt and self.deliver_to != storage and not to_files:
                raise PuppiError(
                    f"Delivering {model.name} could replace a history that dbt has made, and only one in its own "
                    "storage can be adopted. Use that database as the `storage`, or if it has none, set adopt=False."
                )
            schema, name = relations[model.key].schema, relations[model.key].identifier
            table = f"{quote(schema)}.{quote(name)}"
            where: dict[str, Any] = {"path": f"{schema}/{name}.parquet"} if to_files else {"table": table}
            asset = puppi.destination(
                f"{plan.settings.prefix}_out/{model.name}",
                from_=model.key,
                connection=self.deliver_to,
                write="replace",
                types="native",
                description=model.description or None,
                column_descriptions=model.columns,
                tags=model.tags,
                **where,
                **self.fields,
            )
            build.locate(asset, f"{plan.settings.shown(model.file)}:1")


def _report(build: Generation, plan: Plan) -> bool:
    """Pass on what the parse has found, and say whether the project can run."""
    for file, message in plan.errors:
        build.error(plan.settings.shown(file), message)
    for file, message in plan.warnings:
        build.warn(plan.settings.shown(file), message)
    return not plan.errors


def _checks(plan: Plan) -> dict[str, list[Any]]:
    """List the checks of each asset."""
    found: dict[str, list[Any]] = {}
    for test in sorted(plan.tests.values(), key=lambda test: test.id):
        options = {"project": plan.settings.prefix, "id": test.id, "digest": test.digest, "reads": test.reads}
        for key in test.owners:
            taken = {each.name for each in found.setdefault(key, [])}
            name = next(n for n in (test.name, *(f"{test.name}_{i + 2}" for i in range(len(taken)))) if n not in taken)
            found[key].append(puppi.check(test.kind, "block" if test.blocks else "warn", name, **options))
    return found


def _in_order(plan: Plan) -> list[Model]:
    import graphlib

    by_key = {model.key: model for model in plan.models.values()}
    order = graphlib.TopologicalSorter({key: by_key[key].reads for key in sorted(by_key)}).static_order()
    return [by_key[key] for key in order if key in by_key]


def _matches(model: Model, pattern: str) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for name in (model.name, *(f"tag:{tag}" for tag in model.tags)))
