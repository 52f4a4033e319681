"""A project's configuration."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from types import ModuleType
from typing import Any, Literal

import attrs

from puppi.sdk import registry
from puppi.sdk.declarations import Origin

CONFIG_FILE = "puppi.config.py"


@attrs.frozen
class Config:
    """A project's configuration, as it is declared by `define_config`."""

    entry: str
    out: str
    default_storage: str | Mapping[str, str] | None
    connections: Mapping[str, Any]
    notify: Sequence[Mapping[str, Any]]
    origin: Origin = attrs.field(repr=False)
    types: str | None = None
    vars: Mapping[str, Any] | None = None


def define_config(
    *,
    entry: str | PathLike[str] = "src/pipeline.py",
    out: str | PathLike[str] = "dist",
    default_storage: str | Mapping[str, str] | None = None,
    connections: Mapping[str, Mapping[str, Any] | ModuleType] | None = None,
    notify: Sequence[Mapping[str, Any]] = (),
    types: Literal["portable", "native"] | None = None,
    vars: Mapping[str, Any] | None = None,
) -> Config:
    """Define a project's configuration. Assign the result to `config` in `puppi.config.py`.

    | Argument | Meaning |
    |---|---|
    | `entry` | The file that declares the assets, or imports the modules that do |
    | `out` | The folder in which the build writes the manifest and the bundle |
    | `default_storage` | The connection that holds versions: one name for all assets, or a name for each role |
    | `connections` | By name, `{"type": "postgres"}` or a connector's module. Their values are in the bindings |
    | `notify` | Where to post a run's summary: `[{"connection": NAME, "on": ["failed", "quarantined"]}]` |
    | `types` | `native` keeps intervals, times, UUIDs, lists, structs and maps. `portable` makes them text or JSON |
    | `vars` | The defaults of the project's variables, by name, which an environment may override |

    Paths start from the project's folder.
    """
    origin = registry.origin()
    return Config(fspath(entry), fspath(out), default_storage, connections or {}, notify, origin, types, vars)
