"""`append` never doubles, a merge can be delivered again, and a target that was changed from outside is noticed."""

import contextlib
import json
import sqlite3
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.projects import in_order, mentions

WHOLE = 'source("s/a", run=lambda ctx: fed())'
DELTAS = 'source("s/a", mode="append", cursor="t", run=lambda ctx: fed())'
SPLIT = 'source("s/a", partitioning={"by": "key", "column": "k"}, run=lambda ctx: fed())'


def to(name, upstream="s/a", write="append", more=""):
    return (
        f'destination("d/{name}", from_="{upstream}", connection="out", write="{write}", path="{name}.jsonl", {more})'
    )


def held(project, name):
    lines = (project.root / "out" / f"{name}.jsonl").read_text().splitlines()
    return in_order(tuple(json.loads(line).values()) for line in lines)


def numbers(*values):
    return [{"t": value} for value in values]


def warnings(project):
    return "\n".join(line["message"] for line in project.json("logs") if line["level"] == "warn")


@pytest.fixture
def files(project, connect):
    connect("out", "files")
    return project


@pytest.fixture
def tables(project, connect, db):
    """The connections `out` and `twin` lead to one Postgres database, and `lite` to a SQLite file."""
    connect("out", "postgres")
    connect("twin", "postgres")
    project.connect("lite", "sql", {}, {"url": f"sqlite:///{project.root}/lite.db"})

    def lite(sql):
        with contextlib.closing(sqlite3.connect(project.root / "lite.db", isolation_level=None)) as found:
            return found.execute(sql).fetchall()

    return db.sql, lite


def test_two_destinations_never_share_a_receipt(project, connect, tables):
    pg, lite = tables
    connect("files", "files")
    pairs = {
        "schema": ('connection="out", table="public.t"', 'connection="out", table="t"'),
        "quotes": ('connection="out", table="q"', """connection="twin", table='"q"'"""),
        "lite": ('connection="lite", table="t"', 'connection="lite", table="main.t"'),
        "file": ('connection="files", path="x/a.jsonl"', 'connection="files", path="./x//a.jsonl"'),
    }
    project.declare(
        *(f'source("s/{n}", run=lambda ctx: [{{"v": {n}}}])' for n in (0, 1)),
        *(
            f'destination("d/{name}{n}", from_="s/{n}", write="{write}", {pair[n]})'
            for name, pair in pairs.items()
            for n, write in enumerate(["append", "replace" if name == "quotes" else "append"])
        ),
    )
    project.run("s/*", "d/*0")
    for arguments in ([], ["d/*1", "--full-refresh"]):
        attempts = project.attempts(*arguments, code=1)
        assert all(f"d/{name}0 delivers to" in attempts[f"d/{name}1"]["error"] for name in pairs)
    assert pg("select * from t, q") == [(0, 0)] and lite("select * from t") == [(0,)]
    assert (project.root / "files/x/a.jsonl").read_text() == '{"v":0}\n'


def test_a_target_goes_on_under_a_new_key_or_spelling_but_not_without_its_receipt(project, tables):
    pg, _ = tables
    project.declare(DELTAS, 'destination("d/a", from_="s/a", connection="out", write="append", table="t")')
    project.load(numbers(1))
    project.edit('"d/a"', '"d/b"')
    project.load(numbers(2))
    project.edit('connection="out", write="append", table="t"', 'connection="twin", write="append", table="public.t"')
    project.load(numbers(3))
    pg("drop table _puppi_deliveries")
    assert "has rows and no receipt" in project.fails("run")
    assert pg("select t from t order by 1") == [(1,), (2,), (3,)]


def test_a_rollback_brings_no_copy_again(files):
    files.declare(WHOLE, to("a"))
    for value in (1, 2, 3):
        files.load(numbers(value))
    files.json("rollback", "s/a", "--to", files.json("history", "s/a")[-1]["id"])
    files.run("d/a")
    assert (held(files, "a"), files.stale()) == ([(1,), (2,), (3,)], {})
    for value in (3, 2, 4):
        files.load(numbers(value))
    assert held(files, "a") == [(1,), (2,), (3,), (4,)]
    # With no rollback, a source that reads an earlier state again has news.
    files.load(numbers(1))
    assert held(files, "a") == [(1,), (1,), (2,), (3,), (4,)] and "earlier version again" in warnings(files)


def test_rows_that_only_changed_their_storage_or_types_are_not_appended_again(files, connect):
    connect("pg", "postgres")
    keyed = SPLIT.replace("s/a", "s/p")
    files.declare(WHOLE, keyed, to("a"), to("p", "s/p"))

    def rows(*values):
        return [{"k": k, "n": n, "j": {"long": 1, "a": [2]}} for k, n in zip("xy", values, strict=True)]

    files.load(rows(1, 2))
    files.load(rows(Decimal("1.0"), Decimal("2.0")))
    for old, new in (("run=", 'storage="pg", run='), ('storage="pg", ', "")):
        files.edit(old, new)
        files.run()
        assert len(held(files, "a")) == len(held(files, "p")) == 2
    files.edit("run=", 'storage="pg", run=')
    assert files.load(rows(1, 3), code=1)["d/p"] == "failed"
    assert (len(held(files, "a")), len(held(files, "p"))) == (4, 2)


def test_a_copy_that_may_be_the_same_in_another_type_is_refused(files):
    files.declare(WHOLE, to("a"))
    files.load([{"id": 1, "v": "yes"}])
    files.feed([{"id": 1, "v": True}])
    assert mentions(files.fails("run"), "cannot tell which rows are new", "puppi run d/a --full-refresh")


def test_views_over_deltas_append_what_is_new(stored, connect):
    connect("out", "files")
    stored.declare(
        DELTAS,
        """
        model("m/v", mode="view", sql='select t % 2 as odd, j from {{ input("s/a") }} where t < 9')
        model("m/w", mode="view", sql='select odd * 10 as n from {{ input("m/v") }}')
        """,
        to("v", "m/v"),
        to("w", "m/w"),
    )
    for values in ([1], [2, 3]):
        stored.load([{"t": t, "j": [1]} for t in values])
    stored.run("--force")
    assert (held(stored, "v"), held(stored, "w")) == ([(0, [1]), (1, [1]), (1, [1])], [(0,), (10,), (10,)])
    stored.edit("odd * 10", "odd * 20")
    assert "no longer extends" in stored.attempts(code=1)["d/w"]["error"]
    stored.json("rollback", "s/a", "--to", stored.json("history", "s/a")[-1]["id"])
    assert "no longer extends" in stored.fails("run", "d/v")
    # Once the rows are back, it goes on.
    stored.load([{"t": t, "j": [1]} for t in (2, 3, 4)], "+d/v")
    assert [row[0] for row in held(stored, "v")] == [0, 0, 1, 1]


def test_a_view_that_never_gives_the_same_rows_twice_is_refused(files):
    view = """model("m/v", mode="view", sql='select t, random() as r from {{ input("s/a") }}')"""
    files.declare(DELTAS, view, to("v", "m/v"))
    files.load(numbers(1))
    files.feed(numbers(2))
    assert "cannot tell which rows are new" in files.fails("run") and len(held(files, "v")) == 1


def test_a_table_over_deltas_warns(files):
    files.declare(
        DELTAS,
        """
        model("m/t", sql='select * from {{ input("s/a") }}')
        model("m/v", mode="view", sql='select * from {{ input("m/t") }}')
        model("m/fine", mode="view", sql='select * from {{ input("s/a") }}')
        """,
        to("v", "m/v"),
        to("fine", "m/fine"),
    )
    said = str(files.puppi("build"))
    assert "'m/t' is a whole copy that reads the deltas of 's/a'" in said and "d/fine" not in said


def test_partitions_append_only_the_rows_that_they_gain(stored, connect):
    connect("out", "files")
    stored.declare(SPLIT, to("a"))
    rows = [{"k": k, "n": n} for k, n in [("x", 1), ("y", 1), ("y", 1), ("y", 2)]]
    for count in (1, 2):
        stored.load(rows[:count])
    stored.run("--force")
    stored.load(rows)
    assert held(stored, "a") == [("x", 1), ("y", 1), ("y", 1), ("y", 2)]
    stored.json("rollback", "s/a")
    assert "no longer extends" in stored.fails("run", "d/a")
    stored.run()
    stored.load([*rows[1:], {"k": "x", "n": 5}])
    assert held(stored, "a") == [("x", 1), ("x", 5), ("y", 1), ("y", 1), ("y", 2)]
    assert "1 of the rows" in warnings(stored)


def test_the_receipt_alone_says_which_partitions_were_delivered(files):
    files.declare(SPLIT, to("a"))
    files.load([{"k": "x"}])
    files.edit('"d/a"', '"d/renamed"')
    files.load([{"k": "x"}, {"k": "y"}])
    assert held(files, "a") == [("x",), ("y",)]


def test_another_write_mode_does_not_destroy_appended_rows(files):
    log = DELTAS.replace("s/a", "s/log")
    files.declare(WHOLE, log, to("a"), to("m", more='primary_key="t"'), to("log", "s/log"), to("r", write="replace"))
    for value in (1, 2):
        files.load(numbers(value))
    files.edit('write="append", path="m', 'write="merge", path="m')
    files.edit('write="replace"', "write='append'")
    files.edit('write="append"', 'write="replace"')
    attempts = files.attempts(code=1)
    assert all(f"puppi run d/{name} --full-refresh" in attempts[f"d/{name}"]["error"] for name in "am")
    assert [held(files, name) for name in ("a", "m", "log", "r")] == [[(1,), (2,)]] * 3 + [[(2,)]]
    assert attempts["d/log"]["status"] == "materialized"
    files.run("d/a", "--full-refresh")
    assert held(files, "a") == [(2,)]


def test_a_merge_from_unkeyed_deltas_takes_the_last_row_of_each_key(stored, connect):
    connect("out", "files")
    stored.declare(DELTAS, to("m", write="merge", more='primary_key="id"'))
    stored.load([{"id": 1, "t": 1}, {"id": 2, "t": 1}])
    stored.load([{"id": 1, "t": 2}], "s/a")
    stored.load([{"id": 1, "t": 3}])
    (stored.root / "out/m.jsonl").unlink()
    for flags in ([], ["--force"], ["--full-refresh"]):
        assert stored.run("d/m", *flags) == {"d/m": "materialized"}
        assert held(stored, "m") == [(1, 3), (2, 1)]
    stored.json("rollback", "s/a")
    assert held(stored, "m") == [(1, 2), (2, 1)]
    stored.feed([{"id": 1, "t": 4}, {"id": 1, "t": 5}])
    assert "The merge key (id) is repeated" in stored.fails("run")


def test_a_table_whose_columns_were_changed_from_outside(project, tables):
    changes = {
        "replace_drop": "drop column n",
        "replace_add": "add column own text",
        "merge_rename": "rename column n to m",
        "merge_key": "rename column id to m",
        "append_drop": "drop column n",
    }
    project.declare(
        'source("s/a", primary_key="id", run=lambda ctx: [{"id": 1, "n": 5}])',
        *(
            f'destination("{to}/{name}", from_="s/a", connection="{to}", write="{name.split("_")[0]}", table="{name}")'
            for to in ("out", "lite")
            for name in [*changes, "append_retype"]
        ),
    )
    project.run()
    for sql in tables:
        for name, change in changes.items():
            sql(f"alter table {name} {change}")
        sql("alter table append_retype drop column n")
        sql("alter table append_retype add column n numeric")
    attempts = project.attempts(code=1)
    assert warnings(project).count("'n' was given another type") == 2
    for to, sql in zip(("out", "lite"), tables, strict=True):
        assert sql("select a.n, b.n from replace_drop a, merge_rename b") == [(5, 5)]
        assert attempts[f"{to}/replace_add"]["status"] == "skipped"
        assert mentions(attempts[f"{to}/merge_key"]["error"], "'id' was dropped or renamed", "--full-refresh")
        assert mentions(attempts[f"{to}/append_drop"]["error"], "'n' was dropped or renamed", "--full-refresh")
        sql("alter table merge_key rename column m to id")
    project.run("*/append_drop", "--full-refresh")
    assert set(project.run("out/*", "lite/*").values()) == {"skipped"}
    assert [sql("select a.n, b.id from append_drop a, append_retype b") for sql in tables] == [[(5, 1)]] * 2


def test_a_file_whose_columns_were_changed_from_outside_is_written_again(files):
    names = ["a.csv", "b.jsonl", "c.parquet", "d.parquet", "own.csv", "own.parquet"]
    files.declare(
        WHOLE,
        *(
            f'destination("d/{name.replace(".", "_")}", from_="s/a", connection="out", write="append", path="{name}")'
            for name in names
        ),
    )
    for value in (1, 2):
        files.load([{"id": value, '=a,"b"\n': "x"}])
    out = files.root / "out"
    before, table = {name: (out / name).read_bytes() for name in names}, pq.read_table(out / "c.parquet")
    (out / "a.csv").write_text("id\n1\n2\n")
    (out / "b.jsonl").write_text('{"id": 1, "renamed": "x"}\n')
    (out / "own.csv").write_bytes(b"own," + before["own.csv"])
    pq.write_table(table.select(["id"]), out / "c.parquet")
    pq.write_table(table.set_column(0, "id", pa.array(["1", "2"])), out / "d.parquet")
    pq.write_table(table.append_column("own", pa.array([0, 0])), out / "own.parquet")
    assert list(files.run("d/*").values()).count("skipped") == 2
    assert [(out / name).read_bytes() == before[name] for name in names] == [True] * 4 + [False] * 2
    assert set(files.run("d/*").values()) == {"skipped"}


def test_a_destination_of_deltas_is_not_taken_for_a_storage_that_moved_on(files):
    files.declare(DELTAS, to("a"))
    for value in (1, 2):
        files.feed(numbers(value))
        assert "this state does not know" not in str(files.puppi("run"))
