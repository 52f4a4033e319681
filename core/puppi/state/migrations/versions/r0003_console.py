"""What the console needs: sessions, and an asset's attempts by its key."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "sessions",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("token", sa.Text),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    op.create_index("ix_attempts_asset", "attempts", ["asset"])
