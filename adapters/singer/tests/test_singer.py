import json
import sys

SCRIPT = """\
#!{python}
import json, sys
def given(flag):
    return json.load(open(sys.argv[sys.argv.index(flag) + 1])) if flag in sys.argv else {{}}
config, schema = given("--config"), {{"properties": {{"at": {{"type": "string", "format": "date-time"}},
    "n": {{"type": ["null", "number"]}}, "d": {{"type": "string", "format": "singer.decimal"}}}}}}
print("using", config["token"], file=sys.stderr)
if "--discover" in sys.argv:
    sys.exit(print(json.dumps({{"streams": [{{"stream": s, "tap_stream_id": s, "schema": schema}} for s in "ab"]}})))
for stream in given("--catalog")["streams"]:
    if stream["metadata"][0]["metadata"]["selected"]:
        record = {{"at": "2026-01-01T02:00:00+02:00", "n": 1, "d": "1.10", "from": stream["stream"]}}
        print(json.dumps({{"type": "RECORD", "stream": stream["stream"], "record": record}}))
sys.exit(config["code"])
"""
COUNTING = """\
#!{python}
import json, sys
n = 1 + (json.load(open(sys.argv[-1]))["n"] if "--state" in sys.argv else 0)
print(json.dumps({{"type": "RECORD", "stream": "a", "record": {{"n": n}}}}))
print(json.dumps({{"type": "STATE", "value": {{"n": n}}}}))
"""


def test_a_real_tap(project):
    project.connect(
        "tap",
        "singer",
        {"executable": "tap-jsonl", "config": {"path": f"{project.root}/*.jsonl", "stream_name": "people"}},
    )
    project.declare("""
        import puppi_adapter_singer as singer
        singer.stream("s/people", "people", connection="tap", cursor="_sdc_last_modified", primary_key="id")
    """)
    for id in (1, 2):
        project.write(f"{id}.jsonl", json.dumps({"id": id, "name": f"n{id}"}))
        assert project.attempts()["s/people"]["rows_written"] == 1
    assert sorted((row["id"], row["name"]) for row in project.rows("s/people")) == [(1, "n1"), (2, "n2")]


def test_a_taps_state_is_published_and_rolled_back_with_its_rows(project):
    tap = project.write("tap", COUNTING.format(python=sys.executable))
    tap.chmod(0o755)
    project.connect("tap", "singer", {"executable": str(tap), "catalog_flag": ""})
    project.declare("""
        import puppi_adapter_singer as singer
        singer.stream("s/a", "a", connection="tap", incremental=True, primary_key="n")
    """)
    for command in (["run"], ["run"], ["run"], ["rollback", "s/a"], ["rollback", "s/a"], ["run"]):
        project.json(*command)
    assert [row["n"] for row in project.rows("s/a")] == [1, 2]


def test_types_secrets_and_failures(project):
    tap = project.write("tap", SCRIPT.format(python=sys.executable))
    tap.chmod(0o755)
    project.declare('import puppi_adapter_singer as singer\nsinger.stream("s/b", "b", connection="tap")')
    for code in (0, 3):
        project.connect(
            "tap",
            "singer",
            {"executable": str(tap), "config": {"code": code}},
            {"secret_config": '{"token": "hush-hush"}'},
        )
        result = project.puppi("run")
        assert (result.code, "using ***" in str(result), "hush" in str(result)) == (bool(code), True, False)
    assert "exited with code 3" in result.out
    assert repr(project.rows("s/b")) == repr([{"at": "2026-01-01T00:00:00+00:00", "n": 1.0, "d": "1.10", "from": "b"}])
    project.connect("tap", "singer", {"executable": str(tap), "config": {"code": 0, "token": ""}})
    project.edit('"b", c', '"c", c')
    assert "Choose from: a, b" in project.fails("run")
