"""Each field is changed on each kind of asset, through the command line, and must do what the table says."""

import pytest

from puppi.project.changes import CHANGES, Effect
from support.projects import mentions

DAY, HOUR = '{"by": "time", "grain": "day"}', '{"by": "time", "grain": "hour"}'
OLD = ("--from", "2020-01-01", "--to", "2020-01-01")
PRELUDE = """
    group("other")
    source("in/a", run=lambda ctx: [{"n": 1, "m": 1}])
    source("in/b", run=lambda ctx: [{"n": 2, "m": 2}])
    def rows(ctx): return [{"n": 1, "m": 1, "tags": ["x"]}]
    def other_rows(ctx): return [{"n": 1, "m": 2, "tags": ["x"]}]
"""
# By the table's column: the function that declares it, and its fields.
KINDS = {
    "derived": ("model", {"run": "rows"}),
    "append_source": ("source", {"run": "rows", "mode": '"append"', "cursor": '"n"'}),
    "source_by_time": ("source", {"run": "rows", "partitioning": DAY}),
}
# By field: what is set, for all kinds or for some. `role` is the declaring function.
EDITS = {
    "schedule": {"schedule": '{"cron": "0 6 * * *"}'},
    "description": {"description": '"Words"'},
    "column_descriptions": {"column_descriptions": '{"n": "Words"}'},
    "tags": {"tags": '["nightly"]'},
    "renamed_from": {"renamed_from": '"never/built"'},
    "retries": {"retries": "5"},
    "timeout": {"timeout": '"1h"'},
    "retention": {"retention": '{"versions": 20}'},
    "group": {"group": '"other"'},
    "visibility": {"visibility": '"public"'},
    "code_version": {"run": "other_rows"},
    "deps": {"deps": '["in/a"]'},
    "connection": {"connection": '"other"'},
    "connections": {"connections": '["other"]'},
    "schema": {"schema": 'cols(n="integer")', "allow_extra": "True"},
    "checks": {"checks": '[check("not_null", columns=["n"])]'},
    "primary_key": {"primary_key": '"n"'},
    "storage": {"storage": '"other"'},
    "types": {"types": '"native"'},
}
OWN_EDITS = {
    "derived": {
        "mode": {"mode": '"view"', "run": None, "sql": '"select 1 as n"'},
        "role": {"role": "source"},
        "producer": {"run": None, "sql": '"select 1 as n"'},
        "always": {"always": "True"},
        "partitioning": {"partitioning": '{"by": "key", "column": "n"}'},
    },
    "append_source": {
        "mode": {"mode": None, "cursor": None},
        "role": {"role": "raw"},
        "cursor": {"cursor": '"m"'},
        "cursor_start": {"cursor_start": "0"},
        "lookback": {"lookback": "1"},
        "finds_key": {"finds_key": "True"},
        "partitioning": {"mode": None, "cursor": None, "partitioning": DAY},
    },
    "source_by_time": {
        "mode": {"mode": '"append"', "cursor": '"n"'},
        "role": {"role": "raw"},
        "partitioning": {"partitioning": '{"by": "key", "column": "n"}'},
    },
}
DESTINATION = {"from_": '"in/a"', "connection": '"other"', "write": '"merge"', "primary_key": '"n"'}
DESTINATION_EDITS = {
    "upstream": {"from_": '"in/b"'},
    "write": {"write": '"replace"'},
    "path": {"path": '"elsewhere.parquet"'},
    "format": {"format": '"csv"'},
    "delete_missing": {"delete_missing": "True"},
}
# Of the models that follow a keyed source: the declaration, and the field's values before and after.
GROUPED = """model("a/{}", mode="incremental", cursor="s/e", sql='select * from {{{{ delta("s/e") }}}}', {})"""
FOLLOWER_EDITS = {
    "replace_by": (GROUPED, "n", "m"),
    "track": ('snapshot("a/{}", from_="s/e", {})', ["n"], ["m"]),
    "updated_at": ('snapshot("a/{}", from_="s/e", {})', None, "at"),
}
# The build derives these, or no built-in file target or producer takes them. `key` makes another asset.
NOT_DECLARED_HERE = {"key", "location", "code", "former_code_version", "code_note", "options", "table"}
# The same, and `restart` has its own test with the history models.
NOT_DECLARED_HERE |= {"query", "generated", "check_deps", "restart"}


def declared(key, function, fields):
    fields = dict(fields)
    function = fields.pop("role", function)
    return f"{function}({key!r}, {', '.join(f'{name}={value}' for name, value in fields.items() if value)})"


def test_every_field_is_tried():
    tried = {*EDITS, *DESTINATION_EDITS, *FOLLOWER_EDITS, *(field for edits in OWN_EDITS.values() for field in edits)}
    assert tried == CHANGES.keys() - NOT_DECLARED_HERE


@pytest.mark.parametrize("kind", [*KINDS, "destination"])
def test_each_change_does_what_the_table_says_and_keeps_the_old_version(stored, connect, kind):
    connect("other", "files")
    function, fields = KINDS.get(kind, ("destination", DESTINATION))
    edits = DESTINATION_EDITS if kind == "destination" else EDITS | OWN_EDITS[kind]
    effects = {f"a/{field}": getattr(CHANGES[field], kind, CHANGES[field].derived) for field in edits}
    periods = OLD if kind == "source_by_time" else ()

    stored.declare(PRELUDE, *(declared(f"a/{field}", function, fields) for field in edits))
    stored.run(*periods)
    before = stored.assets()
    stored.declare(PRELUDE, *(declared(f"a/{field}", function, fields | edit) for field, edit in edits.items()))
    refused = [key for key, effect in effects.items() if effect is Effect.REFUSAL]
    plan = {step["asset"]: step["note"] or "" for step in stored.json("plan")}
    assert [key for key in effects if "it will fail" in plan[key]] == refused
    attempts = {each["asset"]: each for each in stored.json("run", *periods, code=int(bool(refused)))["attempts"]}

    after = stored.assets()
    for key, effect in effects.items():
        assert (after[key]["code_version"] == before[key]["code_version"]) == (effect is Effect.NOTHING), key
        assert (after[key]["latest"]["id"] != before[key]["latest"]["id"]) == (effect is Effect.REBUILD), key
        if key in refused:
            assert f"`puppi run {key} --full-refresh`" in attempts[key]["error"]
    if refused:
        assert set(stored.run(*refused, "--full-refresh").values()) == {"materialized"}
    stored.json("gc")
    for key in (key for key, effect in effects.items() if effect is not Effect.NOTHING and kind != "destination"):
        assert stored.tuples(key, "--at", before[key]["latest"]["id"]) == [(1, 1, ["x"])], key


def test_a_change_in_how_a_model_follows_its_source_rebuilds_it_with_the_same_rows(project):
    source = 'source("s/e", mode="append", primary_key="n", run=lambda ctx: [{"n": 1, "m": 1, "at": "2020-01-01"}])'
    seen = []
    for side in (0, 1):
        edits = FOLLOWER_EDITS.items()
        project.declare(source, *(text.format(field, f"{field}={values[side]!r}") for field, (text, *values) in edits))
        statuses = project.run()
        assert {statuses[f"a/{field}"] for field in FOLLOWER_EDITS} == {"materialized"}
        seen.append([project.rows(f"a/{field}") for field in FOLLOWER_EDITS])
    assert seen[0] == seen[1]
    assert {CHANGES[field].derived for field in FOLLOWER_EDITS} == {Effect.REBUILD}


def test_versions_of_another_grain_go_by_retention_alone(stored):
    stored.declare(f'source("s/a", partitioning={DAY}, retention={{"versions": 3}}, run=lambda ctx: [{{"n": fed()}}])')
    stored.load(1, *OLD)
    stored.edit(DAY, HOUR)
    hour = ("s/a", "--partition", "2020-01-01T00")
    assert mentions(stored.fails("run", *hour), "'by day' to 'by hour'", "--full-refresh", "--from")
    assert "--full-refresh" in stored.fails("try", "s/a")
    kept = []
    for n in (2, 3, 4):
        stored.load(n, *hour, "--full-refresh")
        kept.append("2020-01-01" in [found["partition"] for found in stored.json("history", "s/a")])
    assert kept == [True, True, False]


def test_a_model_that_is_left_with_no_partitions_shows_no_old_rows(project, connect, db):
    connect("warehouse", "postgres")
    project.declare('model("m/a", sql="select 1 as k")')
    project.run()
    project.declare('model("m/a", sql="select 1 as k where false", partitioning={"by": "key", "column": "k"})')
    project.run()
    assert db.sql("select to_regclass('dev_m.a')") == [(None,)]


@pytest.mark.parametrize("old", ["files", "postgres"])
def test_partitions_move_to_another_storage_together(project, connect, db, old):
    connect("warehouse", old)
    connect("other", "files")
    project.declare(f"""
        def day(ctx):
            assert ctx.partition.key != fed(), "broken"
            return [{{"day": ctx.partition.start.day}}]
        model("m/day", partitioning={DAY}, storage="warehouse", retention={{"versions": 1}}, run=day)
        model("m/all", sql='select count(*) as n from {{{{ input("m/day") }}}}')
    """)
    project.load(None, "--from", "2020-01-01", "--to", "2020-01-03")
    project.edit('storage="warehouse"', 'storage="other"')
    statuses = project.load("2020-01-03", "m/day", "--partition", "2020-01-01", code=1)
    assert list(statuses.values()).count("materialized") == 2
    project.json("gc")
    for command in (["show", "m/day"], ["run", "m/all"]):
        assert mentions(project.fails(*command), "partly on 'other' and partly on 'warehouse'", "puppi run m/day")
    if old == "postgres":
        assert db.sql("select count(*) from dev_m.day") == [(3,)]

    project.load(None, "--partition", "2020-01-01")
    assert (project.tuples("m/day"), project.tuples("m/all")) == ([(1,), (2,), (3,)], [(3,)])
    assert db.sql("select to_regclass('dev_m.day')") == [(None,)]
