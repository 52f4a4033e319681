"""Each storage, alone and together, and what happens when one fails."""

import datetime as dt
from decimal import Decimal

import pytest

from puppi.testing import Project
from support.projects import mentions
from support.servers import HOST, PASSWORD, free_ports

ROWS = [
    {"id": 1, "t": dt.datetime(2026, 1, 1, tzinfo=dt.UTC), "d": Decimal("1.50"), "j": {"a": [1]}, "b": b"\0", "s": ""},
    {"id": 2, "t": dt.datetime(2026, 1, 2, tzinfo=dt.UTC), "d": Decimal("2.25"), "j": None, "b": None, "s": None},
]
SHOWN = [
    {"id": 1, "t": "2026-01-01T00:00:00+00:00", "d": "1.50", "j": {"a": [1]}, "b": "AA==", "s": ""},
    {"id": 2, "t": "2026-01-02T00:00:00+00:00", "d": "2.25", "j": None, "b": None, "s": None},
]
BULKY = """
    source("s/a", retries=0, run=lambda ctx: [{"v": os.urandom(50).hex()} for _ in range(fed())])
    destination("bi/out", retries=0, from_="s/a", connection="out", write="replace")
"""


@pytest.mark.parametrize(
    "kinds",
    [
        "files files",
        "postgres postgres",
        pytest.param("moto moto", marks=pytest.mark.long),
        "seaweedfs seaweedfs",
        "files postgres",
        pytest.param("postgres moto", marks=pytest.mark.long),
        pytest.param("moto files", marks=pytest.mark.long),
    ],
)
def test_one_pipeline_gives_the_same_rows_anywhere(project, connect, kinds):
    for name, kind in zip(("lake", "warehouse"), kinds.split(), strict=True):
        connect(name, kind)
    project.edit(
        'default_storage="warehouse"', 'default_storage={"source": "lake", "model": "warehouse"}', "puppi.config.py"
    )
    project.declare("""
        source("s/e", mode="append", cursor="t", primary_key="id", run=lambda ctx: fed())
        model("m/i", mode="incremental", cursor="s/e", primary_key="id", sql='select * from {{ delta("s/e") }}')
        model("m/v", mode="view", sql='select * from {{ input("m/i") }}')
        model("m/t", sql='select sum(d) as d, count(s) as n from {{ input("m/v") }}',
              checks=[check("not_null", columns=["d"])])
    """)
    project.load([ROWS[0] | {"s": "old"}])
    project.load(ROWS)
    project.json("gc")
    assert project.json("query", "select v.* from m.v v join s.e e on e.id = v.id order by 1") == SHOWN
    assert project.rows("m/t") == [{"d": "3.75", "n": 1}]
    assert project.run() == {"s/e": "unchanged", "m/i": "skipped", "m/v": "skipped", "m/t": "skipped"}
    project.json("rollback", "s/e")
    assert project.rows("m/t") == [{"d": "1.50", "n": 1}]


@pytest.mark.parametrize("name", ["warehouse", "out"])
@pytest.mark.parametrize("kind", ["postgres", "seaweedfs"])
def test_a_failing_server_gives_one_clear_error(project, connect, proxy, request, name, kind):
    server = request.getfixturevalue("db" if kind == "postgres" else kind)
    config = server.config if kind == "postgres" else server.new_config()
    line = proxy(config["port"] if kind == "postgres" else server.port)

    def bind(port=line.port, **secrets):
        place = {"port": port} if kind == "postgres" else {"endpoint_url": f"http://{HOST}:{port}"}
        project.connect(name, "postgres" if kind == "postgres" else "s3", config | place, server.secrets | secrets)

    def error():
        (failed,) = [attempt["error"] for attempt in project.attempts(code=1).values() if attempt["status"] == "failed"]
        assert len(failed.splitlines()) == 1, failed
        return failed

    connect("out", "files")
    bind()
    project.declare(BULKY)
    project.load(1)
    key = "s/a" if name == "warehouse" else "bi/out"
    before = project.json("history", key)
    project.feed(5000)

    bind(free_ports(1)[0])
    assert "is up" in error()
    bind(**{list(server.secrets)[-1]: "not-the-secret"})
    assert "binding" in error()
    assert [report["ok"] for report in project.json("doctor", code=1) if report["connection"] == name] == [False]
    bind()
    line.limit = 100_000
    assert "server" in error()
    line.limit = None

    assert project.json("history", key) == before
    if kind == "postgres":
        assert server.sql(f"select count(*) from {'dev_s.a' if name == 'warehouse' else 'dev_bi.out'}") == [(1,)]
    assert set(project.run().values()) == {"materialized"}


@pytest.mark.processes
def test_a_full_disk_under_files(project, connect):
    connect("out", "files")
    project.declare("""
        import resource

        @source("s/a")
        def a(ctx):
            resource.setrlimit(resource.RLIMIT_FSIZE, (fed("limit"), -1))
            return [{"v": os.urandom(50).hex() if fed("random") else "x" * 100} for _ in range(fed())]

        destination("bi/out", from_="s/a", connection="out", write="replace", path="out.csv")
    """)
    project.feed(limit=-1, random=False)
    project.load(1)
    # The same text in every row is small as Parquet and large as CSV, so then it is the delivery that fails.
    for random, key in ((True, "s/a"), (False, "bi/out")):
        project.feed(5000, limit=100_000, random=random)
        assert "Free some space" in project.attempts("--jobs", "1", code=1)[key]["error"]
        assert project.assets()[key]["latest"]["row_count"] == 1
        assert len((project.root / "out/out.csv").read_text().splitlines()) == 2
    project.feed(limit=-1)
    assert project.run()["bi/out"] == "materialized"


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


def test_s3_without_its_extra_gives_the_install_command(tmp_path):
    project = Project(tmp_path)
    project.connect("warehouse", "s3", {"bucket": "lake", "endpoint_url": f"http://{HOST}:{free_ports(1)[0]}"})
    project.write("src/pipeline.py", 'from puppi import source\nsource("s/a", run=lambda ctx: [{"n": 1}])')
    project.variables["PYTHONPATH"] = str(project.write("hidden/s3fs.py", "raise ImportError").parent)
    assert "pip install 'puppi[s3]'" in project.puppi("run").out


def test_the_file_client_stays_in_its_root(project):
    project.declare('source("s/a", run=lambda ctx: ctx.connection("warehouse").open("../bindings.local.json"))')
    assert "leaves the connection's root" in project.fails("run")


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
