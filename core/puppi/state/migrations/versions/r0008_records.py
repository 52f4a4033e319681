"""Who asked for each run and what it waits for, the latests that it moved, and when each deployment became active."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"
_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    for name, kind in (("asked_by", sa.Text), ("cancelled_by", sa.Text), ("waiting", sa.JSON)):
        op.add_column("runs", sa.Column(name, kind()))
    op.create_table(
        "moves",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("run", _ID, nullable=False, index=True),
        sa.Column("asset", sa.Text, nullable=False),
        sa.Column("partition", sa.Text, nullable=False),
        sa.Column("old", _ID),
        sa.Column("new", _ID),
    )
    op.create_table(
        "activations",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("environment", sa.Text, nullable=False),
        sa.Column("deployment", _ID, nullable=False),
        sa.Column("previous", _ID),
        sa.Column("asked_by", sa.Text),
        sa.Column("time", sa.Double, nullable=False),
    )
