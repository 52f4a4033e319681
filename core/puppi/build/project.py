"""Loading `puppi.config.py`, and the pipeline that it names."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from puppi.build.problems import Problems
from puppi.build.sources import Sources
from puppi.build.tracebacks import describe
from puppi.discovery import Plugins
from puppi.errors import PuppiError, suggest
from puppi.project.enums import Role
from puppi.project.manifest import ConnectionSpec, Notification
from puppi.project.variables import storable
from puppi.sdk import registry
from puppi.sdk.config import CONFIG_FILE, Config
from puppi.sdk.connectors import read_config_schema, read_secret_fields
from puppi.spi.connector import Connector

_CONNECTION_KEYS = ("type", "config_schema", "secret_fields", "client_module")
_NOTIFY_ON = ("failed", "quarantined", "succeeded")
_SAMPLE = 'from puppi import define_config\n\nconfig = define_config(connections={"files": {"type": "filesystem"}})'


def expect_project(root: Path) -> None:
    sources = Sources(root)
    if not sources.exists(CONFIG_FILE):
        if sources.exists("puppi.config.json"):
            raise PuppiError(f"puppi.config.json is never read. Write {CONFIG_FILE} in its place:\n\n{_SAMPLE}")
        raise PuppiError(f"There is no {CONFIG_FILE} in {root}. Start a project with `puppi init DIR`, or pass -C DIR.")


def load_config(root: Path) -> Config:
    sources = Sources(root)
    with sources.importable([".", "src"]), registry.collecting(), _as_user_code(sources, CONFIG_FILE):
        config = getattr(sources.run(CONFIG_FILE), "config", None)
    if not isinstance(config, Config):
        raise PuppiError(f"{CONFIG_FILE} must set `config` to the result of define_config():\n\n{_SAMPLE}")
    return config


def load_pipeline(sources: Sources, entry: str) -> registry.Registry:
    """Run the entry file, and return what it declares. Call it while the sources are importable."""
    with registry.collecting() as declared, _as_user_code(sources, entry):
        sources.run(entry)
    return declared


@contextlib.contextmanager
def _as_user_code(sources: Sources, name: str) -> Iterator[None]:
    try:
        # Standard output belongs to the command, which may be writing JSON.
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        raise PuppiError(f"Loading {name} failed. Correct this: {describe(error, sources.root)}") from None


def default_storages(config: Config) -> dict[str, str]:
    given = config.default_storage
    if given is None:
        return {}
    if isinstance(given, str):
        given = dict.fromkeys(Role, given)
    if not isinstance(given, Mapping):
        raise PuppiError("`default_storage` must be a connection name, or a map from role to connection name.")
    for role, name in given.items():
        if role not in list(Role):
            raise PuppiError(f"`default_storage` has the key {role!r}, which is not a role.{suggest(role, Role)}")
        if name is not None:
            known_connection(name, config.connections, "`default_storage`")
    return {role: name for role, name in given.items() if name is not None}


def declared_vars(config: Config) -> dict[str, Any]:
    """Validate the project's `vars`, and return them as JSON."""
    if not isinstance(given := {} if config.vars is None else config.vars, Mapping):
        raise PuppiError('`vars` must map names to their defaults, like {"start": "2026-01-01"}.')
    return storable(given)


def known_connection(name: object, connections: Mapping[str, Any], field: str) -> str:
    if not isinstance(name, str) or name not in connections:
        raise PuppiError(
            f"{field} names the connection {name!r}, which is not in {CONFIG_FILE}."
            f"{suggest(name, map(str, connections)) or ' Add it to `connections` there.'}"
        )
    return name


def connection_specs(
    config: Config, registered: Mapping[str, Connector], plugins: Plugins, problems: Problems, location: str
) -> dict[str, ConnectionSpec]:
    specs = {}
    for name, declared in config.connections.items():
        with problems.at(location, f"connection {name!r}"):
            if not isinstance(name, str) or not name or not name.isprintable():
                raise PuppiError("its name must be printable text, such as 'db'.")
            keys, module = _read_connection(declared)
            kind, installed, fault = keys["type"], None, f"Install puppi-adapter-{keys['type']}"
            try:
                installed = plugins.connector(kind)
            except PuppiError as error:
                fault = f"{error} The package is puppi-adapter-{kind}. Fix it"
            specs[name] = spec = _connection_spec(keys, [c for c in (registered.get(kind), module, installed) if c])
            if spec.config_schema is None or spec.secret_fields is None:
                problems.warn(
                    location,
                    f"connection {name!r}: nothing describes the fields of type {kind!r}, so the project cannot be "
                    f"deployed. {fault}, or set both `config_schema` and `secret_fields`.",
                )
    return dict(sorted(specs.items()))


def _read_connection(declared: object) -> tuple[dict[str, Any], Connector | None]:
    if isinstance(declared, Connector):
        return {"type": declared.type}, declared
    if isinstance(declared, ModuleType):
        with registry.collecting():
            found = list(getattr(declared, "puppi_connectors", list)() or ())
        if len(found) != 1:
            raise PuppiError(
                f'module {declared.__name__} does not describe exactly one connector. Use {{"type": ...}}.'
            )
        return {"type": found[0].type, "client_module": declared.__name__}, found[0]
    if not isinstance(declared, Mapping) or not isinstance(declared.get("type"), str):
        raise PuppiError('write it as {"type": "postgres"}, or give a connector module.')
    for key in declared:
        if key not in _CONNECTION_KEYS:
            raise PuppiError(f"{key!r} is not a key here; values go in the bindings.{suggest(key, _CONNECTION_KEYS)}")
    return dict(declared), None


def _connection_spec(keys: dict[str, Any], connectors: list[Connector]) -> ConnectionSpec:
    described = next((connector for connector in connectors if connector.config_schema is not None), None)
    schema = dict(described.config_schema or {}) if described else None
    defaults = dict(described.config_defaults) if described else {}
    if keys.get("config_schema") is not None:
        schema, defaults = read_config_schema(keys["config_schema"])
    secrets = next((c.secret_fields for c in connectors if c.secret_fields is not None), None)
    if keys.get("secret_fields") is not None:
        secrets = read_secret_fields(keys["secret_fields"])
    module = keys.get("client_module") or next((c.client_module for c in connectors if c.client_module), None)
    if module is not None and not all(map(str.isidentifier, str(module).split("."))):
        raise PuppiError(f"`client_module` is {module!r}. Use a module name, such as 'my_package.client'.")
    return ConnectionSpec(
        type=keys["type"],
        config_schema=schema,
        secret_fields=secrets,
        client_module=module,
        config_defaults=defaults,
        path_fields=next((c.path_fields for c in connectors if c.path_fields), ()),
    )


def notifications(config: Config, connections: Mapping[str, ConnectionSpec]) -> tuple[Notification, ...]:
    found = []
    for entry in config.notify if isinstance(config.notify, Iterable) else [config.notify]:
        if not isinstance(entry, Mapping) or not {"connection"} <= set(entry) <= {"connection", "on"}:
            raise PuppiError('Write each `notify` entry as {"connection": NAME, "on": ["failed", "quarantined"]}.')
        on = entry.get("on", _NOTIFY_ON[:2])
        for outcome in (on := tuple(on) if isinstance(on, Iterable) and not isinstance(on, str) else (on,)):
            if outcome not in _NOTIFY_ON:
                raise PuppiError(f"`notify` cannot be sent on {outcome!r}.{suggest(outcome, _NOTIFY_ON)}")
        name = known_connection(entry["connection"], config.connections, "`notify`")
        if name in connections and connections[name].type != "http":
            raise PuppiError(f"`notify` posts through an http connection, and {name!r} is not one. Add one.")
        found.append(Notification(name, on))
    return tuple(found)
