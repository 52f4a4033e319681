"""Large results go from Postgres to Postgres as binary COPY, and land as they would by way of text."""

import pytest

from support.column_types import use_types
from support.projects import mentions

ROWS = 50_000
VALUES = {
    "small": "(n % 9)::smallint",
    "real": "0.1::real",
    "zero": "'-0'::float8",
    "nan": "'NaN'::float8",
    "price": "1.5::numeric(10, 2)",
    "long": "10::numeric ^ 50 + 0.5",
    "fixed": "'a'::char(3)",
    "short": "e'é\\n\"\\\\.'::varchar(9)",
    "address": "'10.0.0.1'::inet",
    "cash": "1.5::money",
    "mood": "'sad'::mood",
    "plain": """'{"b": 1,  "a": [1.10]}'::json""",
    "id2": "md5('a')::uuid",
    "raw": "'\\x00ff'::bytea",
    "day": "date '0001-01-01'",
    "at": "timestamp '2026-03-08 02:30:00.000001'",
    "zoned": "timestamptz '2026-01-01 00:00+05:45'",
    "flag": "true",
    "none": "null::integer",
}
PORTABLE = {
    "span": "interval '1 mon -2 days'",
    "clock": "time '01:02'",
    "list": "array[1, null]",
    "pair": "row(1, 'a')::pair",
}


@pytest.fixture
def source(project, connect, db):
    connect("warehouse", "postgres")
    other = db.sibling()
    project.connect("db", "postgres", other.config, other.secrets)
    return other


def fill(source, values=None, rows=ROWS):
    listed = "".join(f", {value} as {name}" for name, value in (values or {}).items())
    source.sql(f"create table t as select n as id, n / 2 as t{listed} from generate_series(1, {rows}) n; analyze t")


def declare(project, *tables):
    lines = (f'postgres.table("s/{key}", "t", connection="db", {fields})' for key, fields in tables)
    project.declare("import puppi_adapter_postgres as postgres", *lines)


def watch_copies(db):
    """Gives a function that counts the tables which were filled by binary COPY."""
    db.sql("""
        create table seen (query text);
        create function note() returns trigger language plpgsql as
            'begin insert into public.seen values (current_query()); return null; end';
        create function watch() returns event_trigger language plpgsql as $$ declare made record; begin
            for made in select * from pg_event_trigger_ddl_commands() where command_tag = 'CREATE TABLE' loop
                if made.object_type = 'table' then execute format(
                    'create trigger note after insert on %s execute function public.note()', made.objid::regclass);
                end if;
            end loop; end $$;
        create event trigger watch on ddl_command_end execute function watch()
    """)
    return lambda: db.sql("select count(*) from seen where query like 'copy %format binary%'")[0][0]


def layout(db, name):
    columns = (
        f"select attname, format_type(atttypid, atttypmod) from pg_attribute where attrelid = 'dev_s.{name}'::regclass"
    )
    return db.sql(f"{columns} and attnum > 0 order by attnum"), db.sql(
        f"select r::text from dev_s.{name} r where id = 1"
    )


@pytest.mark.parametrize("types", ["portable", "native"])
def test_every_type_lands_as_it_does_in_a_small_result(project, db, source, types):
    source.sql("create type mood as enum ('sad'); create type pair as (n integer, t text)")
    fill(source, VALUES | (PORTABLE if types == "portable" else {}))
    copies = watch_copies(db)
    declare(project, ("large", ""), ("small", 'where="id = 1"'))
    use_types(project, types)
    project.run()
    assert copies() == 1
    assert layout(db, "large") == layout(db, "small")
    assert db.sql("select count(*) from dev_s.large") == [(ROWS,)]


def test_it_is_unchanged_in_any_order(project, source):
    fill(source)
    declare(project, ("a", ""))
    found = []
    for change in ("select", "select", "update t set t = t where id < 9", "update t set t = 1 - t where id in (1, 2)"):
        source.sql(change)
        found.append(project.run()["s/a"])
    assert found == ["materialized", "unchanged", "unchanged", "materialized"]


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("timestamp 'infinity'", "'bad' holds infinity"),
        ("'NaN'::numeric(5, 2)", "'bad' holds NaN"),
        (r"""'"\u0000"'::json""", "'bad' holds a NUL character in row 1"),
    ],
)
def test_a_value_that_cannot_be_stored_is_refused_by_name(project, db, source, value, said):
    fill(source, {"bad": value})
    declare(project, ("a", ""))
    assert said in project.fails("run")
    assert db.sql("select 1 from pg_tables where tablename like 's\\_a\\_%'") == []


def test_a_fault_late_in_the_source_stores_nothing(project, source):
    fill(source)
    project.declare(f"""
        source("s/a", run=lambda ctx: ctx.connection("db").query("select 1 / ({ROWS} - id) as n from t"))
    """)
    assert "division by zero" in project.fails("run")
    assert project.json("history", "s/a") == []


def test_a_producer_that_goes_on_after_such_a_fault_is_warned(project, source):
    fill(source, {"pad": "repeat('x', 99)"})
    project.declare(f"""
        @source("s/a")
        def rows(ctx):
            try:
                ctx.emit(ctx.connection("db").query("select pad, 1 / ({ROWS} - id) as n from t"))
            except PuppiError:
                pass
    """)
    result = project.puppi("run")
    assert result.code == 0
    assert "A ctx.emit failed part of the way" in result.err


def test_rows_keeps_a_result(project, source):
    fill(source)
    project.declare("""
        @source("s/a")
        def rows(ctx):
            found = ctx.connection("db").query("select * from t")
            ctx.emit(found.rows[:1])
            ctx.emit(found)
            ctx.emit(found.rows[:1])
    """)
    assert project.attempts()["s/a"]["row_count"] == ROWS + 2


def test_a_schema_orders_the_columns_and_converts_them(project, db, source):
    fill(source)
    copies = watch_copies(db)
    declare(
        project,
        ("turned", 'schema=cols(t="integer", id="integer")'),
        ("floats", 'schema=cols(t="float", id="integer")'),
    )
    project.run()
    assert copies() == 1
    assert layout(db, "turned") == ([("t", "bigint"), ("id", "bigint")], [("(0,1)",)])
    assert layout(db, "floats")[0] == [("t", "double precision"), ("id", "bigint")]


@pytest.mark.parametrize("fields", ["", 'mode="append", cursor="t", primary_key="id"'])
def test_a_producer_goes_on_after_it(project, source, fields):
    fill(source)
    project.declare(f"""
        def rows(ctx):
            db = ctx.connection("db")
            ctx.emit(kept := db.query("select * from t"))
            db.execute("insert into t values (0, 0)")
            ctx.emit(db.query("select *, 'x' as more from t where id = 0"))

        source("s/a", run=rows, connections=["db"], {fields})
    """)
    project.run()
    assert project.json("query", "select count(*) as n, max(more) as m from s.a") == [{"n": ROWS + 1, "m": "x"}]


@pytest.mark.parametrize("fields", ['cursor="t", primary_key="id"', 'cursor="t"', 'primary_key="id"'])
def test_a_first_load_of_deltas(project, db, source, fields):
    fill(source)
    copies = watch_copies(db)
    declare(project, ("a", f'mode="append", {fields}'))
    assert (project.attempts()["s/a"]["rows_written"], copies()) == (ROWS, 1)
    assert project.run() == {"s/a": "unchanged"}
    source.sql(f"insert into t values (0, {ROWS // 2}), (-1, 0)")
    # The second is before the watermark.
    assert project.attempts()["s/a"]["rows_written"] == 1 + ("cursor" not in fields)
    project.json("rollback", "s/a")
    assert db.sql("select count(*) from dev_s.a") == [(ROWS,)]


def test_a_first_load_picks_among_repeated_keys(project, db, source):
    fill(source)
    source.sql("insert into t values (7, 1), (8, 99)")
    declare(project, ("a", 'mode="append", cursor="t", primary_key="id"'))
    assert project.attempts()["s/a"]["rows_written"] == ROWS
    assert db.sql("select t from dev_s.a where id in (7, 8) order by id") == [(3,), (99,)]
    assert len(db.sql("select 1 from pg_tables where tablename like 's\\_a\\_%'")) == 1


def test_a_first_load_refuses_a_null_cursor(project, source):
    fill(source)
    source.sql("insert into t values (0, null)")
    declare(project, ("a", 'mode="append", cursor="t"'))
    assert mentions(project.fails("run"), f"'t' is null in row {ROWS + 1}")


def test_a_model_and_a_destination_on_another_server(project, db, source):
    copies = watch_copies(source)
    project.declare(f"""
        model("s/a", types="native", sql='''
            select n as id, array[n, null] as list, interval '1 mon' as span, 1.50 as price, '{{"a": 1}}'::jsonb as j
            from generate_series(1, {ROWS}) n''')
        model("s/b", storage="db", types="native", sql='select * from {{{{ input("s/a") }}}}')
        destination("s/c", from_="s/a", connection="db", write="replace", types="native")
    """)
    project.run()
    assert copies() == 2
    assert layout(db, "a") == layout(source, "b") == layout(source, "c")
    assert source.sql("select count(*) from dev_s.b union all select count(*) from dev_s.c") == [(ROWS,)] * 2
