"""What a server needs: bindings, secrets, tokens, schedules, a queue and leases."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"
_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _required(name: str, kind: sa.types.TypeEngine[object] | type, *, key: bool = False) -> sa.Column[object]:
    return sa.Column(name, kind, nullable=False, primary_key=key)


def upgrade() -> None:
    op.add_column("environments", sa.Column("paused_at", sa.Double))
    op.add_column("environments", sa.Column("bindings", sa.JSON))
    op.add_column("runs", sa.Column("assets", sa.JSON))
    op.create_table(
        "secrets",
        _required("environment", sa.Text, key=True),
        _required("name", sa.Text, key=True),
        _required("sealed", sa.LargeBinary),
        _required("updated_at", sa.Double),
    )
    op.create_table(
        "tokens",
        _required("digest", sa.Text, key=True),
        _required("name", sa.Text),
        _required("scope", sa.Text),
        _required("created_at", sa.Double),
        sa.Column("revoked_at", sa.Double),
    )
    op.create_table(
        "schedules",
        _required("environment", sa.Text, key=True),
        _required("asset", sa.Text, key=True),
        _required("schedule", sa.JSON),
        _required("next_at", sa.Double),
    )
    op.create_table(
        "feed",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("run", _ID, nullable=False, index=True),
        _required("event", sa.JSON),
        sqlite_autoincrement=True,
    )
    op.create_table("owners", _required("id", sa.Text, key=True), _required("beat", sa.Double))
    op.create_table("locks", _required("name", sa.Text, key=True), _required("owner", sa.Text))
