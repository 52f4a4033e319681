"""The interface to an engine, whether it runs in this process or on a server. It takes plain values, and gives JSON."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

import attrs

from puppi.data.json_text import Json
from puppi.engine.planning.requests import Request
from puppi.project.deployment import Deployment

if TYPE_CHECKING:
    import pyarrow as pa

# The header in which a server says whether an `ArrowStream` is `native` or `portable`.
TYPES_HEADER = "Puppi-Types"


@attrs.frozen
class RowStream:
    """The rows of a query. They can be read until the block that gave them ends."""

    columns: list[str]
    rows: Iterator[Json]


@attrs.frozen
class ArrowStream:
    """The same, as the storage gives them. `native` says whether the project keeps native types."""

    reader: pa.RecordBatchReader
    native: bool


class Engine(Protocol):
    """One environment's assets, versions, runs and deployments."""

    # Set it, from any thread or a signal handler, to stop the run under way.
    cancel: threading.Event

    def run(self, request: Request) -> Json:
        """Carry out a run, and return its report when it ends."""

    def submit(self, request: Request) -> Json:
        """Queue a run for a server to carry out, and return its report so far."""

    def plan(self, request: Request) -> list[Json]:
        """Say what a run would do with each selected asset, and why."""

    def preview(self, key: str, partition: str | None, limit: int, log: Callable[[str, str], None]) -> Json:
        """Run one producer and its checks, and store nothing. `log` gets each line's level and text."""

    def doctor(self) -> list[Json]:
        """Test each connection."""

    def deploy(self, deployment: Deployment, *, activate: bool = True) -> Json:
        """Store a deployment, and report what it changes."""

    def deployments(self) -> list[Json]:
        """List the stored deployments, newest first."""

    def activate(self, deployment: str) -> Json:
        """Make a stored deployment, named by the start of its id, the active one."""

    def assets(self, key: str | None = None) -> list[Json]:
        """List the assets with their verdicts and latests, or one asset with each of its partitions."""

    def lineage(self, key: str | None = None) -> list[Json]:
        """List the graph, or the assets upstream and downstream of one."""

    def column_lineage(self, key: str, column: str) -> Json:
        """Follow one column both ways, and name the assets in which it cannot be followed."""

    def history(self, key: str, partition: str | None = None) -> list[Json]:
        """List an asset's materializations, newest first."""

    def show(
        self, key: str, at: str | None, partition: str | None, limit: int | None
    ) -> AbstractContextManager[RowStream]:
        """Read the rows of an asset's latest, or of the materialization `at`."""

    def query(self, sql: str) -> AbstractContextManager[RowStream]:
        """Run a select over stable names."""

    def show_arrow(
        self, key: str, at: str | None, partition: str | None, limit: int | None
    ) -> AbstractContextManager[ArrowStream]:
        """Do as `show`, in Arrow."""

    def query_arrow(self, sql: str, params: Sequence[Any]) -> AbstractContextManager[ArrowStream]:
        """Do as `query`, in Arrow, with values for `$1`, `$2` and so on."""

    def diff(self, key: str, ids: Sequence[str], partition: str | None, samples: int, *, why: bool = False) -> Json:
        """Compare two materializations. Latest stands in for an id that is not given. `why` adds their causes."""

    def runs(self, limit: int) -> list[Json]:
        """List runs, newest first."""

    def status(self, run: str | None = None) -> Json:
        """Report a run, by default the newest."""

    def logs(self, run: str | None = None, asset: str | None = None) -> list[Json]:
        """List the lines of a run's log."""

    def request_cancel(self, run: str) -> Json:
        """Ask a queued or running run to stop."""

    def release(self, key: str, materialization: str, *, if_latest: str | None = None) -> Json:
        """Publish a quarantined materialization, unless the latest moves first, or is not `if_latest`."""

    def rollback(
        self,
        key: str,
        to: str | None = None,
        partition: str | None = None,
        *,
        dry_run: bool = False,
        if_latest: str | None = None,
        finish: bool = False,
    ) -> Json:
        """Move an asset back to an older version, and its downstream with it.

        It is refused if the latest moves first, or is not `if_latest`, which the report of a dry run gives. With
        `finish`, the asset stays, and only the downstream that an earlier rollback did not reach moves.
        """

    def erase(self, key: str, where: str, *, dry_run: bool = False) -> Json:
        """Remove the rows that meet a condition from every version of an asset, and from all that was made of them."""

    def retired(self) -> list[Json]:
        """List the assets that have versions, and are no longer declared."""

    def drop(self, key: str, *, dry_run: bool = False) -> Json:
        """Remove an asset that is no longer declared, with its versions, its data and its stable name."""

    def gc(self, *, dry_run: bool = False, reclaim: bool = False) -> Json:
        """Remove the versions, data and runs that nothing needs. With `reclaim`, another state's data goes too."""


class Previews(Protocol):
    """What spans a preview and its base."""

    def open(
        self, name: str, base: str, deployment: Deployment, *, refresh: bool = False, expires: float | None = None
    ) -> Engine:
        """Make a preview unless it exists, give it this code, and return its engine. No asset is built yet."""

    def base_of(self, name: str) -> str | None:
        """Name a preview's base, or return None if there is no such preview."""

    def changes(self, name: str, samples: int) -> Json:
        """Report how a preview's rows differ from those that it started with."""

    def promote(self, name: str, *, dry_run: bool = False, deployment: str | None = None) -> Json:
        """Make a preview's code its base's, with the versions that still hold. `deployment` is the code expected."""

    def drop(self, name: str, *, dry_run: bool = False) -> Json:
        """Remove an environment, with its data and its previews."""


class Administration(Protocol):
    """What spans environments: their list, their bindings and secrets, and the tokens that may call the API."""

    def environments(self) -> list[Json]:
        """List the environments."""

    def create_environment(self, name: str) -> Json:
        """Create an environment. It is no fault if it exists."""

    def environment(self, name: str) -> Json:
        """Report an environment, with only the names of its secrets."""

    def pause(self, name: str, paused: bool) -> Json:
        """Stop or resume an environment's schedules."""

    def configure(self, name: str, bindings: Mapping[str, Json | None], values: Mapping[str, str | None]) -> Json:
        """Set these bindings and secrets, all or none, and leave the others. None removes one."""

    def set_variables(self, name: str, values: Mapping[str, Any]) -> Json:
        """Override some of the project's `vars`, each with a value or with its text. None removes an override."""

    def tokens(self) -> list[Json]:
        """List the tokens, without their values."""

    def create_token(self, name: str | None, scope: str) -> Json:
        """Create a token. This is the only time that its value is given."""

    def revoke_token(self, name: str) -> Json:
        """Revoke a token, by its name or its id."""
