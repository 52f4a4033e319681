"""What is said of closed periods, and what holds when periods from different code are read together."""

from support.projects import mentions

DAY = '{"by": "time", "grain": "day"}'


def test_a_closed_period_whose_input_or_code_moved_is_behind_until_it_is_named(project):
    project.declare(f"""
        source("s/o", run=lambda ctx: [{{"c": fed()}}])
        model("m/d", partitioning={DAY}, sql='select c from {{{{ input("s/o") }}}}')
        model("m/e", partitioning={DAY}, sql='select c from {{{{ input("m/d") }}}}')
    """)
    project.load(1, "--from", "2020-01-01", "--to", "2020-01-02")
    assert {asset["behind"] for asset in project.assets().values()} == {0}
    for change in (
        lambda: project.feed(2),
        lambda: project.edit('select c from {{ input("s', 'select c + 1 as c from {{ input("s'),
    ):
        change()
        assert ("m/d", "2020-01-01") not in project.run()
        asset, command = project.assets()["m/d"], "puppi run m/d+ --from 2020-01-01 --to 2020-01-02"
        assert (asset["stale"], asset["behind"], asset["catch_up"]) == (False, 2, command)
        assert [each["behind"] for each in project.json("assets", "m/d")[0]["partitions"]["list"]][:3] == [
            True,
            True,
            False,
        ]
        assert mentions(str(project.puppi("assets")), "2 behind", command)
        assert command in project.json("plan", "m/d")[0]["note"]
        project.json(*command.split()[1:])
        assert {asset["behind"] for asset in project.assets().values()} == {0}
    assert set(project.tuples("m/e")) == {(3,)}


def test_an_integer_is_never_rounded_beside_another_periods_float(stored):
    stored.declare(f'source("s/a", partitioning={DAY}, run=lambda ctx: [{{"n": fed()}}])')
    first, second = (("--partition", f"2020-01-0{day}") for day in (1, 2))
    stored.load(2**53 + 1, *first)
    stored.edit("fed()}", "fed() + 0}")
    stored.feed(0.5)
    assert mentions(stored.fails("run", *second), "'n'", "9007199254740993", "Rebuild the partitions")
    assert stored.tuples("s/a") == [(2**53 + 1,)]

    stored.load(1, *first)
    stored.load(0.5, *second)
    assert "9007199254740993" in stored.fails("rollback", "s/a", *first)
    assert stored.tuples("s/a") == [(0.5,), (1.0,)]


def test_a_run_does_not_call_a_period_that_is_behind_up_to_date(project):
    project.declare(f"""
        source("s/o", run=lambda ctx: [{{"c": fed()}}])
        source("s/d", partitioning={DAY}, run=lambda ctx: [{{"n": 1}}])
        model("m/d", partitioning={DAY}, sql='select * from {{{{ input("s/d") }}}}, {{{{ input("s/o") }}}}')
    """)
    project.load(1, "--partition", "2020-01-01")
    assert project.attempts()["m/d", "2020-01-01"]["note"] is None
    project.feed(2)
    skipped = project.attempts()["m/d", "2020-01-01"]
    assert (skipped["status"], skipped["note"]) == ("skipped", "behind, until a run names it")
