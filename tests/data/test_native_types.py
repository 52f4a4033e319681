"""Under `types="native"`, intervals, times, UUIDs, lists, structs and maps keep their types wherever they go."""

import datetime as dt
import json
import pickle
import runpy
import uuid
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from puppi import PuppiError, model, source
from puppi.testing import run_asset
from support.column_types import types_of, use_types
from support.projects import mentions

ID = uuid.UUID(int=10)
ROW = {
    "id": ID,
    "took": dt.timedelta(days=-2, microseconds=-5),
    "at": dt.time(1, 2, 3, 4),
    "tags": ['a,"b\\', "", "NULL", None],
    "days": [dt.date(2026, 1, 2)],
    "raw": [b"\0\xff"],
    "prices": [Decimal("1.50")],
    "flags": [True, False],
    "place": {"city": "Oslo", "walk": dt.timedelta(hours=1)},
    "counts": {1: 2.5},
    "grid": [[1], []],
}
OWN = {
    "id": "uuid",
    "took": "interval",
    "at": "time",
    "tags": "list<string>",
    "days": "list<date>",
    "raw": "list<binary>",
    "prices": "list<decimal(2)>",
    "flags": "list<boolean>",
    "place": 'struct<"city": string, "walk": interval>',
    "counts": "map<integer, float>",
    "grid": "list<list<integer>>",
}
NOT_IN_POSTGRES = {"place": {"city": "Oslo", "walk": "01:00:00"}, "counts": {"1": 2.5}, "grid": [[1], []]}
SAVE = """
    def save(name, rows):
        # pyarrow's MonthDayNano cannot be pickled.
        rows = [{k: tuple(v) if isinstance(v, tuple) else v for k, v in row.items()} for row in rows]
        Path("feeds", name).write_bytes(pickle.dumps(rows))
        return {"n": len(rows)}
"""


def saved(project, name):
    return pickle.loads((project.root / "feeds" / name).read_bytes())


def test_values_pass_through_both_storages_and_every_target(stored, connect, db):
    other = "postgres" if stored.kind == "files" else "files"
    connect("other", other)
    connect("db", "postgres")
    connect("out", "files")
    use_types(stored, "native")
    stored.declare(
        SAVE,
        """
        source("s/a", run=lambda ctx: fed())
        model("m/moved", storage="other", sql='select * from {{ input("s/a") }}')
        model("m/read", run=lambda ctx: save("read", ctx.query(f"select * from {ctx.input('s/a')}").rows))
        model("m/back", run=lambda ctx: save("back", ctx.query(f"select * from {ctx.input('m/moved')}").rows))
        model("m/portable", types="portable", sql='select id, tags, "at" from {{ input("s/a") }}')
        destination("d/table", from_="s/a", connection="db", write="merge", primary_key="id", table="delivered")
        destination("d/text", from_="s/a", connection="db", write="replace", table="texts", types="portable")
        for suffix in ("parquet", "jsonl", "csv"):
            destination(f"d/{suffix}", from_="s/a", connection="out", write="append", path=f"a.{suffix}")
        """,
    )
    empty = dict.fromkeys(ROW) | {"id": uuid.UUID(int=11)}
    stored.feed([ROW, empty])
    said = str(stored.puppi("run"))
    assert mentions(said, "'took' has intervals that Parquet cannot hold") and "failed" not in said, said
    degraded = ROW | NOT_IN_POSTGRES
    assert types_of(stored, "s/a") == OWN | dict.fromkeys(NOT_IN_POSTGRES if other == "files" else (), "json")
    assert saved(stored, "read") == [ROW if stored.kind == "files" else degraded, empty]
    assert saved(stored, "back") == [degraded, empty]
    assert types_of(stored, "m/portable") == {"id": "string", "tags": "json", "at": "string"}
    assert db.sql("select * from delivered order by id") == [tuple(degraded.values()), tuple(empty.values())]
    assert db.sql("select id, tags from texts where at is not null") == [(str(ID), ROW["tags"])]
    found = duckdb.sql(f"select id, \"at\", tags, raw, took from '{stored.root}/out/a.parquet'").fetchall()[0]
    assert found == (ID, ROW["at"], ROW["tags"], ROW["raw"], "-2 days -00:00:00.000005")
    line = json.loads((stored.root / "out/a.jsonl").read_text().splitlines()[0])
    assert (line["id"], line["days"], line["raw"], line["prices"]) == (str(ID), ["2026-01-02"], ["AP8="], ["1.50"])
    shown = next(row for row in stored.rows("s/a") if row["at"])
    assert (shown["id"], shown["took"], shown["tags"]) == (str(ID), "-2 days -00:00:00.000005", ROW["tags"])

    assert stored.run("s/a") == {"s/a": "unchanged"}
    stored.load([ROW | {"tags": []}, empty | {"tags": ["b"]}], "s/a", "d/table", "d/parquet")
    assert (stored.json("diff", "s/a")["added"], db.sql("select tags from delivered order by id")) == (
        2,
        [([],), (["b"],)],
    )
    assert duckdb.sql(f"select count(place) from '{stored.root}/out/a.parquet'").fetchall() == [(2,)]


def test_deltas_keep_and_widen_them(stored):
    use_types(stored, "native")
    stored.declare("""
        def pages(ctx):
            for row in fed():
                ctx.emit(row)
                ctx.checkpoint(None)
            if fed("stop"):
                raise PuppiError("stop")

        source("s/keyed", mode="append", cursor="n", primary_key="id", run=lambda ctx: fed(),
               checks=[check("unique", columns="took"), check("not_null", columns=["id", "sizes"])])
        source("s/all", mode="append", cursor="n", run=lambda ctx: pages(ctx) if not fed("skip") else None)
        model("m/inc", mode="incremental", cursor="s/keyed", primary_key="id",
              sql='select * from {{ delta("s/keyed") }}')
    """)

    def row(n, sizes, **more):
        return {"n": n, "id": uuid.UUID(int=n), "took": dt.timedelta(n), "sizes": sizes, "items": [], **more}

    first = row(1, [], extra={"a": 1})
    stored.feed([first], stop=True, skip=False)
    stored.run("s/all", code=1)
    stored.feed([first], stop=False, skip=True)
    stored.run()
    second = row(2, [1], extra={"b": 1}, items=[{"k": 1}])
    stored.feed([first, second], skip=False)
    stored.run()
    stored.load([second, row(3, [2.5])])
    for key in ("s/keyed", "s/all", "m/inc"):
        assert list(types_of(stored, key).values())[1:] == ["uuid", "interval", "list<float>", "json", "json"]
        found = sorted((r["n"], r["sizes"], r["items"]) for r in stored.rows(key))
        assert found == [(1, [], []), (2, [1], [{"k": 1}]), (3, [2.5], [])]
    stored.feed([row(4, [2**53 + 1])])
    assert mentions(stored.fails("run", "s/keyed"), "'sizes'", "cannot hold")


def test_a_copy_from_postgres_keeps_them(stored, connect, db):
    connect("app", "postgres")
    use_types(stored, "native")
    db.sql(f"""
        create type mood as enum ('sad'); create domain price as numeric(5, 2);
        create type part as (name text, cost price, took interval, sizes int[]);
        create table t as select '{ID}'::uuid as id, interval '-1 year 2 days 03:00:00.5' as took, time '01:02' as at,
            array[1.5, 2] as loose, array['sad'::mood] as moods, array[0.5::real] as reals,
            row('a', 1, '1 day', '{{1}}')::part as one, array[row('b', null, null, null)::part, null] as many;
        create table grid as select '{{{{1}},{{2}}}}'::int[] as cells
    """)
    stored.declare(
        SAVE,
        """
        import puppi_adapter_postgres as postgres
        postgres.table("s/t", "t", connection="app", cursor="id")
        postgres.table("s/grid", "grid", connection="app")
        model("m/read", run=lambda ctx: save("read", ctx.query(f"select * from {ctx.input('s/t')}").rows))
        """,
    )
    stored.feed([])
    errors = {key: attempt["error"] for key, attempt in stored.attempts(code=1).items()}
    assert mentions(errors.pop("s/grid"), "'cells'", "several dimensions") and not any(errors.values()), errors
    part = {"name": "a", "cost": Decimal("1.00"), "took": dt.timedelta(1), "sizes": [1]}
    assert saved(stored, "read") == [
        {
            "id": str(ID),
            "took": (-12, 2, 10_800_500_000_000),
            "at": dt.time(1, 2),
            "loose": [Decimal("1.5"), 2],
            "moods": ["sad"],
            "reals": [0.5],
            "one": part if stored.kind == "files" else part | {"took": "1 day"},
            "many": [dict.fromkeys(part) | {"name": "b"}, None],
        }
    ]
    assert stored.run("s/t") == {"s/t": "unchanged"}


def test_a_schema_declares_them(stored):
    use_types(stored, "native")
    stored.declare("""
        import dataclasses, uuid

        @dataclasses.dataclass
        class Place:
            city: str
            price: Decimal | None = None

        @dataclasses.dataclass
        class Visit:
            id: uuid.UUID
            took: dt.timedelta
            tags: list[float]
            place: Place
            counts: dict[str, int]

        rows = [Visit(uuid.UUID(int=1), dt.timedelta(1), [1], Place("a", Decimal("1.5")), {}),
                {"id": str(uuid.UUID(int=2)), "took": dt.timedelta(2), "tags": [], "place": {"city": "b"},
                 "counts": {"k": 1}}]
        source("s/class", schema=Visit, run=lambda ctx: rows)
        source("s/wrong", schema=cols(tags="list<integer>"), run=lambda ctx: [{"tags": ["a"]}])
        source("s/text", schema=cols(id="string", tags="json"), run=lambda ctx: [{"id": uuid.UUID(int=1), "tags": [1]}])
        for mode in ("table", "view"):
            model(f"m/{mode}", mode=mode, schema=cols(a="list<float>", b="json"),
                  sql="select array[1] as a, array[2] as b")
    """)
    attempts = stored.attempts(code=1)
    assert [key for key, attempt in attempts.items() if attempt["status"] != "materialized"] == ["s/wrong"], attempts
    assert mentions(attempts["s/wrong"]["error"], "expected list<integer>, observed list<string>")
    nested = ['struct<"city": string, "price": decimal(1)>', "map<string, integer>"]
    expected = ["uuid", "interval", "list<float>", *(nested if stored.kind == "files" else ["json"] * 2)]
    assert list(types_of(stored, "s/class").values()) == expected
    assert types_of(stored, "s/text") == {"id": "string", "tags": "json"}
    assert types_of(stored, "m/table") == types_of(stored, "m/view") == {"a": "list<float>", "b": "json"}


def test_an_existing_target_keeps_its_columns_when_the_setting_changes(project, connect, db):
    connect("db", "postgres")
    connect("out", "files")
    project.declare("""
        source("s/a", run=lambda ctx: fed())
        destination("d/table", from_="s/a", connection="db", write="merge", primary_key="id", table="t")
        destination("d/file", from_="s/a", connection="out", write="merge", primary_key="id", path="a.parquet")
    """)
    project.load([{"id": ID, "tags": [1]}])
    use_types(project, "native")
    project.load([{"id": ID, "tags": [2]}])
    assert db.sql("select id, tags, pg_typeof(tags)::text from t") == [(str(ID), [2], "jsonb")]
    assert duckdb.sql(f"from '{project.root}/out/a.parquet'").fetchall() == [(str(ID), "[2]")]


def test_the_default_warns_once_and_a_choice_does_not(stored):
    stored.declare("""
        SQL = "select interval '1 day' as took, array[1] as tags"
        model("m/unset", sql=SQL)
        model("m/view", sql=SQL, mode="view")
        model("m/chosen", sql=SQL, types="portable")
        model("m/native", sql=SQL, types="native")
        source("s/rows", run=lambda ctx: fed())
        source("s/declared", schema=cols(tags="json"), allow_extra=True, run=lambda ctx: [{"tags": [1]}])
    """)

    def warnings(*arguments):
        return sorted(line for line in str(stored.puppi("run", *arguments)).splitlines() if "It stores" in line)

    stored.feed([{"tags": [1]}])
    found = warnings()
    assert len(found) == 3, found
    for line, key in zip(found, ("m/unset", "m/view", "s/rows"), strict=True):
        assert mentions(line, key, "'tags'", "as JSON", 'types="native"')
    assert "'took' (interval) as text" in found[0]
    assert warnings("--force") == []
    stored.feed([{"tags": [1], "id": ID}])
    assert ["'id' (UUID) as text" in line for line in warnings()] == [True]


@pytest.mark.parametrize(
    ("values", "kept"),
    [
        ([{"a": 1}, {"b": 1}], True),
        ([{"a": 1, "A": 2}], True),
        ([{}], True),
        ([[1, "a"]], True),
        ([[2**53 + 1, 0.5]], True),
        ([[[]], None, [None]], True),
        ([{"a": None}, None], True),
        ([{ID: [dt.time(1)]}, None], True),
        ([pa.MonthDayNano((1, -1, 1000)), dt.timedelta(hours=-1)], True),
        ([{3, 1}], [[1, 3]]),
        ([ID, "text"], [str(ID), "text"]),
        ([dt.time(1, tzinfo=dt.UTC)], ["01:00:00+00:00"]),
    ],
)
def test_odd_values_come_back_equal(values, kept):
    for rows in (
        [{"v": value} for value in values],
        [part for value in values for part in ({"v": value}, pa.table({}))],
    ):
        found = run_asset(source("s/a", types="native", run=lambda ctx, rows=rows: rows)).rows
        assert [row["v"] for row in found] == (values if kept is True else kept)


def test_results_reach_frames_in_their_nearest_types():
    def forms(ctx):
        found = ctx.query(f"select to_days(1) as d, to_months(1) as m, uuid '{ID}' as id, [1] as l")
        assert found.arrow().schema.types == [pa.month_day_nano_interval()] * 2 + [pa.uuid(), pa.list_(pa.int64())]
        assert found.df().iloc[0].tolist() == [dt.timedelta(1), (1, 0, 0), ID, [1]]
        assert found.polars().row(0) == (dt.timedelta(1), "1 month", str(ID), [1])
        return found.df()

    rows = run_asset(model("m/a", types="native", run=forms)).rows
    assert rows == [{"d": dt.timedelta(1), "m": (1, 0, 0), "id": ID, "l": [1]}]


def test_a_native_type_in_a_schema_needs_the_setting():
    def declared(kind, **fields):
        schema = {"columns": [{"name": "v", "type": kind}]}
        return run_asset(source("s/a", schema=schema, run=lambda ctx: [{"v": None}], **fields))

    assert declared('struct<a: list<uuid>, "b|c": map<string, decimal>> | null', types="native").passed
    with pytest.raises(PuppiError, match='needs types="native"'):
        declared("uuid")
    for kind in ("list<", "list<a>", "map<string>", "struct<date>", "struct<a: date, A: date>", "list<date>>"):
        with pytest.raises(PuppiError, match="unknown type"):
            declared(kind, types="native")


def test_run_asset_follows_the_projects_types(tmp_path):
    (tmp_path / "puppi.config.py").write_text('from puppi import define_config\nconfig = define_config(types="native")')
    (tmp_path / "pipeline.py").write_text(
        """from puppi import model\nhead = model("m/a", sql='select l[1] as v from {{ input("s/a") }}')"""
    )
    head = runpy.run_path(str(tmp_path / "pipeline.py"))["head"]
    assert run_asset(head, {"s/a": [{"l": [10, 20]}]}).rows == [{"v": 10}]
