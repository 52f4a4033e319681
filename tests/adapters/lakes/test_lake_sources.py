"""A Delta or an Iceberg table as a source."""

import datetime as dt
from pathlib import Path
from urllib.parse import unquote

import pytest

from support.projects import mentions


def declare(project, lake, **sources):
    project.declare(
        f"from puppi_adapter_{lake.type} import table\n",
        *(f'table("s/{key}", "{lake.place("t")}", connection="lake", {how})\n' for key, how in sources.items()),
    )


def hide(files):
    """Move data files away, so that a scan would fail. Return what puts them back."""
    paths = [Path(unquote(file.removeprefix("file://"))) for file in files]
    moved = [path.rename(path.with_suffix(".hidden")) for path in paths]
    return lambda: [each.rename(path) for each, path in zip(moved, paths, strict=True)]


def test_it_is_unchanged_without_a_scan_until_the_snapshot_moves(stored, lake):
    lake.write("t", {"id": [1, 2], "kind": ["a", "b"]})
    by_key = 'partitioning={"by": "key", "column": "kind"}'
    declare(stored, lake, whole="", some='columns=["id"], where="kind = \'b\'"', split=by_key, new='cursor="id"')
    assert set(stored.run().values()) == {"materialized"}
    assert (stored.tuples("s/whole"), stored.tuples("s/some")) == ([(1, "a"), (2, "b")], [(2,)])
    put_back = hide(lake.files("t"))
    assert set(stored.run().values()) == {"unchanged"}
    assert set(stored.run("--force", code=1).values()) == {"failed"}
    put_back()
    lake.write("t", {"id": [3], "kind": ["b"]})
    stored.run()
    assert stored.tuples("s/whole") == stored.tuples("s/split") == stored.tuples("s/new")
    assert stored.tuples("s/some") == [(2,), (3,)]
    lake.maintain("t")
    assert set(stored.run().values()) == {"unchanged"}
    hide(lake.files("t"))
    assert set(stored.run().values()) == {"unchanged"}


@pytest.mark.parametrize("lake", [None, "moto"], indirect=True)
def test_it_reads_again_after_an_edit_a_rollback_or_a_new_table(project, lake):
    lake.write("t", {"id": [1, 2]})
    declare(project, lake, a='where="id = 1"')
    project.run()
    project.edit("id = 1", "id >= 1")
    project.run()
    assert project.tuples("s/a") == [(1,), (2,)]
    lake.write("t", {"id": [3]})
    project.run()
    project.json("rollback", "s/a")
    project.run()
    assert project.tuples("s/a") == [(1,), (2,), (3,)]
    lake.drop("t")
    assert "There is no table" in project.fails("run")
    lake.write("t", {"id": [0]})
    lake.write("t", {"id": [0]})
    project.run()
    assert (project.tuples("s/a"), project.json("query", "select count(id) as n from s.a")) == ([], [{"n": 0}])


@pytest.mark.parametrize("zone", [None, dt.UTC])
def test_a_cursor_skips_old_files_and_misses_no_microsecond(project, lake, zone):
    def write(*pairs):
        at = [None if n is None else dt.datetime(2026, 1, 1, 0, 0, n // 10**6, n % 10**6, zone) for _, n in pairs]
        lake.write("t", {"id": [pair[0] for pair in pairs], "at": at})

    write((0, 0), (1, 10**6))
    old = lake.files("t")
    write((2, 5_000_500))
    declare(project, lake, a='cursor="at", primary_key="id", cursor_start="2026-01-01T00:00:01"')
    project.run()
    hide(old)
    write((3, 5_000_500), (4, 5_000_501))
    project.run()
    assert [row["id"] for row in project.rows("s/a")] == [1, 2, 3, 4]
    write((5, None), (6, 0))
    assert mentions(project.fails("run"), "'at'", "null")


def test_a_cursor_that_is_nan_is_not_passed_over(project, lake):
    lake.write("t", {"c": [1.0]})
    declare(project, lake, a='cursor="c"')
    project.run()
    lake.write("t", {"c": [float("nan")]})
    assert "The cursor 'c'" in project.fails("run")


def test_a_number_that_the_library_would_round_is_refused(project, lake):
    lake.write("t", {"id": [1, 2], "s": ["1.000000000000000001", "b"]})
    number = {"iceberg": "1.5", "deltalake": "1.000000000000000001"}[lake.type]
    where = {"a": f"id = 0 or not id > {number}", "b": f"id in ({number}, 2.5)", "c": "s = '1.000000000000000001'"}
    where["d"] = {"iceberg": "id >= '1.5'", "deltalake": "id = 1000000000000000001e-18"}[lake.type]
    declare(project, lake, **{key: f"where={text!r}" for key, text in where.items()})
    errors = [found["error"] for _, found in sorted(project.attempts(code=1).items())]
    assert [error and error.startswith("`where`") for error in errors] == [True, True, None, True]


def test_mistakes_are_named(project, lake):
    lake.write("t", {"id": [1], "kind": ["a"]})
    declare(project, lake, a='columns=["idd"]', b='cursor="kind"', c='where="nope = 1"', d='where="id ="')
    errors = {key: found["error"] for key, found in project.attempts(code=1).items()}
    assert mentions(errors["s/a"], "no column 'idd'", "'id'?")
    assert "Choose a number, a date or a timestamp" in errors["s/b"]
    assert [key for key in ("s/c", "s/d") if "failed on" not in errors[key]] == []
    declare(project, lake, a='mode="append"')
    assert "each change would repeat rows" in project.fails("build")
