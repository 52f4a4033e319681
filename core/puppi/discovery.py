"""Finds plugins by entry point, and calls their hooks through pluggy."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import logging
import threading
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import attrs
import importlib_metadata
import pluggy

from puppi import hookspecs
from puppi.errors import PuppiError, suggest
from puppi.project.enums import Role
from puppi.protocol.events import Event, RunContext
from puppi.spi.check import CheckKind
from puppi.spi.connector import Connection, Connector, Environment
from puppi.spi.executor import Executor
from puppi.spi.previews import open_for_preview
from puppi.spi.producer import Producer
from puppi.spi.scaffold import Scaffold
from puppi.spi.sessions import Storages
from puppi.spi.storage import Storage
from puppi.spi.target import Address, Target

T = TypeVar("T")
_LISTING_HOOKS = ("puppi_connectors", "puppi_checks", "puppi_producers")
_log = logging.getLogger("puppi")
# The kind of the event that is being announced, and what masks the secrets of its run.
_announcing: contextvars.ContextVar[tuple[str, Callable[[str], str]]] = contextvars.ContextVar("announcing")


class Plugins:
    """The one plugin manager of a process. A broken plugin fails only what needs it."""

    def __init__(self) -> None:
        self._manager = pluggy.PluginManager("puppi")
        self._manager.add_hookspecs(hookspecs)
        self._hook = self._manager.hook
        self._lock = threading.RLock()
        # By the plugin's name: what it loaded as, and why it is broken.
        self._loaded: dict[str, object] = {}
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
        """Return the installed description of a connection type."""
        self._use(connection_type)
        connectors = (found for listed in self._listings("puppi_connectors") for found in listed)
        return next((found for found in connectors if found.type == connection_type), None)

    def offers_storage(self, connection_type: str) -> bool:
        self._use(connection_type)
        point = self._adapters.get(connection_type)
        return point is not None and hasattr(point.load(), "puppi_storage")

    def storage(self, connection: Connection, role: Role, environment: Environment) -> Storage:
        def open_in(place: Environment) -> Storage:
            found: Storage | None = self._hook.puppi_storage(connection=connection, role=role.value, environment=place)
            return self._require(found, connection, f"store {role} assets")

        self._use(connection.type)
        return open_for_preview(open_in, environment) if environment.base else open_in(environment)

    def storages(self, connection_named: Callable[[str], Connection], environment: Environment) -> Storages:
        """Start a set of storage sessions, none of which is open yet."""

        def differs_by_role(name: str) -> bool:
            self._use(connection_named(name).type)
            return any(
                "role" in (*each.argnames, *each.kwargnames) for each in self._hook.puppi_storage.get_hookimpls()
            )

        return Storages(lambda name, role: self.storage(connection_named(name), role, environment), differs_by_role)

    def target(self, connection: Connection, address: Address, environment: Environment) -> Target:
        self._use(connection.type)
        if environment.base:
            connection = attrs.evolve(connection, read_only=True)
        found: Target | None = self._hook.puppi_target(connection=connection, address=address, environment=environment)
        return self._require(found, connection, "be written by a destination")

    def target_options(self, connection_type: str, address: Address, columns: Sequence[str] | None) -> Collection[str]:
        """Have a target's plugin check a destination, and return the names of the options that it takes."""
        try:
            self._use(connection_type)
        except PuppiError:
            # A broken adapter fails the destination's run, and need not stop the build of the rest.
            if address.options:
                raise
        return self._hook.puppi_target_options(type=connection_type, address=address, columns=columns) or ()

    def scratch_storage(self) -> Storage:
        found: Storage | None = self._hook.puppi_scratch_storage()
        if found is None:
            raise PuppiError(f"No plugin offers a scratch storage. Reinstall Puppi.{self._broken_note()}")
        return found

    def executor(self, name: str, project: str, options: Mapping[str, str]) -> Executor:
        found: Executor | None = self._hook.puppi_executor(name=name, project=project, options=options)
        if found is None:
            raise PuppiError(f"No plugin offers the executor {name!r}. Install one that does.{self._broken_note()}")
        return found

    def scaffold(self, tool: str, path: Path, root: Path, adapter: str | None) -> Scaffold:
        found: Scaffold | None = self._hook.puppi_scaffold(tool=tool, path=path, root=root, adapter=adapter)
        if found is None:
            raise PuppiError(f"No plugin reads {tool} projects. Install puppi-adapter-{tool}.{self._broken_note()}")
        return found

    def example(self, connection_type: str) -> str | None:
        self._use(connection_type)
        return cast(str | None, self._hook.puppi_example(type=connection_type))

    def check_kind(self, name: str) -> CheckKind:
        return cast(CheckKind, self._named("puppi_checks", "check kind", name))

    def producer(self, name: str) -> Producer:
        """Return a producer. One that is named `type.name` may be an adapter's, which is loaded for it."""
        if "." in name:
            self._use(name.partition(".")[0])
        return cast(Producer, self._named("puppi_producers", "producer", name))

    def announce(self, event: Event, context: RunContext, redact: Callable[[str], str]) -> None:
        """Tell every observer of an event. Their faults are logged, with `redact` applied."""
        token = _announcing.set((event.kind, redact))
        try:
            self._hook.puppi_event(event=event, context=context)
        finally:
            _announcing.reset(token)

    def _use(self, connection_type: str) -> None:
        if (point := self._adapters.get(connection_type)) and (fault := self._load(point)):
            raise PuppiError(f"The {connection_type!r} adapter is broken: {fault}. Reinstall or upgrade it.")

    def _load(self, point: importlib_metadata.EntryPoint) -> str | None:
        """Register a plugin once, and return why it is broken, if it is."""
        name = f"{point.name!r} ({point.value})"
        with self._lock:
            if name not in self.broken and name not in self._loaded:
                try:
                    plugin = point.load()
                    if not any(plugin is other for other in self._loaded.values()):
                        self._manager.register(self._isolated(plugin, name, point.group), name)
                    self._loaded[name] = plugin
                except (Exception, SystemExit) as error:
                    if self._manager.has_plugin(name):
                        self._manager.unregister(name=name)
                    self.broken[name] = f"{type(error).__name__}: {error}"
        return self.broken.get(name)

    def _isolated(self, plugin: object, name: str, group: str) -> object:
        """Return a plugin's hooks, guarded where pluggy would let one plugin's exception stop the calls to the rest."""
        hooks = {}
        for attribute in dir(plugin):
            if (options := self._manager.parse_hookimpl_opts(plugin, attribute)) is None:
                continue
            function, hook = getattr(plugin, attribute), options.get("specname") or attribute
            is_wrapper = options.get("wrapper") or options.get("hookwrapper")
            if hook == "puppi_event":
                function = (_guarded_wrapper if is_wrapper else _guarded_observer)(function, name)
            elif hook in _LISTING_HOOKS and not is_wrapper:
                function = self._guarded_listing(function, name)
                # An adapter loads after the other plugins, and would otherwise override their description of its type.
                if hook == "puppi_connectors" and group == "puppi.adapters" and not options.get("tryfirst"):
                    hookspecs.hookimpl(function, specname=hook, trylast=True)
            hooks[attribute] = function
        return type("Plugin", (), {attribute: staticmethod(function) for attribute, function in hooks.items()})

    def _guarded_listing(self, function: Callable[..., Any], plugin: str) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> list[Any] | None:
            try:
                return list(function(*arguments, **keywords) or ())
            except Exception as error:
                self.broken[plugin] = f"{type(error).__name__}: {error}"
                return None

        return call

    def _listings(self, hook: str) -> list[list[Any]]:
        """Call a hook that lists things, and return each plugin's list, from the first that was called."""
        try:
            return [list(listed) for listed in getattr(self._hook, hook)()]
        except Exception as error:
            raise PuppiError(
                f"A plugin's wrapper of {hook} is broken: {type(error).__name__}: {error}. Upgrade or remove it."
            ) from error

    def _named(self, hook: str, what: str, name: str) -> object:
        found = {each.name: each for listed in reversed(self._listings(hook)) for each in listed}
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


@contextlib.contextmanager
def _logging_faults(plugin: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        kind, redact = _announcing.get()
        _log.warning("Plugin %s failed on a %s event: %s", plugin, kind, redact(repr(error)))


def _guarded_observer(function: Callable[..., Any], plugin: str) -> Callable[..., None]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> None:
        with _logging_faults(plugin):
            function(*arguments, **keywords)

    return call


def _guarded_wrapper(function: Callable[..., Any], plugin: str) -> Callable[..., Generator[None, Any, Any]]:
    """Guard a wrapper of `puppi_event`, so that the observers inside it are called whichever of its halves fails."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Generator[None, Any, Any]:
        paused = None
        with _logging_faults(plugin):
            next(started := function(*arguments, **keywords))
            paused = started
        result = yield
        if paused:
            with _logging_faults(plugin), contextlib.suppress(StopIteration):
                paused.send(result)
        return result

    return call
