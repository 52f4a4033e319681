"""Descriptions as comments, on stable names and on the tables that destinations create."""

import pytest

from puppi_adapter_postgres.storage import PostgresStorage
from support.projects import mentions

ODD = "It's 100% \\ $1; -- so\n<b>"


@pytest.fixture
def declare(project, connect):
    connect("warehouse", "postgres")
    return lambda **fields: project.declare(f'source("s/a", run=lambda ctx: fed(), **{fields!r})')


def comments(db, relation="dev_s.a"):
    sql = f"""
        select attname, description from pg_description
        left join pg_attribute on (attrelid, attnum) = (objoid, objsubid)
        where objoid = '{relation}'::regclass"""
    return dict(db.sql(sql))


def test_descriptions_are_added_changed_and_removed_with_no_rebuild(project, db, connect):
    connect("warehouse", "postgres")

    def run(**fields):
        project.declare(
            'source("s/a", run=lambda ctx: [{"id": 1, "Note": "a", "v": 2}])',
            f"""model("m/b", sql='select * from {{{{ input("s/a") }}}}', **{fields!r})""",
        )
        return project.run()["m/b"], comments(db, "dev_m.b")

    first = run(description=ODD, column_descriptions={"id": "Key", "note": ODD, "absent": "None such"})
    assert first == ("materialized", {None: ODD, "id": "Key", "Note": ODD})
    db.sql("comment on column dev_m.b.v is 'Mine'; comment on view dev_s.a is 'Mine'")
    second = run(column_descriptions={"id": "The key", "Note": ODD})
    assert second == ("skipped", {"id": "The key", "Note": ODD, "v": "Mine"})
    db.sql("""comment on column dev_m.b."Note" is 'Mine now'""")
    assert run() == ("skipped", {"Note": "Mine now", "v": "Mine"})
    assert comments(db) == {None: "Mine"}


def test_comments_outlast_a_new_view_and_a_rollback(project, db, declare):
    declare(description="Rows", column_descriptions={"id": "Key", "old": "Goes"})
    project.load([{"id": 1, "old": 1, "v": 1}])
    db.sql("comment on column dev_s.a.v is 'Mine'")
    project.load([{"v": "a", "id": 1}])
    assert comments(db) == {None: "Rows", "id": "Key", "v": "Mine"}
    project.json("rollback", "s/a")
    assert comments(db) == {None: "Rows", "id": "Key", "old": "Goes", "v": "Mine"}
    db.sql("drop view dev_s.a")
    project.run()
    assert comments(db) == {None: "Rows", "id": "Key"}


def test_a_release_sets_them(project, db, connect):
    connect("warehouse", "postgres")
    project.declare(
        'source("s/a", run=lambda ctx: fed(), description="Rows", checks=[check("unique", columns=["id"])])'
    )
    project.load([{"id": 1}, {"id": 1}], code=1)
    project.json("release", "s/a", project.json("history", "s/a")[0]["id"])
    assert comments(db) == {None: "Rows"}


def test_an_asset_with_no_descriptions_costs_nothing(project, declare, monkeypatch):
    asked, read = [], PostgresStorage.read_comments
    monkeypatch.setattr(PostgresStorage, "read_comments", lambda self, names: asked.append(1) or read(self, names))
    counts = []
    for fields in ({}, {"description": "Rows"}, {}, {}):
        declare(**fields)
        project.load([{"id": 1}])
        counts.append(len(asked))
    assert counts == [0, 1, 2, 2]


def test_a_comment_that_is_refused_only_warns(project, db, declare):
    db.sql("""
        create function refuse() returns event_trigger language plpgsql as $$ begin raise 'Not today'; end $$;
        create event trigger refuse on ddl_command_start when tag in ('COMMENT') execute function refuse()""")
    declare(description="Rows")
    project.feed([{"id": 1}])
    result = project.puppi("run")
    assert result.code == 0 and mentions(result.err, "The comments of s/a were not updated", "Not today")
    db.sql("drop event trigger refuse")
    project.run()
    assert comments(db) == {None: "Rows"}


def test_only_a_table_that_puppi_created_is_described(project, db):
    project.connect("bi", "postgres", db.config, db.secrets)
    db.sql("create table theirs (id bigint)")
    project.declare("""
        source("s/a", run=lambda ctx: [{"id": 1}], description="On files")
        for name in ("ours", "theirs"):
            destination(f"bi/{name}", from_="s/a", connection="bi", write="replace", table=name,
                        description="Rows", column_descriptions={"id": "Key"})
    """)
    project.run()
    assert (comments(db, "ours"), comments(db, "theirs")) == ({None: "Rows", "id": "Key"}, {})
    project.edit('description="Rows", ', "")
    assert (project.run()["bi/ours"], comments(db, "ours")) == ("skipped", {"id": "Key"})
