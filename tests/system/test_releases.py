"""What each release stored opens whole, and work goes on from it."""

import contextlib
import importlib.metadata
import json
import sqlite3
import time
import zipfile

import pytest

from support import releases
from support.projects import Pipeline, in_order

NATIVE = ["list<integer>", "interval", "time", "uuid"]
# A preview expires once it has been idle for a week.
KEEP_PREVIEWS = f"update environments set used_at = {time.time()} where base is not null"


def holds(found, saved):
    """Later releases may add keys."""
    if isinstance(saved, dict):
        return all(name in found and holds(found[name], value) for name, value in saved.items())
    if isinstance(saved, list):
        return len(found) == len(saved) and all(map(holds, found, saved))
    return found == saved


def expect_later_features_to_go_on(project):
    assert project.run("x/past", "x/out") == {"x/past": "skipped", "x/out": "skipped"}
    if "PUPPI_ENGINE_URL" not in project.variables:
        # A local promotion needs the working tree's build, which a later release may spell differently.
        project.json("preview", "fix", "--refresh", "--exclude", "s/*")
    assert project.json("env", "promote", "fix")["adopted"] == ["x/native"]
    assert [column["type"] for column in project.json("history", "x/native")[0]["columns"]][1:] == NATIVE
    assert project.rows("x/native")[0]["n"] == 4
    project.run("x/live+")
    assert project.tuples("x/out") == project.tuples("x/live") == [(0, 4), (3, 3), (4, 4)]
    open_rows = project.json("query", "select count(*) as n, count(valid_to) as closed from x.past")
    assert open_rows == [{"n": 8, "closed": 5}]


def expect_whole(project, said, delivered):
    for command, saved in said:
        found = project.json(*command)
        if command[0] == "show":
            assert in_order(found) == in_order(saved), command
        else:
            # It depends on today's date.
            saved = [{name: value for name, value in each.items() if name != "next_fire_at"} for each in saved]
            assert holds(found, saved), command

    if "x/live" in project.assets():
        expect_later_features_to_go_on(project)
    assert set(project.run("m/*", "bi/*", *releases.DAYS).values()) == {"skipped"}
    assert project.json("rollback", "s/types")["steps"][1]["action"] == "repointed"
    assert project.rows("m/view") == [{"n": 11}]
    outcomes = project.run(*releases.TIMELESS, code=1)
    assert (outcomes["s/checked"], outcomes["s/split", "same"]) == ("quarantined", "unchanged")
    project.json("gc")
    assert project.tuples("s/paged") == [(1,), (2,)]
    assert project.tuples("m/delta") == [(0, 4), (1, 1), (2, 2), (3, 3), (4, 4)]
    assert sorted(delivered()) == [(1,), (2,), (3,), (4,)]


@pytest.fixture(params=sorted(releases.FOLDER.glob("*.zip")), ids=lambda file: file.stem)
def saved(request, tmp_path):
    with zipfile.ZipFile(request.param) as archive:
        archive.extractall(tmp_path)
    return json.loads((tmp_path / "said.json").read_text())


def test_this_release_is_saved():
    assert (releases.FOLDER / f"{importlib.metadata.version('puppi')}.zip").exists()


def test_a_local_project_opens(saved, tmp_path):
    import duckdb

    project = Pipeline(tmp_path / "local")
    if "fix" in str(saved["local"][0][0]):
        with contextlib.closing(sqlite3.connect(project.root / ".puppi/state.db")) as state, state:
            state.execute(KEEP_PREVIEWS)
    files = f"{project.root}/warehouse/dev_bi/log.parquet"
    expect_whole(project, saved["local"], lambda: duckdb.connect().sql(f"select n from '{files}'").fetchall())


def test_a_server_on_postgres_opens(project, saved, tmp_path, db):
    db.sql((tmp_path / "served.sql").read_text())
    if "fix" in str(saved["served"][0][0]):
        db.sql(f"set search_path = puppi_state; {KEEP_PREVIEWS}")
    with releases.server_on(db, tmp_path / "server") as server:
        server.take(project)
        # Only the address is new. The password is the stored secret, and the code is the stored bundle.
        project.json(
            "env", "bind", "warehouse", "--config", json.dumps(db.config), "--secret-ref", "password=warehouse_password"
        )
        assert server.api.get("/environments", headers={"Authorization": f"Bearer {saved['token']}"}).is_success
        expect_whole(project, saved["served"], lambda: db.sql("select n from dev_bi.log"))
