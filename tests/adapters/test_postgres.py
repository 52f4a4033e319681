import pytest

from support.projects import mentions
from support.servers import HOST, PASSWORD

BULKY = """
    source("s/a", retries=0, run=lambda ctx: [{"v": os.urandom(50).hex()} for _ in range(fed())])
    destination("bi/out", retries=0, from_="s/a", connection="out", write="replace")
"""


@pytest.mark.parametrize("name", ["warehouse", "out"])
def test_a_full_disk_under_postgres(project, connect, db, name):
    connect("out", "files")
    connect(name, "postgres")
    project.declare(BULKY)
    project.load(1)
    # A disk cannot be filled without privileges, so the server is made to give that error.
    db.sql("""
        create function full_up() returns event_trigger language plpgsql as
            $$ begin raise disk_full using message = 'could not extend file: No space left on device'; end $$;
        create event trigger full_up on ddl_command_end when tag in ('CREATE TABLE') execute function full_up()
    """)
    project.feed(2)
    assert mentions(project.fails("run"), "is full", "Free some space")
    assert db.sql(f"select count(*) from {'dev_s.a' if name == 'warehouse' else 'dev_bi.out'}") == [(1,)]
    db.sql("drop event trigger full_up")
    assert set(project.run().values()) == {"materialized"}


def test_a_url_and_tls(project, postgres, db):
    project.declare('source("s/a", run=lambda ctx: [{"n": 1}])')
    place = f"{HOST}:{db.config['port']}/{db.config['database']}"
    url = db.url
    project.connect(
        "warehouse", "postgres", {"sslmode": "verify-full", "sslrootcert": postgres.certificate}, {"url": url}
    )
    assert "over TLS" in project.json("doctor")[0]["detail"]
    project.run()
    project.connect("warehouse", "postgres", {"sslmode": "verify-full", "sslrootcert": "none.pem"}, {"url": url})
    assert "certificate" in project.fails("run")
    project.connect("warehouse", "postgres", {}, {"url": f"postgresql://puppi:{PASSWORD}@{place}"})
    said = project.fails("run")
    assert "percent-encoded" in said and "s3cret" not in said


def test_the_postgres_client_reads_one_snapshot(project, connect, db):
    connect("db", "postgres")
    db.sql("create table t as select generate_series(1, 500) as n; create sequence counter")
    project.declare("""
        @source("s/a")
        def a(ctx):
            db = ctx.connection("db")
            before = db.query("select n from t where n > $1 and 'x%' <> $2", [100, "'; --"])
            assert db.execute("delete from t where n > $1", [1]) == 499
            for row in before:
                if row["n"] % 250 == 0:
                    yield row | db.query("select count(*) as seen from t").rows[0]

        source("s/writes", run=lambda ctx: ctx.connection("db").query("select nextval('counter')"))
    """)
    assert "read-only" in project.attempts(code=1)["s/writes"]["error"]
    assert project.tuples("s/a") == [(250, 500), (500, 500)]


def test_a_postgres_table_as_a_source(project, connect, db):
    connect("db", "postgres")
    db.sql('create table "Order" (id int primary key, t int, d numeric(5, 2))')
    db.sql('insert into "Order" values (1, 1, 1.5), (2, 1, 2)')
    project.declare("""
        import puppi_adapter_postgres as postgres
        postgres.table("s/whole", "public.Order", connection="db", columns=["d"], where="id > 1 -- not the first")
        postgres.table("s/keyed", "Order", connection="db", cursor="t", primary_key="id")
        postgres.table("s/unsure", "Order", connection="db", cursor="t")
    """)
    assert "primary_key=['id']" in project.attempts(code=1)["s/unsure"]["error"]
    db.sql('update "Order" set t = 2, d = 9 where id = 1')
    assert project.attempts("s/keyed")["s/keyed"]["rows_written"] == 1
    assert (project.tuples("s/keyed"), project.tuples("s/whole")) == ([(1, 2, "9.00"), (2, 1, "2.00")], [("2.00",)])


def test_a_large_postgres_read_equals_a_small_one(project, connect, db):
    connect("db", "postgres")
    db.sql(r"""
        create table odd as select unnest(array[
            U&'\FEFF' || 'bom', null, '', '"', ',', E'a\r\nb\n', '\.', 'NULL', '\', ' ', 'é']) as t;
        create view wide as select t, convert_to(t, 'utf8') as b, to_jsonb(t) as j, array[t] as a, t = '' as ok,
            length(t) / 3.0 as x, length(t)::float4 / 3 as f, timestamptz '2026-01-01Z' as at from odd;
        create table filler as select generate_series(1, 60000) as n; analyze
    """)
    project.declare("""
        def reading(sql):
            def run(ctx):
                client = ctx.connection("db")
                large = client.query(f"{sql} union all (select q.* from filler, ({sql}) q where n + 0 <> n)")
                small = client.query(sql).rows
                ctx.emit([{"rows": len(small), "same": large.rows == small}])
            return run

        source("s/wide", run=reading("select * from wide"))
        source("s/one", run=reading("select t from odd"))
        source("s/none", run=reading("select t from odd where t = 'none' or t < ''"))
        source("s/emitted", run=lambda ctx: ctx.connection("db").query("select n from filler"))
        source("s/late", run=lambda ctx: ctx.connection("db").query("select 1 / (n - 59000) as n from filler"))

        @source("s/between", timeout="30s")
        def between(ctx):
            client = ctx.connection("db")
            try:
                ctx.emit(client.query("select n as _puppi_commit, repeat('x', 500) as pad from filler"))
            except PuppiError:
                assert client.query("select 1 as n").rows == [{"n": 1}]
            for row in client.query("select n from filler"):
                if row["n"] % 30000 == 0:
                    ctx.emit(client.query("select count(*) as n from filler where n <= $1", [row["n"]]))
    """)
    assert mentions(project.attempts(code=1)["s/late"]["error"], "division by zero")
    assert [project.tuples(key) for key in ("s/wide", "s/one", "s/none")] == [[(11, True)], [(11, True)], [(0, True)]]
    assert project.json("query", "select count(distinct n) as n from s.emitted") == [{"n": 60000}]
    assert project.tuples("s/between") == [(30000,), (60000,)]
