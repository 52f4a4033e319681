"""Each fast path gives what the plain one does."""

import datetime as dt
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from puppi import PuppiError, source
from puppi.testing import run_asset
from support.projects import mentions

PARIS = ZoneInfo("Europe/Paris")
ODD = [None, True, 1, 2**63, 0.5, "a", b"a", Decimal("1.5"), (1, 2), {"a": {3}}, np.int64(4), object()]
ODD += [dt.date(2026, 1, 2), dt.datetime(2026, 1, 2), dt.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=PARIS)]


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(st.dictionaries(st.sampled_from("ab"), st.sampled_from(ODD), min_size=1), min_size=1, max_size=3))
def test_a_page_converts_as_its_rows_do(rows):
    def outcome(form):
        try:
            return repr(run_asset(source("s/a", run=lambda ctx: ctx.emit(form(rows * 500)))).rows)
        except PuppiError as error:
            return str(error).splitlines()[0]

    assert outcome(list) == outcome(iter)


def test_instants_are_exact_in_any_zone_and_at_the_edges():
    def stored(*values):
        return [row["t"] for row in run_asset(source("s/a", run=lambda ctx: [{"t": t} for t in values])).rows]

    twice = [dt.datetime(2026, 10, 25, 2, 30, 0, 1, PARIS, fold=fold) for fold in (0, 1)]
    edges = [moment.replace(tzinfo=dt.UTC) for moment in (dt.datetime.min, dt.datetime.max)]
    assert stored(*twice, None, *edges) == [*(moment.astimezone(dt.UTC) for moment in twice), None, *edges]
    with pytest.raises(PuppiError, match="outside the years"):
        stored(dt.datetime.min.replace(tzinfo=PARIS))


def test_rows_written_early_are_all_there_whatever_comes_last(stored, request):
    stored.declare("""
        def ending(last):
            def run(ctx):
                for page in range(8):
                    ctx.emit([{"n": page * 1000 + n, "pad": "x" * 1000} for n in range(1000)])
                ctx.emit(last())
            return run

        source("s/same", run=ending(lambda: {"n": 8000}))
        source("s/wider", run=ending(lambda: {"n": 8000.0, "late": True}))
        source("s/slow", run=ending(lambda: time.sleep(3.5) or {"n": 8000}))
        source("s/broken", run=ending(lambda: 1 / 0))
    """)
    assert stored.run("--jobs", "4", code=1)["s/broken"] == "failed"
    for name in ("same", "wider", "slow"):
        (found,) = stored.json("query", f"select count(*) as n, sum(n) as total, count(pad) as pads from s.{name}")
        assert (found["n"], int(found["total"]), found["pads"]) == (8001, 8000 * 8001 // 2, 8000)
    assert stored.json("query", "select n from s.wider where late") == [{"n": 8000.0}]
    assert stored.json("gc", "--dry-run")["datasets"] == 0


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


def test_an_attempt_sees_no_trace_of_the_one_before(project):
    project.declare("""
        @source("s/a")
        def a(ctx):
            ctx.query("create table mine as select 1 as n; set global TimeZone = 'Asia/Tokyo'")
            return [{"n": 1}]

        TRACES = '''select (select count(*) from duckdb_tables()) as tables, current_setting('TimeZone') as zone,
                           (select count(*) from duckdb_views() where not internal) as views'''
        model("m/b", sql=TRACES + ' from {{ input("s/a") }}')
        model("m/c", sql=TRACES + ' from {{ input("m/b") }}')
    """)
    project.run("--jobs", "1")
    assert project.tuples("m/b") == project.tuples("m/c") == [(0, "UTC", 1)]


@pytest.mark.processes
def test_a_worker_that_started_early_has_what_the_config_sets(project):
    project.edit("config =", 'import os\nos.environ["LATE"] = "set"\nconfig =', "puppi.config.py")
    project.declare('source("s/a", run=lambda ctx: [{"late": os.environ.get("LATE")}])')
    project.run()
    assert project.tuples("s/a") == [("set",)]


def test_skipping_many_at_once_passes_over_none_that_has_work(project):
    project.declare('for n in range(40): model(f"m/n{n}", sql=f"select {n + (n == 7) * 100} as n")')
    project.run()
    project.edit("* 100", "* 200")
    (file,) = project.root.glob("warehouse/dev/m_n9_*/*.parquet")
    file.unlink()
    outcomes = project.run()
    assert (len(outcomes), {key for key in outcomes if outcomes[key] != "skipped"}) == (40, {"m/n7", "m/n9"})
