"""Columns that were stored as integers, decimals or JSON go on as `numeric`, and wide tables meet Postgres's limit."""

import contextlib
from decimal import Decimal

import pytest

from puppi import PuppiError
from puppi.plugin import Connection, Environment
from puppi_adapter_postgres.storage import PostgresStorage
from support.column_types import types_of
from support.projects import mentions

COPIES = """
    import puppi_adapter_postgres as postgres
    postgres.table("s/whole", "pay", connection="app")
    postgres.table("s/added", "pay", connection="app", cursor="id")
"""


def column_type(db, table, column="amount"):
    sql = f"select format_type(atttypid, atttypmod) from pg_attribute where attrelid = '{table}'::regclass"
    return db.sql(f"{sql} and attname = '{column}'")[0][0]


def test_a_name_under_a_users_view_keeps_its_type_while_the_values_fit(project, connect, db):
    connect("warehouse", "postgres")
    connect("app", "postgres")
    db.sql("create table pay (id int, amount bigint); insert into pay values (1, 199)")
    project.declare(COPIES, """model("m/share", sql='select amount / 100 as d from {{ input("s/whole") }}')""")
    project.run()
    db.sql("create view bi as select * from dev_s.whole; alter table pay alter amount type numeric")
    assert mentions(str(project.puppi("run")), "'amount' is numeric", "showing it as integer", "view bi")
    assert (column_type(db, "dev_s.whole"), db.sql("select amount from bi")) == ("bigint", [(199,)])
    assert db.sql("select d from dev_m.share") == [(Decimal("1.99"),)]
    assert float(project.json("query", "select whole.amount / 100 as d from s.whole")[0]["d"]) == 1.99

    db.sql("insert into pay values (2, 0.5)")
    assert mentions(project.fails("run", "s/whole"), "view bi", "latest has not moved")
    db.sql("drop view bi")
    project.run("s/whole")
    db.sql("create view bi as select * from dev_s.whole")
    first = project.json("history", "s/whole")[-1]["id"]
    project.json("rollback", "s/whole", "--to", first)
    assert (column_type(db, "dev_s.whole"), db.sql("select amount from bi")) == ("numeric", [(199,)])


def test_deltas_and_targets_go_on_when_their_columns_become_numeric(stored, connect, db):
    connect("app", "postgres")
    db.sql("create table pay (id int, amount bigint, rate numeric(5, 2), ratio jsonb)")
    third = "0." + "3" * 45
    db.sql(f"insert into pay values (1, 199, 1.5, '\"{third}\"')")
    stored.declare(
        COPIES,
        """
        model("m/inc", mode="incremental", cursor="s/added", sql='select * from {{ delta("s/added") }}')
        destination("d/merged", from_="s/whole", connection="app", write="merge", primary_key="id", table="merged")
        destination("d/log", from_="s/whole", connection="app", write="append", table="log")
        """,
    )
    stored.run()
    db.sql("""
        alter table pay alter amount type numeric, alter rate type numeric using trim_scale(rate),
            alter ratio type numeric using (ratio #>> '{}')::numeric
    """)
    if stored.kind == "postgres":
        # The same values, in the types that 0.1.0 chose for them.
        db.sql("update pay set rate = 1.50")
        assert stored.run("s/whole", "d/log")["s/whole"] == "materialized"
        assert db.sql("select count(*) from log") == [(1,)]
    db.sql(f"update pay set rate = 1.5; insert into pay values (2, 1, 2, {third})")
    stored.run()
    for key in ("s/added", "m/inc"):
        found = sorted((row["id"], row["amount"], row["ratio"]) for row in stored.rows(key))
        assert found == [(1, 199, third), (2, 1, third)]
        assert (types_of(stored, key)["amount"], types_of(stored, key)["ratio"]) == ("numeric", "json")
    assert [column_type(db, "merged", name) for name in ("amount", "rate", "ratio")] == [
        "bigint",
        "numeric(38,2)",
        "jsonb",
    ]
    db.sql(f"insert into pay values (3, 0.125, 0.125, {third})")
    stored.run()
    assert db.sql("select sum(amount), sum(rate) from merged") == [(Decimal("200.125"), Decimal("3.625"))]


@pytest.mark.long
def test_a_wide_table_is_stored_or_refused_by_its_row_size(project, connect):
    connect("warehouse", "postgres")
    project.declare("""
        def wide(name, count, value, **fields):
            source(f"s/{name}", run=lambda ctx: {"at": 1} | {f"c{n}": value(n) for n in range(count)}, **fields)

        wide("numbers", 1000, lambda n: n)
        wide("words", 1499, lambda n: "abc")
        wide("sparse", 1499, lambda n: n if n % 2 else None, mode="append", cursor="at", primary_key="at")
        wide("too_many", 1100, lambda n: n)
        model("m/words", sql='select * from {{ input("s/words") }}', partitioning={"by": "key", "column": "at"})
        model("m/view", mode="view", sql='select * from {{ input("s/sparse") }}')
        model("m/too_many", sql="select " + ", ".join(f"{n} as c{n}" for n in range(1100)))
        destination("d/words", from_="s/words", connection="warehouse", write="merge", primary_key="at")
    """)
    for _ in range(2):
        errors = {key: found["error"] for key, found in project.attempts("--force", code=1).items() if found["error"]}
        assert errors.keys() == {"s/too_many", "m/too_many"}, errors
        assert all(mentions(error, "too many columns", "8160", "about 1,000 numbers") for error in errors.values())


def test_a_large_result_that_is_left_unread_does_not_hold_the_storage(db, tmp_path):
    connection = Connection("db", "postgres", db.config, db.secrets)
    with contextlib.closing(PostgresStorage(connection, Environment("e", "e", str(tmp_path)))) as storage:
        large = "select n, repeat('x', 100) as pad from generate_series(1, 200000) n"
        assert 0 < storage.query(large).read_next_batch().num_rows < 200_000
        with pytest.raises(PuppiError, match="division by zero"):
            storage.query(f"select 1 / (n - 190000) as q, pad from ({large}) t").read_all()
        assert storage.query(large).read_all().num_rows == 200_000
        left = storage.query(large)
        assert storage.query("select 1 as n").read_all().to_pylist() == [{"n": 1}]
        with pytest.raises(PuppiError, match="the rest are gone"):
            left.read_all()
