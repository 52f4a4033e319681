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


def test_a_real_tap_resumes_and_rolls_back(project):
    def add(*ids):
        with project.root.joinpath("in.jsonl").open("a") as file:
            file.writelines(json.dumps({"id": id, "name": f"n{id}"}) + "\n" for id in ids)

    config = {"path": str(project.root / "in.jsonl"), "stream_name": "people"}
    project.connect("tap", "singer", {"executable": "tap-jsonl", "config": config})
    project.declare("""
        import puppi_adapter_singer as singer
        singer.stream("s/people", "people", connection="tap", incremental=True, primary_key="id")
    """)
    add(1, 2)
    project.run()
    add(3)
    assert project.attempts()["s/people"]["rows_written"] == 1
    project.json("rollback", "s/people")
    add(4)
    assert project.attempts()["s/people"]["rows_written"] == 2
    assert sorted((row["id"], row["name"]) for row in project.rows("s/people")) == [
        (id, f"n{id}") for id in (1, 2, 3, 4)
    ]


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
