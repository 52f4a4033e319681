"""The interface of a producer plugin."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from puppi.project.variables import Variables
from puppi.spi.connector import Environment
from puppi.spi.context import Ctx
from puppi.spi.generation import ProjectFiles
from puppi.spi.target import Delivery


@attrs.define(eq=False)
class Provenance:
    """What the rows of an unpartitioned model follow from, beside its code and its inputs. Its producer fills it in."""

    # The environment variables that it read, each with its value, or None if it is not set. The model is stale once one
    # differs in the engine's process.
    variables: dict[str, str | None] = attrs.field(factory=dict, repr=False)
    # Why it has to run every time, such as "it reads the clock".
    unrepeatable: str | None = None
    # The select that gave the rows, with the names from `ctx.input`, for column lineage.
    sql: str | None = attrs.field(default=None, repr=False)


@attrs.frozen(kw_only=True)
class Production:
    """What `Producer.produce` is given beside `ctx`: the asset's declaration, and the kind of attempt that it is."""

    # The asset's key.
    key: str
    # The asset's `options`, as `Producer.validate` returned them.
    options: Mapping[str, Any]
    # The environment of the attempt. If it has a `base`, change nothing at the source. Rows that depend on its name
    # must take that from `ctx.environment`.
    environment: Environment = attrs.field(factory=lambda: Environment("", ""))
    # The declared `run`, or `sql` when that is a function.
    function: Callable[..., Any] | None = None
    # The declared `sql` text or the content of its file.
    sql: str | None = None
    # The asset's SQL file, or else the file and line of its declaration, for messages.
    location: str = ""
    # Set for a view: call it with the query, in place of `ctx.emit`.
    define_view: Callable[[str], None] | None = None
    # Set for a destination: its upstream and its target, in place of `ctx.emit`.
    delivery: Delivery | None = None
    # True under `puppi try`, which stores nothing. The producer should then change nothing either.
    preview: bool = False
    # Whether a `--full-refresh` has asked for the asset to start from nothing.
    full_refresh: bool = False
    # For the producer to fill in, if the rows follow from more than its code and its inputs.
    provenance: Provenance = attrs.field(factory=Provenance)
    # The files of the project's bundle, with those that `Generation.bundle` added.
    files: ProjectFiles = attrs.field(factory=ProjectFiles)
    # The `ctx.state` of the version of each upstream that the attempt reads, by its key.
    input_states: Mapping[str, Mapping[str, Any]] = attrs.field(factory=dict)
    # Given a variable's name, it reads that as `ctx.var` does, and spells it in the SQL of the asset's storage.
    var_literal: Callable[[str], str] = Variables().value


@attrs.frozen(kw_only=True)
class Sibling:
    """One of the assets that share a producer and a `connection`, as it stands."""

    # The asset's key.
    key: str
    # The asset's `options`, as `Producer.validate` returned them.
    options: dict[str, Any]
    # The `ctx.state` of its latest. It is empty if the asset has none, or has one for each partition.
    state: dict[str, Any] = attrs.field(factory=dict)
    # Whether the run that is ending has published or confirmed that latest.
    fresh: bool = False
    # Whether another run has an attempt at it under way.
    running: bool = False


@attrs.frozen(kw_only=True)
class Siblings:
    """All the assets that share a producer and a `connection`, whether or not a run has selected them."""

    # The assets, as they stand.
    assets: Sequence[Sibling]
    # The environment that they are in.
    environment: Environment
    # The name of the connection that they share.
    connection: str
    # The connection's client, as `ctx.connection` gives it.
    client: Any
    # For `retire`: the assets that are being dropped, which have no `options` any more.
    leaving: Sequence[Sibling] = ()
    # For `retire`: whether to change nothing.
    dry_run: bool = False


class Producer(ABC):
    """One way to make an asset's rows, chosen with `producer=name, options={...}`.

    Subclass it, set `name`, implement `produce`, and return an instance from the hook `puppi_producers`. The build
    calls `validate` and `dependencies`, and workers call the rest.
    """

    # What an asset gives as its `producer`. That of an adapter is `type.name`, after its connection type.
    name: str

    def validate(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return an asset's declared `options` as JSON for the manifest. Raise `PuppiError` to fail the build."""
        return dict(options)

    def dependencies(self, options: Mapping[str, Any]) -> Sequence[str]:
        """List the keys of the assets that the producer reads, given the options that `validate` returned."""
        return ()

    @abstractmethod
    def produce(self, ctx: Ctx, production: Production) -> None:
        """Make the asset's rows, and give them to `ctx.emit`.

        It is called once in an attempt. Raise `PuppiError` for a fault that a person must fix, and `TransientError` for
        one to try again.
        """

    def after_run(self, siblings: Siblings) -> None:
        """Act on what is published, as by telling the source what it may forget.

        A worker calls it at the end of each run that has selected one of the assets. A run that is killed or cancelled
        leaves it to the next. An error is a warning in the run's log.
        """
        return

    def retire(self, siblings: Siblings) -> str | None:
        """Remove what was made elsewhere for assets that are dropped, unless those that stay need it. Say what that is.

        A worker calls it for `puppi drop` and `puppi env drop`, perhaps more than once. An error stops the command.
        """
        return None

    def diagnose(self, siblings: Siblings) -> str | None:
        """Return what `puppi doctor` should add about the connection, or raise `PuppiError` to fail it."""
        return None

    def inspect(self, siblings: Siblings) -> Mapping[str, Mapping[str, str]]:
        """Say how each asset stands outside Puppi right now, as in `{"app/orders": {"Lag": "3 MB"}}`, by its key.

        A worker calls it when someone views the console, at most twice a minute. It must change nothing.
        """
        return {}
