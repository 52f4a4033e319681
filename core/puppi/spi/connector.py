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
    """What `puppi.adapter()` returns: the description of one connection type."""

    type: str
    client: ClientFactory
    config_schema: Mapping[str, str] | None = None
    secret_fields: tuple[str, ...] | None = None
    client_module: str | None = None
    config_defaults: Mapping[str, Any] = attrs.field(factory=dict)
    path_fields: tuple[str, ...] = ()
    sample_binding: Mapping[str, Any] = attrs.field(factory=dict)
    field_notes: Mapping[str, str] = attrs.field(factory=dict)


@attrs.frozen
class Connection:
    """A project's connection with the values that an environment bound to it."""

    name: str
    type: str
    config: dict[str, Any] = attrs.field(factory=dict)
    secrets: dict[str, str] = attrs.field(factory=dict, repr=False)
    read_only: bool = False

    def expect_writable(self) -> None:
        """Raise if the connection is bound with `read_only`."""
        if self.read_only:
            raise PuppiError(
                f"Connection {self.name!r} is bound with read_only, so nothing is written to it. "
                "Remove that from its binding, or use another connection."
            )


@attrs.frozen
class Environment:
    """The environment that a plugin works in. `id` is random, and marks the schemas and folders that it owns.

    `scratch` is a local folder for temporary files. It is removed for you, even after a kill. A preview has a `base`,
    whose bindings it uses, and must change nothing outside its own place in the storage.
    """

    name: str
    id: str
    scratch: str | None = None
    base: Environment | None = None


attrs.resolve_types(Environment)
