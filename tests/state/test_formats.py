"""Each stored format has a version, and a newer one is refused."""

import contextlib
import json
import shutil
import sqlite3

import pytest
import sqlalchemy as sa

from puppi.state.database import Database, upgrade
from puppi.state.store import Store
from support.projects import mentions

PIPELINE = """
    source("s/a", run=lambda ctx: [{"n": fed()}])
    destination("bi/a", from_="s/a", connection="warehouse", write="replace")
"""


def layout(engine):
    found = sa.inspect(engine)
    parts = (
        found.get_columns,
        found.get_pk_constraint,
        found.get_indexes,
        found.get_foreign_keys,
        found.get_unique_constraints,
    )
    with engine.connect() as connection:
        facts = connection.exec_driver_sql("select * from alembic_version").all()
        if engine.name == "sqlite":
            facts += connection.exec_driver_sql(
                "select name from sqlite_master where sql like '%autoincrement%' order by 1"
            ).all()
    tables = {
        name: repr([part(name) for part in parts]) for name in found.get_table_names() if name != "alembic_version"
    }
    engine.dispose()
    return tables, facts


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_migrated_state_keeps_its_rows_and_equals_a_fresh_one(tmp_path, request, kind):
    def engine(url):
        options = {"options": "-c search_path=puppi_state"} if kind == "postgres" else {}
        return sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), connect_args=options)

    old, fresh = (
        request.getfixturevalue("postgres").sibling().url if kind == "postgres" else f"sqlite:///{tmp_path}/{name}"
        for name in "ab"
    )
    with engine(old).begin() as connection:
        if kind == "postgres":
            connection.exec_driver_sql("create schema puppi_state")
        upgrade(connection, "0001")
        connection.exec_driver_sql("insert into environments values ('id', 'kept', null, 0, 0)")
    for url, names in ((old, ["kept"]), (fresh, [])):
        with contextlib.closing(Database(url)) as database, Store(database).reading() as state:
            assert list(state.overview.environments()) == names
    assert layout(engine(old)) == layout(engine(fresh))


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


def test_a_state_from_a_backup_never_mixes_in_later_rows(stored):
    stored.declare("""
        source("s/e", mode="append", cursor="t", run=lambda ctx: [{"t": fed()}])
        source("s/k", partitioning={"by": "key", "column": "k"}, run=lambda ctx: [{"k": 1, "t": fed()}])
    """)
    stored.load(1)
    shutil.copytree(stored.root / ".puppi", stored.root / ".backup")
    stored.load(2)
    shutil.rmtree(stored.root / ".puppi")
    (stored.root / ".backup").rename(stored.root / ".puppi")
    stored.load(3)
    assert (stored.tuples("s/e"), stored.tuples("s/k")) == ([(1,), (3,)], [(1, 3)])
