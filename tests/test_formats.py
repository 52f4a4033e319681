"""Each stored format has a version, and a newer one is refused."""

import contextlib
import json
import sqlite3

import sqlalchemy as sa

from puppi.state.database import upgrade
from support.projects import mentions

PIPELINE = """
    source("s/a", run=lambda ctx: [{"n": fed()}])
    destination("bi/a", from_="s/a", connection="warehouse", write="replace")
"""


def layout(file):
    engine = sa.create_engine(f"sqlite:///{file}")
    found = sa.inspect(engine)
    parts = (
        found.get_columns,
        found.get_pk_constraint,
        found.get_indexes,
        found.get_foreign_keys,
        found.get_unique_constraints,
    )
    with engine.connect() as connection:
        revision = connection.exec_driver_sql("select * from alembic_version").all()
        counted = connection.exec_driver_sql(
            "select name from sqlite_master where sql like '%autoincrement%' order by 1"
        ).all()
    tables = {
        name: repr([part(name) for part in parts]) for name in found.get_table_names() if name != "alembic_version"
    }
    engine.dispose()
    return tables, revision, counted


def test_replayed_migrations_equal_a_fresh_state(project, tmp_path):
    project.declare(PIPELINE)
    project.json("assets")
    engine = sa.create_engine(f"sqlite:///{tmp_path}/replayed.db")
    with engine.begin() as connection:
        upgrade(connection)
    engine.dispose()
    assert layout(tmp_path / "replayed.db") == layout(project.root / ".puppi/state.db")


def test_a_newer_or_damaged_state_is_refused(project):
    project.declare(PIPELINE)
    project.load(1)
    file = project.root / ".puppi/state.db"
    with contextlib.closing(sqlite3.connect(file)) as state, state:
        state.execute("update deployments set manifest = json_set(manifest, '$.manifest_version', 99)")
    project.write("src/pipeline.py", "broken(")
    assert mentions(project.fails("show", "s/a"), "The manifest has format version 99", "Upgrade")
    with contextlib.closing(sqlite3.connect(file)) as state, state:
        state.execute("update alembic_version set version_num = '9999'")
    assert mentions(project.fails("runs"), "format version 9999", "Upgrade")
    file.write_text("not a database" * 100)
    assert "restore it from a backup" in project.fails("runs")


def test_newer_storages_and_receipts_are_refused(stored, request):
    stored.declare(PIPELINE)
    stored.load(1)
    stored.feed(2)
    places = {
        "files": [".puppi-targets/*/1.json", "dev/.puppi-owner.json"],
        "postgres": ["dev_bi._puppi_deliveries", "dev__puppi._puppi_owner"],
    }
    for place, key in zip(places[stored.kind], ("bi/a", "s/a"), strict=True):
        if stored.kind == "files":
            (file,) = stored.root.glob(f"warehouse/{place}")
            file.write_text(json.dumps({"format": 99}))
        else:
            request.getfixturevalue("db").sql(f"update {place} set format = 99")
        assert "format version 99" in stored.attempts(code=1)[key]["error"]
