"""What a source reads of a table: where it resumes, and in which snapshot."""

import contextlib
import threading
import types

import pytest

import puppi_adapter_postgres as postgres
from puppi import PuppiError, TransientError
from puppi.testing import run_asset
from puppi_adapter_postgres.client import server_of
from puppi_adapter_postgres.copying import copying
from support.servers import wait_for

ENGLISH = 'text collate "en-US-x-icu"'
# The column's type, the cursor's value, and values that must be read from it and that need not be.
RESUMES = [
    (ENGLISH, "2Z", ["2a", "3"], ["1z", "2A"]),
    (ENGLISH, "a", ["B"], ["9"]),
    ('char(4) collate "en-US-x-icu"', "2Z  ", ["2a  "], ["1z  "]),
    ("citext", "2Z", ["2a"], ["1z"]),
    ("text", "it's \\", ["j"], ["i"]),
    ("text", "9", ["10", "9.0", "x", "!"], ["8", "-10"]),
    (ENGLISH, "-5", ["-4.5", "1" + "0" * 50], []),
    ("text", "2026-01-02T01:00:00+02:00", ["2026-01-01T23:00Z", "2026-01-01 20:00-05"], ["2026-01-01T22:59Z"]),
    (ENGLISH, "2026-01-02T10:00:00.0000001", ["2026-01-02 10:00:00.0000002"], ["2026-01-02 09:00", "2020-13-45 10:00"]),
    ("text", "2026-01-02", ["2026-01-10"], ["2026-01-01"]),
    ("date", "2026-01-02", ["2026-01-10"], ["2026-01-01"]),
    ("uuid", "9" * 32, ["aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa"], ["11111111-1111-1111-1111-111111111111"]),
]


@pytest.fixture
def client(db):
    with contextlib.closing(postgres.Client(db.config, db.secrets)) as found:
        yield found


def read_from(db, start):
    with contextlib.closing(postgres.Client(db.config, db.secrets)) as client:
        asset = postgres.table("s/t", "t", connection="db", cursor="c", cursor_start=start, columns=["c", "wanted"])
        emitted = []
        ctx = types.SimpleNamespace(connection=lambda _: client, cursor_from=start, emit=emitted.extend)
        asset._fields["run"](ctx)
        return emitted


def test_a_text_cursor_resumes_in_every_order_that_it_may_grow_in(db, client):
    db.sql("create extension citext")
    for kind, start, later, earlier in RESUMES:
        client.execute(f"drop table if exists t; create table t (c {kind}, wanted boolean)")
        for value in (start, *later, *earlier):
            client.execute("insert into t values ($1, $2)", [value, value not in earlier])
        assert [row["wanted"] for row in read_from(db, start)] == [True] * (1 + len(later)), (kind, start)


def test_text_resumes_by_utf8_in_another_encoding(postgres):
    db = postgres.sibling("WIN1252")
    db.sql("create table t (c text, wanted boolean); insert into t values ('€', true), ('a', false)")
    assert read_from(db, "é") == [{"c": "€", "wanted": True}]


def test_a_cursor_whose_type_has_another_order_than_its_text_warns(db, caplog):
    db.sql("create table t as select '0/100'::pg_lsn as c, true as wanted")
    assert len(read_from(db, "0/FF")) == 1
    assert "is pg_lsn" in caplog.text


def test_rows_that_are_read_again_land_once(project, connect, db):
    connect("db", "postgres")
    db.sql(f"create table t (id {ENGLISH}, n text); insert into t values ('2Z', '9'), ('2Z', '9')")
    project.declare("""
        import puppi_adapter_postgres as postgres
        postgres.table("s/ids", "t", connection="db", cursor="id")
        postgres.table("s/numbers", "t", connection="db", cursor="n")
    """)
    project.run()
    db.sql("insert into t values ('2a', '10')")
    project.run()
    assert set(project.run().values()) == {"unchanged"}
    assert project.tuples("s/ids") == project.tuples("s/numbers") == [("2Z", "9"), ("2Z", "9"), ("2a", "10")]


def test_a_stand_in_for_the_client_needs_only_query():
    stand_in = types.SimpleNamespace(query=lambda sql, params: [{"n": params[0]}])
    asset = postgres.table("s/t", "t", connection="db", cursor="n", cursor_start=4, primary_key=None)
    assert run_asset(asset, connections={"db": stand_in}).rows == [{"n": 4}]


def test_queries_see_one_snapshot_until_an_execute(db, client):
    db.sql("create table a as select generate_series(1, 100) as n; create table b as table a")
    assert len(client.query("table a").rows) == 100
    db.sql("delete from b; create index on b (n)")
    assert len(client.query("table b").rows) == 100
    # Neither a read that was given up nor one that failed keeps the snapshot.
    next(iter(client.query("table a")))
    with pytest.raises(PuppiError, match="division by zero"):
        client.query("select 1 / (n - 99) as n from a").arrow()
    client.execute("insert into b values (7)")
    assert client.query("table b").rows == [{"n": 7}]


@pytest.mark.parametrize(
    "reload",
    [
        "truncate t; insert into t values (2)",
        "alter table t alter n type bigint",
        "drop table t; create table t as select 2 as n",
    ],
)
def test_a_table_that_is_reloaded_never_looks_empty(db, client, reload):
    db.sql("create table t as select 1 as n")
    client.query("select 1 as n")
    found = []
    with db.connect() as other, contextlib.closing(postgres.Client(db.config, db.secrets)) as fresh:
        reader = threading.Thread(target=lambda: found.extend(fresh.query("table t")))
        with other.transaction():
            other.execute(reload)
            reader.start()
            wait_for(lambda: db.sql("select 1 from pg_locks where not granted"))
        reader.join()
    assert len(found) == 1
    with pytest.raises(TransientError, match="t was created, truncated or rewritten"):
        client.query("table t")


@pytest.mark.parametrize("last", ["3", "1 / (n - 3)"], ids=["whole", "failed"])
@pytest.mark.parametrize("calls", [0, 1, 4], ids=["no row", "one row", "to the end"])
def test_a_fault_at_any_point_of_a_copy_leaves_the_session_usable(client, last, calls):
    server = server_of(client, "db")
    rows = f"select case when n < 3 then n else {last} end from generate_series(1, 3) n"
    with pytest.raises(LookupError), server.transaction(), copying(server, rows, "csv") as pgconn:
        for _ in range(calls):
            if pgconn.get_copy_data(0)[0] < 0:
                break
        raise LookupError
    assert client.query("select 1 as n").rows == [{"n": 1}]
