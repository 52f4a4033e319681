"""Finds plugins by entry point, and calls their hooks."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import importlib_metadata
import pluggy

from puppi import hookspecs
from puppi.contracts.checks import CheckKind
from puppi.contracts.connections import Connection, Connector, Environment
from puppi.contracts.errors import PuppiError, suggest
from puppi.contracts.events import Event, RunContext
from puppi.contracts.executors import Executor
from puppi.contracts.producers import Producer
from puppi.contracts.storage import Storage
from puppi.contracts.targets import Address, Target

T = TypeVar("T")
_log = logging.getLogger("puppi")


class Plugins:
    """The one plugin manager of a process. A broken plugin fails only what needs it."""

    def __init__(self) -> None:
        self._manager = pluggy.PluginManager("puppi")
        self._manager.add_hookspecs(hookspecs)
        self._lock = threading.RLock()
        self.broken: dict[str, str] = {}
        points = importlib_metadata.entry_points()
        self._adapters = {point.name: point for point in points.select(group="puppi.adapters")}
        for point in points.select(group="puppi.plugins"):
            self._load(point)

    @property
    def adapter_types(self) -> list[str]:
        return sorted(self._adapters)

    def distribution(self, connection_type: str) -> str | None:
        point = self._adapters.get(connection_type)
        return point.dist.name if point and point.dist else None

    def connector(self, connection_type: str) -> Connector | None:
        """The installed description of a connection type."""
        self._use(connection_type)
        return next((found for found in self._gather("puppi_connectors") if found.type == connection_type), None)

    def offers_storage(self, connection_type: str) -> bool:
        self._use(connection_type)
        point = self._adapters.get(connection_type)
        return point is not None and hasattr(point.load(), "puppi_storage")

    def storage(self, connection: Connection, role: str, environment: Environment) -> Storage:
        self._use(connection.type)
        found = self._manager.hook.puppi_storage(connection=connection, role=role, environment=environment)
        return self._require(found, connection, f"store {role} assets")  # type: ignore[no-any-return]

    def target(self, connection: Connection, address: Address, environment: Environment) -> Target:
        self._use(connection.type)
        found = self._manager.hook.puppi_target(connection=connection, address=address, environment=environment)
        return self._require(found, connection, "be written by a destination")  # type: ignore[no-any-return]

    def scratch_storage(self) -> Storage:
        found: Storage | None = self._manager.hook.puppi_scratch_storage()
        if found is None:
            raise PuppiError(f"No plugin offers a scratch storage. Reinstall Puppi.{self._broken_note()}")
        return found

    def executor(self, name: str, project: str, options: Mapping[str, str]) -> Executor:
        found: Executor | None = self._manager.hook.puppi_executor(name=name, project=project, options=options)
        if found is None:
            raise PuppiError(f"No plugin offers the executor {name!r}. Install one that does.{self._broken_note()}")
        return found

    def check_kind(self, name: str) -> CheckKind:
        return self._named("check kind", name, {kind.name: kind for kind in self._gather("puppi_checks")})  # type: ignore[no-any-return]

    def producer(self, name: str) -> Producer:
        return self._named("producer", name, {found.name: found for found in self._gather("puppi_producers")})  # type: ignore[no-any-return]

    def announce(self, event: Event, context: RunContext, redact: Callable[[str], str]) -> None:
        arguments = {"event": event, "context": context}
        for observer in self._manager.hook.puppi_event.get_hookimpls():
            try:
                observer.function(*(arguments[name] for name in observer.argnames))
            except Exception as error:
                _log.warning(
                    "Plugin %s failed on a %s event: %s", observer.plugin_name, event.kind, redact(repr(error))
                )

    def _use(self, connection_type: str) -> None:
        if (point := self._adapters.get(connection_type)) and (fault := self._load(point)):
            raise PuppiError(f"The {connection_type!r} adapter is broken: {fault}. Reinstall or upgrade it.")

    def _load(self, point: importlib_metadata.EntryPoint) -> str | None:
        name = f"{point.name!r} ({point.value})"
        with self._lock:
            if name not in self.broken and not self._manager.has_plugin(name):
                try:
                    plugin = point.load()
                    if not self._manager.is_registered(plugin):
                        self._manager.register(plugin, name)
                except (Exception, SystemExit) as error:
                    if self._manager.has_plugin(name):
                        self._manager.unregister(name=name)
                    self.broken[name] = f"{type(error).__name__}: {error}"
        return self.broken.get(name)

    def _gather(self, hook: str) -> Iterable[Any]:
        for implementation in getattr(self._manager.hook, hook).get_hookimpls():
            try:
                yield from list(implementation.function() or ())
            except Exception as error:
                self.broken[implementation.plugin_name] = f"{type(error).__name__}: {error}"

    def _named(self, what: str, name: str, found: dict[str, T]) -> T:
        if name not in found:
            raise PuppiError(f"No plugin offers the {what} {name!r}.{suggest(name, found)}{self._broken_note()}")
        return found[name]

    def _require(self, found: T | None, connection: Connection, purpose: str) -> T:
        if found is not None:
            return found
        remedy = "Choose another connection."
        if connection.type not in self._adapters:
            remedy = f"Install puppi-adapter-{connection.type}, or choose another connection."
        raise PuppiError(
            f"Connection {connection.name!r} has type {connection.type!r}, which cannot {purpose}. "
            f"{remedy}{self._broken_note()}"
        )

    def _broken_note(self) -> str:
        return "".join(f" Plugin {name} is broken: {fault}." for name, fault in self.broken.items())
