"""The bodies of requests, and the keys that responses are sure to have, from which the OpenAPI document is made."""

from typing import Annotated, Any, Generic, Literal, TypedDict, TypeVar

import attrs
from litestar.params import Parameter

T = TypeVar("T")
Json = dict[str, Any]


@attrs.define
class RunRequest:
    select: list[str] = attrs.field(factory=list)
    force: bool = False
    full_refresh: bool = False
    jobs: int | None = None
    partitions: list[str] = attrs.field(factory=list)
    span: tuple[str, str] | None = None
    exclude: list[str] = attrs.field(factory=list)
    failed: bool = False
    since: str | None = None
    failed_in: str | None = None


@attrs.define
class RollbackRequest:
    """With `if_latest`, from the answer to a dry run, it is refused if the latest has moved since.

    With `finish`, the asset stays, and only the downstream that an earlier rollback did not reach moves.
    """

    key: str
    to: str | None = None
    partition: str | None = None
    dry_run: bool = False
    if_latest: str | None = None
    finish: bool = False


@attrs.define
class ReleaseRequest:
    """With `if_latest`, an id or "none", it is refused unless that is the latest which it would replace."""

    key: str
    materialization: str
    if_latest: str | None = None


@attrs.define
class EraseRequest:
    """`where` is one SQL expression over the asset's columns. It is kept only until the erasure has finished."""

    key: str
    where: str = attrs.field(repr=False)
    dry_run: bool = False


@attrs.define
class PreviewRequest:
    key: str
    partition: str | None = None
    limit: int = 20


@attrs.define
class GcRequest:
    dry_run: bool = False
    reclaim: bool = False


@attrs.define
class QueryRequest:
    """`params` has $1, $2 and so on. A value that JSON lacks is like {"type": "date", "value": "2026-01-31"}."""

    sql: str
    params: list[Any] = attrs.field(factory=list)


@attrs.define
class DropRequest:
    key: str
    dry_run: bool = False


@attrs.define
class VariablesRequest:
    """Overrides of the project's `vars`. What is not named stays as it is, and null removes."""

    variables: dict[str, Any]


@attrs.define
class DeployRequest:
    """A build to deploy: `manifest` is the text of manifest.json, and `bundle` is bundle.zip in base64."""

    manifest: str
    bundle: str
    activate: bool = True


@attrs.define
class EnvironmentRequest:
    name: str


@attrs.define
class SettingsRequest:
    """Changes to bindings and secrets. What is not named stays as it is, and null removes."""

    bindings: dict[str, Json | None] = attrs.field(factory=dict)
    secrets: dict[str, str | None] = attrs.field(factory=dict)


@attrs.define
class TokenRequest:
    scope: Literal["admin", "read", "public"]
    name: str | None = None


RowFormat = Annotated[Literal["json", "arrow"], Parameter(description="`arrow` gives an Arrow IPC stream.")]
RowLimit = Annotated[int | None, Parameter(ge=0, le=2**53)]


class Fault(TypedDict):
    error: str


class Page(TypedDict, Generic[T]):
    items: list[T]
    next: str | None


class Attempt(TypedDict):
    asset: str
    partition: str | None
    status: str
    reasons: list[str]
    row_count: int | None
    error: str | None


class Run(TypedDict):
    id: str
    status: str
    trigger: str
    deployment: str
    attempts: list[Attempt]
    asked_by: str | None
    moves: list[Json]


class Version(TypedDict):
    id: str
    status: str
    latest: bool
    row_count: int
    created_at: str
    verified_at: str


class Asset(TypedDict):
    key: str
    role: str
    stale: bool
    reasons: list[str]
    code_version: str
    next_fire_at: str | None
    latest: Version | None


class AssetColumn(TypedDict):
    asset: str
    column: str


ColumnEdge = TypedDict("ColumnEdge", {"from": AssetColumn, "to": AssetColumn})


class ColumnLineage(AssetColumn):
    """`unknown` has the keys of the assets in which the column cannot be followed, and `reasons` says why for each."""

    description: str | None
    upstream: list[AssetColumn]
    downstream: list[AssetColumn]
    unknown: list[str]
    reasons: dict[str, str]
    edges: list[ColumnEdge]


class Rows(TypedDict):
    columns: list[str]
    rows: list[Json]


class Environment(TypedDict):
    name: str
    paused: bool
    deployment: str | None
    bindings: Json
    secrets: list[str]
    variables: Json
    base: str | None
    expires_at: str | None


class Deployment(TypedDict):
    id: str
    active: bool


class Token(TypedDict):
    id: str
    name: str
    scope: str
    revoked_at: str | None
