import contextlib
import random
import shutil

import attrs
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from puppi.data.columns import COMMIT, REPLACES, Column, arrow_schema
from puppi.data.tables import Dataset, Part, Table, add_commits
from puppi.discovery import Plugins
from puppi.engine.versions.replaced_rows import remove_replaced_rows
from puppi.spi.queries import all_rows
from puppi.spi.removals import may_have_lost_rows
from support.pipelines import appending, events


@pytest.fixture
def held(stored, request):
    """Lists the values of `v` in all that is stored for `s/e`."""

    def values():
        if stored.kind == "files":
            files = stored.root.glob("warehouse/dev/s_e_*/*.parquet")
            return sorted(value for file in files for value in pq.read_table(file)["v"].to_pylist())
        db = request.getfixturevalue("db")
        tables = db.sql("select tablename from pg_tables where schemaname = 'dev__puppi' and tablename ~ '^s_e_'")
        return sorted(value for (name,) in tables for (value,) in db.sql(f"select v from dev__puppi.{name}"))

    return values


def versions(project):
    return {found["id"]: project.tuples("s/e", "--at", found["id"]) for found in project.json("history", "s/e")}


def test_gc_removes_just_the_rows_that_no_kept_version_shows(stored, held):
    stored.declare(appending('primary_key="id", retention={"versions": 3}'))
    stored.load(events((1, 1, "a1"), (2, 1, "b1"), (3, 1, "c1")))
    stored.load(events((1, 2, "a2")))
    # A wider key starts another dataset.
    stored.load(events((1.0, 3, "a3"), (2.0, 3, "b3")))
    stored.load(events((2, 4, "b4")))
    stored.load(events((3, 5, "c5")))
    stored.json("rollback", "s/e")
    before = versions(stored)
    assert (stored.json("gc", "--dry-run")["replaced_rows"], len(held())) == (3, 8)
    assert [stored.json("gc")["replaced_rows"] for _ in range(2)] == [3, 0]
    assert (held(), versions(stored)) == (["a3", "b3", "b4", "c1", "c5"], before)

    stored.load(events((3, 6, "c6")))
    stored.edit('"versions": 3', '"versions": 1')
    stored.json("gc")
    assert held() == [row[2] for row in stored.tuples("s/e")] == ["a3", "b4", "c6"]
    assert stored.run() == {"s/e": "unchanged"}


def test_readers_lose_nothing_and_nothing_turns_stale(stored, held, connect):
    connect("out", "files")
    stored.declare(
        appending('primary_key="id", retention={"versions": 1}'),
        """
        model("m/view", mode="view", retention={"versions": 1}, sql='select * from {{ input("s/e") }}')
        model("m/i", mode="incremental", cursor="s/e", primary_key="id", sql='select * from {{ delta("s/e") }}')
        """,
    )
    stored.load(events((1, 1, "a1"), (2, 1, "b1")))
    for turn in (2, 3):
        stored.load(events((1, turn, f"a{turn}")), "s/e")
    stored.json("gc")
    assert (held(), stored.tuples("m/view")) == (["a1", "a3", "b1"], [(1, 1, "a1"), (2, 1, "b1")])
    assert stored.attempts()["m/i"]["rows_written"] == 1
    stored.json("gc")
    assert (held(), stored.stale(), stored.tuples("m/i")) == (["a3", "b1"], {}, [(1, 3, "a3"), (2, 1, "b1")])

    stored.edit(
        'model("m/i"', 'destination("d/a", from_="s/e", connection="out", write="append", path="a.csv")\nmodel("m/i"'
    )
    stored.load(events((1, 4, "a4")), "s/e")
    stored.load(events((1, 5, "a5")), "s/e")
    stored.json("gc")
    assert held() == ["a3", "a4", "a5", "b1"]


def test_rows_of_a_version_that_was_rolled_back_leave_a_merged_file(project):
    project.declare(appending('primary_key="id", retention={"versions": 2}'))
    project.load(events((1, 1, "good")))
    project.load(events((2, 2, "bad")))
    project.json("gc")
    project.json("rollback", "s/e")
    project.edit('"versions": 2', '"versions": 1')
    project.json("gc")
    assert [pq.read_table(file)["v"].to_pylist() for file in project.root.rglob("*.parquet")] == [["good"]]


def test_a_restored_state_does_not_read_a_version_whose_rows_have_gone(stored, tmp_path):
    stored.declare(appending('primary_key="id", retention={"versions": 1}'))
    stored.load(events((1, 1, "old"), (2, 1, "other")))
    shutil.copytree(stored.root / ".puppi", tmp_path / "backup")
    stored.load(events((1, 2, "new")))
    stored.json("gc")
    shutil.rmtree(stored.root / ".puppi")
    shutil.copytree(tmp_path / "backup", stored.root / ".puppi")
    assert "missing" in stored.fails("show", "s/e")
    assert "--full-refresh" in stored.fails("run")


@pytest.mark.parametrize("seed", range(3))
def test_any_history_keeps_just_the_rows_that_its_kept_versions_show(seed):
    chance, columns = random.Random(seed), (Column("id", "integer"), Column("v", "integer"))
    stored = (*columns, REPLACES, COMMIT)
    with contextlib.closing(Plugins().scratch_storage()) as storage:
        # Each version adds a delta to any earlier one, as rollbacks allow. With it are the rows that it shows.
        history = [(Table(columns, key=("id",)), {})]
        for commit in range(1, 16):
            table, shown = chance.choice(history[-3:])
            delta = {key: commit * 10 + key for key in chance.sample(range(6), 2)}
            rows = [(key, value, key in shown, commit) for key, value in delta.items()]
            batch = pa.table(list(zip(*rows, strict=True)), schema=arrow_schema(stored))
            storage.write(Dataset("d", (commit, commit)), batch.to_reader())
            commits = add_commits(table.parts[0].commits if table.parts else (), ((commit, commit),))
            history.append((attrs.evolve(table, parts=(Part("d", stored, commits),)), shown | delta))
        kept = history[1:]
        for size in (8, 4, 1):
            kept = chance.sample(kept, size)
            keep = add_commits((), tuple(span for table, _ in kept for span in table.parts[0].commits))
            storage.compact("d", keep)
            remove_replaced_rows(storage, "d", keep, [table for table, _ in kept], dry_run=False)
            # Before the old files go, as after a crash, and then without them.
            for _ in range(2):
                for table, shown in kept:
                    assert {row["id"]: row["v"] for row in all_rows(storage, storage.select(table))} == shown
                    assert not may_have_lost_rows(storage, table)
                storage.prune("d", keep)
            left = all_rows(storage, f"select v from {storage.scan(Part('d', stored, keep))}")
            assert {row["v"] for row in left} == {value for _, shown in kept for value in shown.values()}
            for table, shown in history[1:]:
                if storage.exists(table.parts) and not may_have_lost_rows(storage, table):
                    assert {row["id"]: row["v"] for row in all_rows(storage, storage.select(table))} == shown


def test_replaced_rows_leave_a_bucket(project, connect):
    connect("warehouse", "moto")
    project.declare(appending('primary_key="id", retention={"versions": 1}'))
    project.load(events((1, 1, "old"), (2, 1, "other")))
    project.load(events((1, 2, "new")))
    assert [project.json("gc")["replaced_rows"] for _ in range(2)] == [1, 0]
    assert project.tuples("s/e") == [(1, 2, "new"), (2, 1, "other")]
