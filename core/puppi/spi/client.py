"""What `puppi.connect` gives to a notebook or a script."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, Protocol, Self

from puppi.spi.context import QueryResult


class Client(Protocol):
    """One environment of a project's folder or of a server, as `puppi.connect` opens it. Use it in a `with`."""

    def query(self, sql: str, params: Sequence[Any] | None = None) -> QueryResult[dict[str, Any]]:
        """Run a select over the latests, with `$1` parameters. The asset `core/order` is the table `core.order`."""

    def read(
        self, key: str, *, at: str | int | None = None, partition: str | None = None, limit: int | None = None
    ) -> QueryResult[dict[str, Any]]:
        """Read an asset's latest, or the version whose id is `at`, even a quarantined one.

        `partition` is the label of one partition, and `limit` the most rows to return.
        """

    def history(self, key: str, *, partition: str | None = None) -> list[dict[str, Any]]:
        """List the versions of an asset, or of one `partition`, newest first, as `puppi history --json` does."""

    def assets(self) -> list[dict[str, Any]]:
        """List the assets with their verdicts and latests, as `puppi assets --json` does."""

    def run(
        self,
        *select: str,
        exclude: str | Sequence[str] = (),
        force: bool = False,
        full_refresh: bool = False,
        partitions: str | Sequence[str] = (),
        span: tuple[str, str] | None = None,
        failed: bool = False,
        since: object = None,
        check: bool = True,
    ) -> dict[str, Any]:
        """Carry out a run as `puppi run` does, and return its report once it has ended.

        `select` chooses the assets. `exclude`, `force`, `full_refresh`, `failed` and `since` are the flags of those
        names, and `partitions` is `--partition`. `span` is the first and the last period of a backfill. With `check`,
        it raises `PuppiError` unless the run has succeeded.
        """

    def close(self) -> None:
        """Release the client's connections. The results that it has given can still be read."""

    def __enter__(self) -> Self: ...

    def __exit__(self, *error: object) -> None: ...


def connect(target: str | os.PathLike[str] = ".", *, env: str | None = None, token: str | None = None) -> Client:
    """Open an environment of the project in a folder, or of the server at a URL.

    `env` and `token` default as on the command line, to PUPPI_ENV and PUPPI_API_TOKEN.
    """
    import importlib_metadata

    # It chooses between the engines as the command line does, which the core may not import.
    (point,) = importlib_metadata.distribution("puppi").entry_points.select(group="puppi.internal", name="connect")
    client: Client = point.load()(target, env, token)
    return client
