"""The state's tables. Times are seconds since 1970, and a column named `partition` holds a `slot`."""

from __future__ import annotations

import sqlalchemy as sa

# The newest migration. Change both together.
REVISION = "0008"
metadata = sa.MetaData()
_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _environment(*, primary_key: bool = False) -> sa.Column[str]:
    return sa.Column("environment", sa.Text, nullable=False, primary_key=primary_key)


environments = sa.Table(
    "environments",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    sa.Column("deployment", _ID),
    # The place in commit order of the last publish.
    sa.Column("sequence", sa.BigInteger, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("paused_at", sa.Double),
    sa.Column("bindings", sa.JSON),
    # The values that `puppi env var` has set, by name.
    sa.Column("variables", sa.JSON),
    # These three are a preview's: the id of its base, its `PreviewRecord`, and when it was last run or read.
    sa.Column("base", sa.Text),
    sa.Column("preview", sa.JSON),
    sa.Column("used_at", sa.Double),
)
deployments = sa.Table(
    "deployments",
    metadata,
    sa.Column("id", _ID, primary_key=True),
    _environment(),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("manifest", sa.Text, nullable=False),
    sa.Column("bundle", sa.LargeBinary, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sqlite_autoincrement=True,
)
# Each time that a deployment became the active one, in place of `previous`.
activations = sa.Table(
    "activations",
    metadata,
    sa.Column("id", _ID, primary_key=True),
    _environment(),
    sa.Column("deployment", _ID, nullable=False),
    sa.Column("previous", _ID),
    sa.Column("asked_by", sa.Text),
    sa.Column("time", sa.Double, nullable=False),
)
runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", _ID, primary_key=True),
    _environment(),
    sa.Column("deployment", _ID, nullable=False),
    sa.Column("request", sa.JSON, nullable=False),
    sa.Column("status", sa.Text, nullable=False, index=True),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("cancel_requested", sa.Boolean, nullable=False),
    sa.Column("error", sa.Text),
    sa.Column("started_at", sa.Double, nullable=False),
    sa.Column("finished_at", sa.Double),
    # The keys that it is to give a turn.
    sa.Column("assets", sa.JSON),
    # The names of tokens. A schedule and a local command have none.
    sa.Column("asked_by", sa.Text),
    sa.Column("cancelled_by", sa.Text),
    # By the key of each asset whose lock it is waiting for: the run that holds that, or null if that is no run.
    sa.Column("waiting", sa.JSON),
    sqlite_autoincrement=True,
)
# Each latest that a rollback, a release or a promotion moved. `old` and `new` are materializations, or null for none.
moves = sa.Table(
    "moves",
    metadata,
    sa.Column("id", _ID, primary_key=True),
    sa.Column("run", _ID, nullable=False, index=True),
    sa.Column("asset", sa.Text, nullable=False),
    sa.Column("partition", sa.Text, nullable=False),
    sa.Column("old", _ID),
    sa.Column("new", _ID),
)

attempts = sa.Table(
    "attempts",
    metadata,
    sa.Column("id", _ID, primary_key=True),
    sa.Column("run", _ID, nullable=False, index=True),
    sa.Column("asset", sa.Text, nullable=False, index=True),
    sa.Column("partition", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("reasons", sa.JSON, nullable=False),
    sa.Column("note", sa.Text),
    sa.Column("row_count", sa.BigInteger),
    sa.Column("rows_written", sa.BigInteger),
    sa.Column("materialization", _ID),
    sa.Column("checks", sa.JSON),
    sa.Column("error", sa.Text),
    sa.Column("started_at", sa.Double, nullable=False),
    sa.Column("finished_at", sa.Double),
    sa.Column("rows_deleted", sa.BigInteger),
    sqlite_autoincrement=True,
)
logs = sa.Table(
    "logs",
    metadata,
    sa.Column("id", _ID, primary_key=True),
    sa.Column("run", _ID, nullable=False, index=True),
    sa.Column("attempt", _ID),
    sa.Column("asset", sa.Text),
    sa.Column("partition", sa.Text, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("level", sa.Text, nullable=False),
    sa.Column("message", sa.Text, nullable=False),
    sa.Column("trace", sa.JSON),
)
assets = sa.Table(
    "assets",
    metadata,
    _environment(primary_key=True),
    sa.Column("asset", sa.Text, primary_key=True),
    sa.Column("next_commit", sa.BigInteger, nullable=False),
    sa.Column("facts", sa.JSON, nullable=False),
)
materializations = sa.Table(
    "materializations",
    metadata,
    sa.Column("id", _ID, primary_key=True),
    _environment(),
    sa.Column("asset", sa.Text, nullable=False),
    sa.Column("partition", sa.Text, nullable=False),
    sa.Column("parent", _ID),
    # Null while it is quarantined.
    sa.Column("sequence", sa.BigInteger),
    sa.Column("run", _ID, nullable=False),
    # True when it reads another asset's datasets, as a view does.
    sa.Column("borrows", sa.Boolean, nullable=False),
    sa.Column("content", sa.JSON, nullable=False),
    sa.Column("input_sets", sa.JSON, nullable=False),
    sa.Column("rolled_back", sa.Boolean, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("verified_at", sa.Double, nullable=False),
    sa.Index("ix_materializations_asset", "environment", "asset", "partition"),
    sqlite_autoincrement=True,
)
latests = sa.Table(
    "latests",
    metadata,
    _environment(primary_key=True),
    sa.Column("asset", sa.Text, primary_key=True),
    sa.Column("partition", sa.Text, primary_key=True),
    sa.Column("materialization", _ID, sa.ForeignKey("materializations.id"), nullable=False, index=True),
    sa.Column("consumed", sa.JSON, nullable=False),
    sa.Column("checked_at", sa.Double, nullable=False),
    # A partition's `outline`, so that thousands can be summed up without reading their materializations.
    sa.Column("sequence", sa.BigInteger),
    sa.Column("shape", sa.Text),
    sa.Column("commit_number", sa.BigInteger),
    sa.Column("row_count", sa.BigInteger),
)
checkpoints = sa.Table(
    "checkpoints",
    metadata,
    _environment(primary_key=True),
    sa.Column("asset", sa.Text, primary_key=True),
    sa.Column("partition", sa.Text, primary_key=True),
    sa.Column("token", sa.Text, nullable=False),
    sa.Column("storage", sa.Text),
    sa.Column("content", sa.JSON, nullable=False),
)
pins = sa.Table(
    "pins",
    metadata,
    sa.Column("id", _ID, primary_key=True),
    _environment(),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("assets", sa.JSON, nullable=False),
    sqlite_autoincrement=True,
)
erasures = sa.Table(
    "erasures",
    metadata,
    sa.Column("id", _ID, primary_key=True),
    _environment(),
    # The keys whose data it still needs.
    sa.Column("assets", sa.JSON, nullable=False),
    sa.Column("content", sa.JSON, nullable=False),
    sqlite_autoincrement=True,
)

secrets = sa.Table(
    "secrets",
    metadata,
    _environment(primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("sealed", sa.LargeBinary, nullable=False),
    sa.Column("updated_at", sa.Double, nullable=False),
)

tokens = sa.Table(
    "tokens",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("scope", sa.Text, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("revoked_at", sa.Double),
)

# Browsers that are signed in to the console. `token` is null for one that came by the link of `puppi dev`.
sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("token", sa.Text),
    sa.Column("expires_at", sa.Double, nullable=False),
)

schedules = sa.Table(
    "schedules",
    metadata,
    _environment(primary_key=True),
    sa.Column("asset", sa.Text, primary_key=True),
    sa.Column("schedule", sa.JSON, nullable=False),
    sa.Column("next_at", sa.Double, nullable=False),
)

# The events of recent watched runs, and the results of actions, for those who follow them through any engine.
feed = sa.Table(
    "feed",
    metadata,
    sa.Column("id", _ID, primary_key=True),
    sa.Column("run", _ID, nullable=False, index=True),
    sa.Column("event", sa.JSON, nullable=False),
    sqlite_autoincrement=True,
)

# These two stand in for the operating system's locks when the state is shared.
owners = sa.Table(
    "owners", metadata, sa.Column("id", sa.Text, primary_key=True), sa.Column("beat", sa.Double, nullable=False)
)
locks = sa.Table(
    "locks", metadata, sa.Column("name", sa.Text, primary_key=True), sa.Column("owner", sa.Text, nullable=False)
)
