import csv
import datetime as dt
import io
import json
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

from support.projects import in_order, mentions

WHOLE = 'source("s/a", run=lambda ctx: fed())'
DELTAS = 'source("s/a", mode="append", cursor="t", run=lambda ctx: fed())'
KEYED = 'source("s/a", mode="append", cursor="t", primary_key="id", run=lambda ctx: fed())'


def to(fields):
    return f'destination("bi/out", from_="s/a", connection="out", {fields})'


def rows(*values):
    return [dict(zip(("id", "t", "v"), row, strict=False)) for row in values]


EACH_TARGET = ["files to files", "postgres to postgres"]
ACROSS = ["files to postgres", "files to seaweedfs"]
briefly = pytest.mark.parametrize(
    "delivered", [*EACH_TARGET, *(pytest.param(each, marks=pytest.mark.long) for each in ACROSS)], indirect=True
)
fully = pytest.mark.parametrize("delivered", EACH_TARGET + ACROSS, indirect=True)


@pytest.fixture
def delivered(project, connect, request):
    """Reads the target as someone without Puppi would."""
    source, kind = request.param.split(" to ")
    connect("warehouse", source)
    bucket = connect("out", kind)

    def read():
        if kind == "postgres":
            return in_order(request.getfixturevalue("db").sql("select * from dev_bi.out"))
        file = project.root / "out/dev_bi/out.parquet"
        if bucket:
            found = bucket[0].api.get_object(Bucket="lake", Key=f"{bucket[1]['prefix']}/dev_bi/out.parquet")
            file = io.BytesIO(found["Body"].read())
        return in_order(tuple(row.values()) for row in pq.read_table(file).to_pylist())

    return read


@pytest.fixture
def warehouse(project, connect, db):
    connect("out", "postgres")
    return db


@briefly
def test_replace(project, delivered):
    project.declare(WHOLE, to('write="replace"'))
    project.load(rows((1, 1), (2, 2)))
    assert project.run()["bi/out"] == "skipped"
    project.load(rows((3, 3, "new")), "--force")
    assert delivered() == [(3, 3, "new")]
    project.load([])
    assert delivered() == []


@briefly
def test_append_delivers_each_delta_once(project, delivered):
    project.declare(DELTAS, to('write="append"'))
    project.load(rows((1, 1)))
    project.load(rows((1, 1), (2, 1)), "s/a")
    project.load(rows((3, 2, "x")))
    project.run("--force")
    assert project.load([])["bi/out"] == "skipped"
    assert delivered() == [(1, 1, None), (2, 1, None), (3, 2, "x")]
    project.load(rows((9, 9)), "s/a", "--full-refresh")
    assert "puppi run bi/out --full-refresh" in project.fails("run")
    project.run("bi/out", "--full-refresh")
    assert [row[:2] for row in delivered()] == [(9, 9)]


@briefly
def test_append_from_whole_copies(project, delivered):
    project.declare(WHOLE, to('write="append"'))
    project.load(rows((1,)))
    project.run("--force")
    project.load(rows((1,), (2,)))
    assert delivered() == [(1,), (1,), (2,)]


@fully
def test_merge(project, delivered):
    project.declare(KEYED, to('write="merge"'))
    project.load(rows((1, 1, 1), (2, 1, 2)))
    project.feed(rows((2, 2, 2.5), (3, 2, None)))
    assert project.attempts()["bi/out"]["rows_written"] == 2
    project.run("--force")
    assert delivered() == [(1, 1, 1.0), (2, 2, 2.5), (3, 2, None)]


@briefly
def test_merge_with_delete_missing(project, delivered):
    project.declare(WHOLE, to('write="merge", primary_key="id"'))
    project.load(rows((1, 1, "a"), (2, 1, "b")))
    project.load(rows((2, 2)))
    assert delivered() == [(1, 1, "a"), (2, 2, None)]
    project.edit('primary_key="id"', 'primary_key="id", delete_missing=True')
    project.run()
    assert [row[:2] for row in delivered()] == [(2, 2)]
    project.load([])
    assert delivered() == []


@pytest.mark.parametrize(
    ("bad", "fault"), [(rows((1, 1), (1, 2)), "is repeated"), (rows((None, 1), (2, 1)), "is null")]
)
def test_a_bad_merge_key_fails_alike_on_every_load(project, warehouse, bad, fault):
    project.declare(WHOLE, to('write="merge", primary_key="id"'))
    for _ in range(2):
        project.feed(bad)
        assert f"The merge key (id) {fault}" in project.fails("run")
        project.load(rows((5, 5)))
    assert warehouse.sql("select * from dev_bi.out") == [(5, 5)]


def test_checks_run_before_the_delivery(project, warehouse):
    project.declare(WHOLE, to('write="replace", checks=[check("not_null", columns=["t"])]'))
    project.load(rows((1, 1)))
    project.feed(rows((2, None), (3, 3)))
    attempt = project.attempts(code=1)["bi/out"]
    assert (attempt["status"], warehouse.sql("select id from dev_bi.out")) == ("quarantined", [(1,)])
    project.json("release", "bi/out", attempt["materialization"])
    assert warehouse.sql("select id from dev_bi.out order by 1") == [(2,), (3,)]


def test_replace_keeps_the_table_and_what_hangs_on_it(project, warehouse):
    project.declare(WHOLE, to('write="replace"'))
    project.load(rows((1, 1)))
    warehouse.sql("""
        create view mine as select id from dev_bi.out; grant select on dev_bi.out to public;
        create index by_id on dev_bi.out (id); alter table dev_bi.out add check (id < 100)
    """)
    project.feed(rows((2, 2, "a"), (100, 3, "b")))
    assert "check constraint" in project.fails("run")
    assert warehouse.sql("select * from dev_bi.out") == [(1, 1)]
    project.load(rows((2, 2, "a")))
    kept = (
        "select id, has_table_privilege('public', 'dev_bi.out', 'select'), to_regclass('dev_bi.by_id')::text from mine"
    )
    assert warehouse.sql(kept) == [(2, True, "dev_bi.by_id")]


def test_replace_never_cascades(project, warehouse):
    warehouse.sql("create table t (id int primary key); create table child (id int references t on delete cascade)")
    project.declare(WHOLE, to('write="replace", table="t"'))
    project.feed(rows((1,)))
    assert "would change rows of child" in project.fails("run")


@pytest.mark.parametrize("loss", ["drop table dev_bi.out", "truncate dev_bi.out"])
def test_a_lost_target_is_delivered_again(project, warehouse, loss):
    project.declare(KEYED, to('write="merge"'))
    project.load(rows((1, 1)))
    project.load(rows((2, 2)))
    warehouse.sql(loss)
    assert project.run()["bi/out"] == "materialized"
    assert warehouse.sql("select count(*) from dev_bi.out") == [(2,)]


def test_values_are_cast_to_an_existing_tables_types(project, warehouse):
    warehouse.sql("create table t (f float8, i int, n numeric(6,2), u uuid, d date, j json, own text default 'kept')")
    project.declare(WHOLE, to('write="append", table="public.t"'))
    uuid = "12345678-1234-5678-1234-567812345678"
    project.load([{"f": 1, "i": 2.0, "n": 0.25, "u": uuid, "d": "2026-01-02", "j": [1]}])
    found = warehouse.sql("select f, i, n, u::text, d, j, own from t")
    assert found == [(1.0, 2, Decimal("0.25"), uuid, dt.date(2026, 1, 2), [1], "kept")]


def test_a_value_that_a_target_would_change_fails_by_name(project, warehouse):
    cases = [
        ("int", 1.5),
        ("int", 2**40),
        ("int", "12"),
        ("text", 12),
        ("varchar(3)", "abcd"),
        ("float8", 2**53 + 1),
        ("real", 0.1),
        ("numeric(6,2)", Decimal("0.125")),
        ("date", dt.datetime(2026, 1, 1, 5)),
        ("date", "yesterday"),
        ("timestamptz", dt.datetime(2026, 1, 1)),
        ("timestamp(0)", dt.datetime(2026, 1, 1, microsecond=5)),
    ]
    warehouse.sql(";".join(f"create table t{n} (amount {kind})" for n, (kind, _) in enumerate(cases)))
    project.declare("""
        for n in range(len(fed())):
            source(f"s/a{n}", run=lambda ctx, n=n: [{"amount": fed()[n]}])
            destination(f"bi/t{n}", from_=f"s/a{n}", connection="out", write="replace", table=f"t{n}")
    """)
    project.feed([value for _, value in cases])
    attempts = project.attempts(code=1)
    for n, case in enumerate(cases):
        assert mentions(attempts[f"bi/t{n}"]["error"] or "", "Column 'amount'", "cannot hold"), case
    assert warehouse.sql(" union all ".join(f"select 1 from t{n}" for n in range(len(cases)))) == []


def test_a_targets_type_widens_or_fails_by_name(project, warehouse):
    project.declare(WHOLE, to('write="merge", primary_key="id"'))
    project.load(rows((1, 1, None)))
    project.load(rows((2, Decimal("1.25"), True)))
    assert warehouse.sql("select * from dev_bi.out order by 1") == [(1, 1, None), (2, Decimal("1.25"), True)]
    project.feed(rows((3, "text", True)))
    assert mentions(project.fails("run"), "Column 't' is stored as decimal", "change the column's type")
    warehouse.sql("alter table dev_bi.out alter t type text")
    project.run()
    assert warehouse.sql("select t from dev_bi.out order by id") == [("1.00",), ("1.25",), ("text",)]


def test_tables_of_others_are_refused(project, warehouse):
    warehouse.sql("create schema dev_bi; create table dev_bi.out (id bigint); insert into dev_bi.out values (7)")
    project.declare(WHOLE, to('write="replace"'))
    project.feed(rows((1,)))
    assert "did not create" in project.fails("run")
    project.edit('write="replace"', 'write="replace", table="shared"')
    project.run()
    assert "belongs to another environment" in project.fails("run", "--local", "--env", "prod")
    project.edit('"shared"', """'{environment}.x"; drop table shared; --'""")
    project.run("--local", "--env", "prod")
    found = warehouse.sql('select * from dev_bi.out, shared, prod."x""; drop table shared; --"')
    assert found == [(7, 1, 1)]


@pytest.mark.parametrize("kind", ["filesystem", "postgres"])
def test_read_only_refuses_writes(project, db, kind):
    binding = ({"root": "out"},) if kind == "filesystem" else (db.config, db.secrets)
    project.connect("out", kind, *binding, read_only=True)
    write = 'open("x", "w")' if kind == "filesystem" else 'execute("create table x ()")'
    others = f"""
        source("s/b", storage="out", run=lambda ctx: fed())
        source("s/c", run=lambda ctx: ctx.connection("out").{write})
    """
    project.declare(WHOLE, to('write="replace"'), others)
    project.feed(rows((1,)))
    errors = [attempt["error"] for key, attempt in project.attempts(code=1).items() if key != "s/a"]
    assert ["read_only" in error for error in errors] == [True] * 3
    assert not (project.root / "out").exists()
    assert db.sql("select 1 from pg_tables where schemaname !~ '^(pg_|information)'") == []


@pytest.mark.parametrize("kind", ["files", "moto"])
def test_text_formats(project, connect, kind):
    bucket = connect("out", kind)
    files = {"a.csv": "csv", "b.csv": "csv-verbatim", "c.jsonl": None}
    project.declare(
        DELTAS,
        *(
            f'destination("bi/{name[0]}", from_="s/a", connection="out", write="append", '
            f'path="x/{name}", format={form!r})'
            for name, form in files.items()
        ),
    )
    moment = dt.datetime(2026, 1, 1, tzinfo=dt.UTC)
    project.load([{"t": 1, "v": "=1+1", "at": moment, "j": {"a": 1}}])
    project.load([{"t": 2, "v": "007", "at": None, "j": None}, {"t": 3, "v": '-5 "x",\ny', "at": None, "j": None}])

    def text(name):
        if bucket:
            return (
                bucket[0].api.get_object(Bucket="lake", Key=f"{bucket[1]['prefix']}/x/{name}")["Body"].read().decode()
            )
        return (project.root / "out/x" / name).read_text()

    assert [row["v"] for row in csv.DictReader(io.StringIO(text("a.csv")))] == ["'=1+1", "007", '\'-5 "x",\ny']
    assert [row["v"] for row in csv.DictReader(io.StringIO(text("b.csv")))] == ["=1+1", "007", '-5 "x",\ny']
    assert json.loads(text("c.jsonl").splitlines()[0]) == {"t": 1, "v": "=1+1", "at": moment.isoformat(), "j": {"a": 1}}
