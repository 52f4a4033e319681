"""A version that matches the former code version is stamped with today's, once."""

import contextlib
import json
import sqlite3

PIPELINE = """
    class K:
        pass
    K._rate = 2
    source("s/a", run=lambda ctx: [{"k": "a"}])
    model("m/a", deps=["s/a"], run=lambda ctx: [{"v": K._rate}])
    model("m/split", partitioning={"by": "key", "column": "v"}, run=lambda ctx: [{"v": K._rate}])
    destination("d/a", from_="m/a", connection="warehouse", write="append")
"""


def as_the_first_release_stored_it(project):
    assets = json.loads((project.root / "dist/manifest.json").read_text())["assets"]
    with contextlib.closing(sqlite3.connect(project.root / ".puppi/state.db")) as state, state:
        state.execute("update assets set facts = json_remove(facts, '$.unstamped')")
        for asset in assets:
            for table, column in (("materializations", "content"), ("assets", "facts")):
                change = f"update {table} set {column} = replace({column}, ?, ?)"
                state.execute(change, [asset["code_version"], asset["former_code_version"]])
    return [asset["key"] for asset in assets if asset["code_version"] != asset["former_code_version"]]


def test_an_upgrade_rebuilds_nothing_and_the_next_edit_is_seen(project):
    project.declare(PIPELINE)
    project.json("build")
    project.run()
    assert as_the_first_release_stored_it(project) == ["m/a", "m/split"]
    assert project.stale() == {}
    # Any run stamps every asset.
    project.run("s/a")
    assert project.stale() == {}
    project.edit("_rate = 2", "_rate = 3")
    assert project.stale() == {"m/a": ["definition_changed"], "m/split": ["definition_changed"]}
    project.edit("_rate = 3", "_rate = 2")
    assert set(project.run("m/*", "d/a").values()) == {"skipped"}


def test_a_version_of_this_release_is_never_taken_for_a_former_one(project):
    project.declare(PIPELINE.replace("K._rate = 2", "").replace("K._rate", 'getattr(K, "_rate", 2)'))
    project.run()
    project.edit("    pass\n", "    pass\nK._rate = 3\n")
    project.run()
    assert project.tuples("m/a") == [(3,)]
