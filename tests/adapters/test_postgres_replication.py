"""Replicated tables equal their sources. Each is compared with what `table` copies at the same moment."""

import contextlib
import random
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

from support import servers
from support.projects import Pipeline, mentions
from support.replicas import Replica, replica_of
from support.seeds import LONG_SEEDS

long = pytest.mark.long
# Too long and too random to stay in its row.
LARGE = "(select string_agg(md5(random()::text), '') from generate_series(1, 200))"
TWO = """
    create table a (id int primary key, v text); insert into a values (1, 'x'), (2, 'y');
    create table b (id int primary key, v text); insert into b values (1, 'x')
"""
VALUES = {
    "smallint": "-32768",
    "bigint": "9223372036854775807",
    "real": "0.1",
    "float8": "0.1::float8 + 0.2",
    "numeric(12, 3)": "1.5",
    "numeric": "12345678901234567890.123456789",
    "boolean": "true",
    "text": r"E'a\n\"größe\",\\N'",
    "varchar(5)": "''",
    "char(4)": "'ab'",
    "bytea": r"'\x00ff5c'",
    "date": "'2026-02-01'",
    "timestamp": "'2026-02-01 03:04:05.678'",
    "timestamptz": "'2026-02-01 03:04:05.678+02'",
    "time": "'23:59:59.5'",
    "interval": "'1 mon -2 days 03:00'",
    "uuid": "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'",
    "json": """'{"b": 1e3,  "a": [null]}'""",
    "jsonb": "'null'",
    "inet": "'10.0.0.1'",
    "tstzrange": "'[2026-02-01Z,)'",
    "positive": "7",
}
NESTED = {"int[]": "'{1,null}'", "timestamptz[]": "'{2026-02-01Z}'", "pair": """'(1,"a,b")'""", "mood": "'glad'"}


@pytest.fixture(scope="module")
def logical():
    with servers.postgres("fsync=off", "max_prepared_transactions=2", *servers.LOGICAL) as admin:
        yield admin


@pytest.fixture
def app(project, logical):
    with replica_of(project, logical) as replica:
        yield replica


@pytest.fixture
def two(app):
    app.sql(TWO)
    app.declare("a", "b")
    app.sync()
    return app


@pytest.mark.parametrize(
    ("kind", "types"),
    [
        ("files", "portable"),
        ("postgres", "native"),
        pytest.param("files", "native", marks=long),
        pytest.param("postgres", "portable", marks=long),
        pytest.param("moto", "portable", marks=long),
    ],
)
def test_the_stream_gives_the_types_and_values_of_a_copy(app, connect, kind, types):
    connect("warehouse", kind)
    app.sql("create type mood as enum ('glad'); create domain positive as int; create type pair as (n int, s text)")
    for setting in ("extra_float_digits = 0", "bytea_output = 'escape'", "intervalstyle = 'iso_8601'"):
        app.sql(f"alter database {app.db.config['database']} set {setting}")
    inserts = []
    for name, values in (("plain", VALUES), ("nested", NESTED)):
        columns = ", ".join(f'"c {n}" {kind}' for n, kind in enumerate(values))
        app.sql(f"create table {name} (id int primary key, {columns})")
        inserts.append(f"insert into {name} values (1, {', '.join(values.values())}); insert into {name} values (2)")
    app.sql(inserts[0])
    app.declare("plain", "nested", types=types)
    app.sync()
    app.sync("update plain set id = id + 10", *inserts)
    for name in app.tables:
        replicated, copied = (app.project.json("history", f"{prefix}/{name}")[0] for prefix in ("app", "whole"))
        assert replicated["columns"] == copied["columns"]


def test_keys_change_and_large_values_stay(app):
    app.sql(f"""
        create table t ("a""b" text, n numeric, body text, v int, primary key (n, "a""b") include (v));
        create table whole_rows (id int primary key, body text, v int); alter table whole_rows replica identity full;
        create table by_index (id int primary key, code text not null unique, body text, v int);
        alter table by_index replica identity using index by_index_code_key;
        alter table by_index alter code set storage external;
        create table computed (id int primary key, body text, v int);
        alter table computed add size int generated always as (length(body) + v) stored;
        insert into t select k, 1.0, {LARGE}, 0 from unnest(array['', 'it''s', E'\\\\"']) k;
        insert into whole_rows values (1, {LARGE}, 0); insert into computed values (1, {LARGE}, 0);
        insert into by_index values (1, 'a', {LARGE}, 0), (2, left({LARGE}, 2500), 'b', 0)
    """)
    app.declare("t", "whole_rows", "by_index", "computed")
    app.sync()
    app.sync(
        'update t set v = 1; update t set n = 1.00 where "a""b" = \'\'; update t set n = 2 where "a""b" = \'it\'\'s\'',
        f"insert into t values ('new', 1, {LARGE}, 0); update t set n = 3.25 where v = 0",
        "insert into t values ('brief', 1, '', 5); delete from t where v = 5",
        "update whole_rows set id = 2; insert into whole_rows values (1, null, 1); update whole_rows set v = 2",
        "update by_index set id = id + 2, v = 1; update by_index set code = 'b' where code = 'a'",
        "update computed set v = 1, id = 2; insert into computed values (1, 'a', 1)",
    )
    app.sync(*(f"delete from {name} where v = 1" for name in app.tables))
    assert app.attempts["app/t"]["rows_deleted"] == 3
    assert set(app.sync("update t set v = v").values()) == {"unchanged"}


@long
@pytest.mark.parametrize("kind", ["files", "postgres"])
def test_a_numeric_of_any_size_stays_exact(app, connect, kind):
    connect("warehouse", kind)
    app.sql("create table t (id serial primary key, n numeric); insert into t (n) values (null)")
    app.declare("t")
    app.sync()
    steps = {"1": False, "'NaN'": True, "2": False, "0.125": True, "1e60 + 0.5": False, "'Infinity'": True}
    for value, outgrows in steps.items():
        app.sync(f"insert into t (n) values ({value})", copied="another type" if outgrows and kind == "files" else None)
    app.sql("truncate t; insert into t (n) values (-1e20), (0.5)")
    app.run("app/t", "--full-refresh")
    app.sync("insert into t (n) values (0.00000000000000001)")
    app.sync("insert into t (n) values (1 / 3.0)", copied="another type" if kind == "files" else None)


@long
def test_changes_span_pages_and_keys_may_be_arrays(app):
    app.sql("create table t (id int primary key, v int); create table u (id int[] primary key)")
    app.sql("insert into t values (0, 0); insert into u values ('{1,2}'), ('{}')")
    app.declare("t", "u")
    app.sync()
    app.sync(
        "insert into t select n, 0 from generate_series(1, 30000) n; update t set id = -id, v = 1",
        "delete from t where id < -100; insert into t values (-200, 2); update u set id = id || 3",
    )


# Each has statements, with " & " between transactions, and the reason for the copy that they cause.
SILENT = [
    ("alter table a add c int default 5", "its columns have changed"),
    ("alter table a alter v type text using v || '!'", "truncated or rewritten"),
    ("update a set c = 1; truncate a; insert into a values (3, 'z')", "truncated or rewritten"),
    ("alter table a add d int; update a set d = 1, c = 2; alter table a drop d", "other columns or another key"),
    (
        "alter table a replica identity full, drop constraint a_pkey; insert into a values (4, 'z'); "
        "update a set id = id + 1; alter table a add primary key (id), replica identity default",
        "its key was dropped",
    ),
    ("alter table a drop constraint a_pkey, add primary key (v, id)", "its key has changed"),
    ("drop table a; create table a (id text primary key); insert into a values ('q')", "another table has taken"),
]
RARER = [
    ("alter table a rename v to w", "its columns have changed"),
    ("alter table a drop w, add w text", "its columns have changed"),
    ("create type mood as enum ('x'); create type pair as (m mood[]); alter table a add p pair", "its columns"),
    ("alter type mood add value 'y'", None),
    ("update a set p = '(\"{x,y}\")'", None),
    ("alter type mood rename value 'x' to 'z'", "one of its enums"),
    ("alter table a drop p, add m mood", "its columns have changed"),
    ("alter type mood add value 'n' & update a set m = 'n' & alter type mood rename value 'n' to 'newer'", None),
    ("alter table a drop m, add p pair", "its columns have changed"),
    ("alter type pair add attribute n int", "its columns have changed"),
    ("alter table a alter w set default 'd'; create index on a (w); grant select (w) on a to public", None),
    ("alter publication {own} drop table a; delete from a where id = 1", "its publication"),
    (
        "alter publication {own} drop table a; update a set id = 5; alter publication {own} add table a",
        "its publication",
    ),
    ("drop publication {own}; update a set id = 6", "its publication"),
    ("alter table a replica identity full; update a set id = 7", None),
    ("reindex table concurrently a", None),
    ("alter table a add at date; insert into a (id) values (8)", "its columns"),
    ("update a set at = 'infinity'; delete from a where id = 8; update a set at = null", None),
]


@pytest.mark.parametrize(
    ("kind", "changes"),
    [("files", SILENT), pytest.param("postgres", SILENT, marks=long), pytest.param("files", RARER, marks=long)],
)
def test_what_the_stream_does_not_carry_is_copied(app, connect, kind, changes):
    connect("warehouse", kind)
    app.sql(TWO)
    app.declare("a")
    app.sync()
    for statement, reason in changes:
        app.sync(*statement.replace("{own}", next(iter(app.slots()))).split(" & "), copied=reason)
    app.sync("delete from a")


def test_partitions_come_and_go(app):
    app.sql(f"""
        create table t (id int primary key, body text) partition by range (id);
        create table low partition of t for values from (0) to (10);
        create table high (body text, id int primary key);
        alter table t attach partition high for values from (10) to (20);
        create table later (id int primary key, body text); insert into later values (21, 'old');
        insert into t values (1, {LARGE}), (2, 'b'), (11, 'c')
    """)
    app.declare("t")
    app.sync()
    app.sync(
        "update t set id = 12 where id = 1; delete from high where id = 11",
        "alter table t attach partition later for values from (20) to (30)",
        "create table brief partition of t for values from (30) to (40); insert into t values (31); drop table brief",
    )
    app.sync("truncate low", copied="truncated")
    app.sync("alter table t detach partition later", copied="lost a partition")


def test_the_slot_moves_to_what_all_have_published(two):
    two.sql("update a set v = 'n'; update b set v = 'n'")
    changed = two.position()
    assert two.run("app/a") == {"app/a": "materialized"}
    assert two.confirmed() < changed
    two.sync()

    two.sql("create table other as select generate_series(1, 50000)")
    written = two.position()
    two.sql("checkpoint")
    before = two.position()
    assert set(two.run().values()) == {"unchanged"}
    assert two.confirmed() >= before
    assert two.sql("select restart_lsn - '0/0' from pg_replication_slots")[0][0] >= written

    two.project.json("rollback", "app/a")
    two.sync(copied="as after a rollback")
    assert two.copied == {"app/a"}
    two.drop_slots()
    two.sync("delete from a where id = 1; delete from b", copied="slot")
    assert two.copied == {"app/a", "app/b"}


def test_a_quarantined_table_holds_the_slot_up_to_the_limit(app):
    app.sql(TWO)
    app.declare("a", "b", max_wal="1MB")
    app.project.edit("['a', 'b']", "{'a': {'checks': [check('not_null', columns=['v'])]}, 'public.b': {}}")
    app.sync()
    app.sql("insert into a values (3, null); delete from a where id = 1")
    changed = app.position()
    assert app.run(code=1) == {"app/a": "quarantined", "app/b": "unchanged"}
    assert app.confirmed() < changed
    app.sync("update a set v = 'z' where id = 3")

    app.sql("update a set v = null; create table other as select generate_series(1, 50000)")
    before = app.position()
    app.run(code=1)
    assert mentions(app.said, "app/a lags by", "`max_wal` is 1 MB")
    assert app.confirmed() >= before
    assert "app/a will be copied again" in doctor(app)["detail"]
    app.sync("update a set v = 'w'", copied="a lag of more than `max_wal`")
    assert app.copied == {"app/a"}


def doctor(app, code=0):
    return next(report for report in app.project.json("doctor", code=code) if report["connection"] == "app")


def test_tables_are_added_and_removed_around_open_transactions(app):
    app.sql(TWO)
    app.declare("a")
    app.sync()
    app.declare("a", "b")
    with app.db.connect() as early, app.db.connect() as late:
        early.execute("begin; insert into b values (2, 'before it was published')")
        late.execute("begin; update a set v = 'across a run' where id = 1")
        command = app.project.start("run", "app/*")
        waits = "select 1 from pg_stat_activity where application_name = 'puppi' and query ~ 'virtualtransaction'"
        servers.wait_for(lambda: app.sql(waits))
        app.sql("insert into b values (3, 'while the copy waits')")
        app.run("app/a")
        early.execute("commit")
        assert command.result().code == 0
        late.execute("commit")
    app.sync("set synchronous_commit = off; insert into b values (4, 'not flushed')")
    app.declare("b")
    app.sync()
    assert app.published() == ["b"]
    app.declare("a", "b")
    app.sync("delete from a", copied="a again")


@pytest.mark.parametrize("change", ["another table", pytest.param("a partition", marks=long)])
def test_what_is_published_while_the_slot_is_created_is_not_lost(app, change):
    """Postgres hides such a change from the slot, if other transactions overlap as these do."""
    app.sql(f"{TWO}; create table other (id int); create table c (id int primary key, v text) partition by list (id)")
    app.declare("a", "c")
    waiting = "select count(*) from pg_stat_activity where datname = current_database() and wait_event = '{}'"
    blocks = "select 1 from pg_stat_activity where {} = any(pg_blocking_pids(pid))"
    with app.db.connect() as first, app.db.connect() as second, app.db.connect() as third:
        first.execute("begin; insert into other values (1)")
        commands = [app.project.start("run", "app/c")]
        servers.wait_for(lambda: app.sql(blocks.format(first.info.backend_pid)))
        second.execute("begin; insert into other values (2)")
        if change == "a partition":
            app.sql("alter table c attach partition b default")
        else:
            commands.append(app.project.start("run", "app/a"))
            servers.wait_for(lambda: app.sql(waiting.format("advisory")) == [(1,)])
        first.execute("commit")
        servers.wait_for(lambda: app.sql(blocks.format(second.info.backend_pid)))
        third.execute("begin; insert into other values (3)")
        second.execute("commit")
        servers.wait_for(lambda: any(app.slots().values()) or app.sql(blocks.format(third.info.backend_pid)))
        third.execute("commit")
    assert [command.result().code for command in commands] == [0] * len(commands)
    app.sync("insert into a values (3, 'later'); insert into b values (3, 'later')")


@long
def test_a_commit_that_is_logged_but_not_yet_shown_is_not_passed_over(two):
    two.sql("alter system set synchronous_standby_names = 'absent'")
    with contextlib.ExitStack() as stack:
        two.sql("select pg_reload_conf()")
        servers.wait_for(lambda: two.sql("show synchronous_standby_names") == [("absent",)])
        stack.callback((thread := threading.Thread(target=two.sql, args=["delete from a where id = 1"])).join)
        stack.callback(two.sql, "select pg_reload_conf()")
        stack.callback(two.sql, "alter system reset synchronous_standby_names")
        thread.start()
        servers.wait_for(lambda: two.sql("select 1 from pg_stat_activity where wait_event = 'SyncRep'"))
        two.sync("set synchronous_commit = local; insert into a values (3, 'later')")
        assert len(two.rows("app/a")) == 3
    two.sync("begin; update a set v = 'in two phases'; prepare transaction 'p'")
    two.sync("commit prepared 'p'")
    assert len(two.rows("app/a")) == 2


REFUSED = {
    "create table {} (id int)": "has no primary key",
    "create table {} (id int primary key deferrable)": "deferrable",
    "create table {0} (id int primary key deferrable); alter table {0} replica identity full": "checked at once",
    "create table {0} (id int primary key); alter table {0} replica identity nothing": "replica identity default",
    "create table {0} (k int not null unique) partition by list (k); alter table {0} replica identity full": "a new",
    "create table {} (id int, k int generated always as (id) stored primary key)": "generated column 'k'",
    "create unlogged table {} (id int primary key)": "logged table",
    "create view {} as select 1 as id": "logged table",
    "create table {0} (id int primary key); create table child () inherits ({0})": "inherits",
    "select '{}'": "There is no table",
}


def test_a_table_that_cannot_be_replicated_is_never_published(app):
    names = [f"t{n}" for n in range(len(REFUSED))]
    app.sql("; ".join([TWO, *map(str.format, REFUSED, names)]))
    app.declare(*names, more="pg.replicate('app', ['a'], connection='app', primary_key='v')")
    app.run(code=1)
    detail = doctor(app, code=1)["detail"]
    for name, reason in [*zip(names, REFUSED.values(), strict=True), ("a", "by ['id'], and the key is ['v']")]:
        assert reason in app.attempts[f"app/{name}"]["error"]
        assert app.attempts[f"app/{name}"]["error"].rstrip(".") in detail
    assert (app.published(), app.slots()) == ([], {})

    app.declare("a", primary_key="id")
    app.sync()
    app.sql("alter table a drop constraint a_pkey")
    assert "has no primary key" in app.fails("app/a")
    assert "a has left the publication" in app.said
    app.sql("update a set v = 'the application goes on'")


@pytest.mark.parametrize("rows", [2, pytest.param(200_000, marks=long)])
def test_a_value_that_cannot_be_stored_is_named_until_it_goes(app, rows):
    app.sql("create table t (id int primary key, at date, list int[])")
    app.sql(f"insert into t select n from generate_series(1, {rows}) n")
    app.project.declare("import puppi_adapter_postgres as pg", "pg.replicate('app', ['t'], connection='app')")
    app.run()
    app.sql("update t set at = 'infinity' where id = 1; update t set at = current_date where id > 1")
    assert "'at' holds infinity" in app.fails("app/t")
    assert not mentions(app.said, "COPY")
    app.sql("update t set at = null where id = 1")
    assert app.run() == {"app/t": "materialized"}


def test_a_named_publication_must_have_every_change(app):
    app.sql(TWO)
    app.sql("select pg_create_logical_replication_slot('mine', 'pgoutput')")
    app.declare("a", slot="mine", publication='My "own"')
    name = '"My ""own"""'
    assert "There is no publication" in app.fails("app/a")
    for clause, fault in {
        "b": "lacks a",
        "a where (id > 1)": "only some rows",
        "a (id)": "only some columns",
        "a with (publish = 'insert, update')": "some kinds of change",
    }.items():
        app.sql(f"create publication {name} for table {clause}")
        assert fault in app.fails("app/a")
        app.sql(f"drop publication {name}")
    app.sql(f"create publication {name} for table a, b with (publish = 'insert, update, delete')")
    app.sync()
    app.sync("delete from a where id = 1")
    app.sync("truncate a", copied="truncated")
    assert (list(app.slots()), app.published()) == (["mine"], ["a", "b"])


def test_a_preview_and_a_read_only_binding_change_nothing(app):
    app.sql(TWO)
    app.declare("a")
    assert app.project.json("try", "app/a")["row_count"] == 2
    assert "The next run creates the slot puppi_" in doctor(app)["detail"]
    app.project.connect("app", "postgres", app.db.config, app.db.secrets, read_only=True)
    app.sync()
    app.sync("delete from a where id = 2")
    assert "read_only" in app.said
    assert (app.published(), app.slots()) == ([], {})

    app.project.connect("app", "postgres", app.db.config, app.db.secrets)
    app.sync()
    app.sql("insert into a values (3, 'z')")
    before = app.slots()
    assert app.project.json("try", "app/a")["rows"] == [{"id": 3, "v": "z"}]
    assert mentions(doctor(app)["detail"], "holds", "of WAL", "app/a lags most")
    assert app.slots() == before
    app.sync()


@long
def test_rights_are_named_and_policies_refused(app):
    app.sql(TWO)
    user = app.db.as_new_user()
    name = user.config["user"]
    app.project.connect("app", "postgres", user.config, user.secrets)
    app.declare("a")
    assert f"alter role {name} replication" in app.fails("app/a")
    app.sql(f"alter role {name} replication")
    assert "must own it" in app.fails("app/a")
    app.sql("create publication theirs for all tables")
    app.declare("a", publication="theirs")
    app.sync()
    app.sync("delete from a where id = 1")
    app.sql("alter table a enable row level security")
    assert "BYPASSRLS" in app.fails("app/a")


def test_bad_declarations_and_settings_are_named(project, db):
    project.connect("app", "postgres", db.config, db.secrets)
    for arguments, fault in {
        "[]": "names of tables",
        "['a', 'other.a']": "Two tables would be 'app/a'",
        "['a'], cursor='id'": "takes no `cursor`",
        "['a'], max_wal='lots'": "Give a size",
        "['a'], slot='No'": "`slot` is 'No'",
    }.items():
        project.declare(f"import puppi_adapter_postgres as pg; pg.replicate('app', {arguments}, connection='app')")
        assert mentions(project.fails("build"), fault, "pipeline.py:")
    project.edit(", slot='No'", "")
    assert "alter system set wal_level = logical" in project.fails("run")
    assert "wal_level" in project.json("doctor", code=1)[0]["detail"]


@long
def test_a_slot_that_is_unfit_or_in_use_is_named(app):
    app.sql(TWO)
    app.sql("select pg_create_logical_replication_slot('eager', 'pgoutput', twophase => true)")
    app.declare("a", slot="eager")
    assert "two_phase" in app.fails("app/a")
    app.declare("a", slot="busy", retries=0)
    app.sync()
    ((publication,),) = app.sql("select pubname from pg_publication")
    with contextlib.closing(app.db.connect(replication="database")) as reader:
        options = f"proto_version '1', publication_names '{publication}'"
        reader.pgconn.send_query(f"START_REPLICATION SLOT busy LOGICAL 0/0 ({options})".encode())
        servers.wait_for(lambda: app.sql("select 1 from pg_replication_slots where active"))
        assert "Stop its other reader" in app.fails("app/a")
    servers.wait_for(lambda: not app.sql("select 1 from pg_replication_slots where active"))
    app.sync("delete from a")


@long
def test_the_warehouse_may_be_the_database_itself_in_any_encoding(project, logical):
    app = Replica(project, logical.sibling("LATIN1"))
    project.connect("warehouse", "postgres", app.db.config, app.db.secrets)
    app.sql(f"{TWO}; alter table a rename v to größe")
    app.sql(f"alter database {app.db.config['database']} set statement_timeout = '1min'")
    app.declare("a", "b")
    app.sync()
    app.sync(f"update a set größe = 'é'; update b set v = {LARGE}; update b set id = 2")
    assert set(app.sync().values()) == {"unchanged"}
    app.drop_slots()


@long
def test_each_environment_has_its_own_slot(two, tmp_path):
    other = Replica(Pipeline(tmp_path / "other"), two.db)
    other.project.variables = two.project.variables
    other.declare("a", "b")
    other.sync()
    two.sync("delete from a where id = 1")
    other.sync()
    assert len(two.slots()) == 2

    two.project.edit("replicate('app'", "replicate('shop'")
    two.run("shop/*")
    assert mentions(two.said, "Nothing reads the slot", "pg_drop_replication_slot", "drop publication")
    two.project.declare("source('s/t', run=lambda ctx: [])")
    assert "3 of Puppi's replication slots" in doctor(two)["detail"]


@long
def test_a_pooler_with_one_session_will_do(app):
    app.sql(TWO)
    app.sql(f"alter database {app.db.config['database']} set bytea_output = 'escape'; alter table a add c bytea")
    with servers.pgbouncer(app.db, default_pool_size=1) as pooled:
        app.project.connect("app", "postgres", pooled.config, pooled.secrets)
        app.declare("a", "b")
        app.sync()
        app.sync(f"update a set c = 'z', v = {LARGE}; update a set id = 3 where id = 1; delete from b")
        before = app.position()
        app.run()
        assert app.confirmed() >= before


@long
def test_restarts_restores_and_an_invalid_slot(project, tmp_path):
    with servers.postgres("max_slot_wal_keep_size=32MB", "min_wal_size=32MB", *servers.LOGICAL) as admin:
        app = Replica(project, admin.sibling())
        app.sql(TWO)
        app.declare("a", "b")
        app.sync()
        app.sync("update a set v = 'kept'")
        app.sql("checkpoint")
        app.sync("update a set v = 'through a crash'")
        admin.stop()
        subprocess.run(["cp", "-a", admin.data, tmp_path / "backup"], check=True)
        admin.start()
        app.sync("insert into a values (3, 'lost in the restore')")

        admin.stop()
        shutil.rmtree(admin.data)
        subprocess.run(["cp", "-a", tmp_path / "backup", admin.data], check=True)
        admin.start()
        app.sync("create table other as select generate_series(1, 50000)", copied="restored")
        assert "app/a" in app.copied

        for _ in range(4):
            app.sql("update b set v = v || '.'; select pg_switch_wal()")
        app.sql("checkpoint")
        assert "has given up the slot" in doctor(app)["detail"]
        app.sync(copied="slot")

        app = Replica(project, admin.sibling())
        app.sql(TWO)
        app.declare("a", "b")
        app.sync(copied="the database is another one")


class Application(contextlib.ExitStack):
    """Writers of seeded random transactions. Each that commits keeps the sum of `v` in a table at zero."""

    TABLES = ("plain", "parted", "computed")
    SCHEMA = """
        create table plain (id int primary key, v int, body text);
        create table parted (id int primary key, v int, body text) partition by hash (id);
        create table even partition of parted for values with (modulus 2, remainder 0);
        create table odd partition of parted for values with (modulus 2, remainder 1);
        create table computed (id int primary key, v int, body text);
        alter table computed add size int generated always as (length(body)) stored;
        alter table plain replica identity full
    """

    def __init__(self, db, seed):
        super().__init__()
        self._db, self._stop, self.commits = db, threading.Event(), 0
        pool = self.enter_context(ThreadPoolExecutor(2))
        for number in range(2):
            self.callback(pool.submit(self._write, random.Random(f"{seed}/{number}")).result)
        self.callback(self._stop.set)

    def _write(self, chance):
        with self._db.connect() as connection:
            while not self._stop.wait(0.005):
                connection.execute(f"set synchronous_commit = {chance.choice(['on', 'off'])}")
                with contextlib.suppress(psycopg.IntegrityError, psycopg.OperationalError), connection.transaction():
                    connection.execute("set local lock_timeout = '100ms'")
                    for _ in range(chance.randint(1, 4)):
                        with connection.transaction(force_rollback=chance.random() < 0.1):
                            connection.execute(self._step(chance))
                        self._stop.wait(chance.choice([0, 0, 0.02]))
                    self.commits += 1

    def _step(self, chance):
        table, (one, other), amount = chance.choice(self.TABLES), chance.sample(range(30), 2), chance.randint(1, 9)
        add = f"insert into {table} as t values ({{}}, {{}}) on conflict (id) do update set v = t.v + excluded.v"
        steps = {
            f"{add.format(one, amount)}; {add.format(other, -amount)}": 400,
            f"update {table} set body = {chance.choice([LARGE, 'null', repr(str(amount))])} where id = {one}": 200,
            f"update {table} set id = {other} where id = {one}": 200,
            f"with gone as (delete from {table} where id = {one} returning v) "
            + add.format(other, "coalesce((table gone), 0)"): 200,
            f"truncate {table}": 1,
            f"alter table {table} add if not exists extra int default {amount}": 1,
            f"alter table {table} drop if exists extra": 1,
        }
        return chance.choices(list(steps), list(steps.values()))[0]


def expect_whole_transactions(app):
    sums = " union all ".join(f"select coalesce(sum(v), 0) as v from app.{name}" for name in app.tables)
    assert [int(row["v"]) for row in app.project.json("query", sums)] == [0] * len(app.tables)


@pytest.mark.parametrize(
    ("kind", "seed", "rounds"),
    [
        ("files", 0, 2),
        *(pytest.param(kind, seed + 1, 6, marks=long) for kind in ("files", "postgres") for seed in range(LONG_SEEDS)),
        pytest.param("moto", 0, 3, marks=long),
    ],
)
def test_random_transactions(app, connect, kind, seed, rounds):
    connect("warehouse", kind)
    app.sql(Application.SCHEMA)
    app.declare(*Application.TABLES)
    chance = random.Random(seed)
    for _ in range(rounds):
        with Application(app.db, chance.random()) as application:
            app.run()
            for _ in range(2):
                key = f"app/{chance.choice(app.tables)}"
                if chance.random() < 0.15:
                    app.project.puppi("rollback", key)
                app.run(*chance.choice([[], [], [key], [key], [key, "--full-refresh"]]))
                expect_whole_transactions(app)
        assert application.commits
        app.sync(copied="")


@long
@pytest.mark.parametrize("kind", ["files", "postgres"])
def test_a_run_that_is_killed_at_any_step_loses_nothing(app, connect, kind, tmp_path):
    connect("warehouse", kind)
    app.sql(Application.SCHEMA)
    app.declare("plain", "computed")
    faults, code, step = Path(servers.__file__).with_name("faults"), None, 0
    while code != 0:
        step += 1 + (kind == "postgres")
        if step % 3 == 0:
            app.drop_slots()
        with Application(app.db, step):
            fault = {"PYTHONPATH": str(faults), "PUPPI_TEST_FAULT": f"{step}:{tmp_path / str(step)}"}
            code = app.project.start("run", "app/*", **fault).result().code
        app.sync(copied="")
    assert step > 5


def test_a_preview_leaves_the_slot_alone(two):
    slots = two.slots()
    two.sql("insert into a values (3, 'z')")
    (diff,) = two.project.json("preview", "fix", "app/a")["diffs"]
    assert ((diff["added"], diff["removed"]), two.slots()) == ((1, 0), slots)
    two.project.json("env", "promote", "fix")
    two.project.json("env", "drop", "fix", "--yes")
    assert two.slots() == slots
    two.sync("delete from a where id = 1", copied="")


def test_a_drop_takes_the_slot_once_it_is_unused(two):
    project = two.project
    two.declare("a")
    assert project.json("drop", "app/b", "--yes")["notes"] == []
    assert (len(two.slots()), two.published()) == (1, ["a"])
    project.declare('model("m/a", sql="select 1 as n")')
    assert "replication slot" in project.json("drop", "app/a", "--dry-run")["notes"][0] and two.slots()
    project.json("drop", "app/a", "--yes")
    assert (two.slots(), two.sql("select * from pg_publication")) == ({}, [])


def test_dropping_an_environment_takes_its_slots_but_none_that_was_named(two):
    two.declare("a", more="pg.replicate('mine', ['b'], connection='app', slot='my_own')")
    two.run("app/*", "mine/*")
    assert len(two.slots()) == 2
    assert "my_own" in " ".join(two.project.json("env", "drop", "dev", "--yes")["notes"])
    assert list(two.slots()) == ["my_own"]
