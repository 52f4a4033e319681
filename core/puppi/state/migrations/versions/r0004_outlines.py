"""An outline of each partition's latest, by which an asset's partitions are summed up."""

import sqlalchemy as sa
from alembic import op

from puppi.state.outlines import outline

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    added = {"sequence": sa.BigInteger, "shape": sa.Text, "commit_number": sa.BigInteger, "row_count": sa.BigInteger}
    for name, kind in added.items():
        op.add_column("latests", sa.Column(name, kind()))
    latests = sa.table("latests", *map(sa.column, ["partition", "materialization", *added]))
    versions = sa.table("materializations", sa.column("id"), sa.column("sequence"), sa.column("content", sa.JSON))
    partitions = sa.select(latests.c.materialization).where(latests.c.partition != "")
    connection = op.get_bind()
    found = connection.execute(sa.select(versions).where(versions.c.id.in_(partitions)))
    if rows := [{"number": row.id, "sequence": row.sequence, **outline(row.content)} for row in found]:
        connection.execute(latests.update().where(latests.c.materialization == sa.bindparam("number")), rows)
