"""Connectors, and connections bound to their values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from puppi.errors import PuppiError
from puppi.spi.secrets import Secrets

ClientFactory = Callable[[dict[str, Any], Secrets], Any]


@attrs.frozen(kw_only=True)
class Connector:
    """The description of one connection type. `puppi.adapter()` makes it, and `puppi_connectors` returns it."""

    # The name that a connection gives as its `type`.
    type: str
    # Called as `client(config, secrets)`, at most once in an attempt, to make what `ctx.connection` returns.
    client: ClientFactory
    # The type of each config field, which ends in `|null` if it may be left out. None accepts any fields.
    config_schema: Mapping[str, str] | None = None
    # The fields that are bound as secrets, and masked. None accepts any.
    secret_fields: tuple[str, ...] | None = None
    # The module that exports `Client`, by which the build's stub gives `ctx.connection` its type.
    client_module: str | None = None
    # The values of the config fields that a binding leaves out.
    config_defaults: Mapping[str, Any] = attrs.field(factory=dict)
    # The config fields whose relative values start from the project's folder.
    path_fields: tuple[str, ...] = ()
    # What `puppi init` writes for each config or secret field.
    sample_binding: Mapping[str, Any] = attrs.field(factory=dict)
    # What each field means, for `puppi connectors`.
    field_notes: Mapping[str, str] = attrs.field(factory=dict)


@attrs.frozen
class Connection:
    """A project's connection with the values that an environment bound to it."""

    # Its name among the config's `connections`.
    name: str
    # The `type` of its connector.
    type: str
    # The config fields, with defaults filled in and relative paths resolved.
    config: dict[str, Any] = attrs.field(factory=dict)
    # The value of each secret field. Never log or store one.
    secrets: dict[str, str] = attrs.field(factory=dict, repr=False)
    # Whether the binding forbids writes.
    read_only: bool = False

    def expect_writable(self) -> None:
        """Raise `PuppiError` if the connection is bound with `read_only`. Call it before each write."""
        if self.read_only:
            raise PuppiError(
                f"Connection {self.name!r} is bound with read_only, so nothing is written to it. "
                "Remove that from its binding, or use another connection."
            )


@attrs.frozen
class Environment:
    """The environment that a plugin works in: a set of bindings, with its own versions and runs."""

    # Its name, such as `dev`. An environment of another state may have the same one.
    name: str
    # Random text, with which to mark the schemas, folders and targets that it owns.
    id: str
    # A local folder for temporary files, if it has one. It is removed for you, even after a kill.
    scratch: str | None = None
    # For a preview, the environment whose bindings it uses. A preview must change nothing outside its own place in the
    # storage.
    base: Environment | None = None


attrs.resolve_types(Environment)
