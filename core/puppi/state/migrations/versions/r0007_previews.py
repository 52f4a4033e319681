"""An environment's variables, and what makes one a preview of another."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    for name, kind in (("variables", sa.JSON), ("base", sa.Text), ("preview", sa.JSON), ("used_at", sa.Double)):
        op.add_column("environments", sa.Column(name, kind()))
