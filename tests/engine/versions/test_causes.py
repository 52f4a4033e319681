"""`diff --why`."""

from support.projects import mentions, set_vars

GRAPH = """
    RATE = 2
    source("s/a", run=lambda ctx: fed(), mode="append", cursor="id")
    source("s/still", run=lambda ctx: [{"one": 1}])
    model("m/by", partitioning={"by": "key", "column": "id"}, sql='select id from {{ input("s/a") }}')
    model("m/sum", sql='select sum(id) * {{ var("times") }} as n from {{ input("m/by") }}, {{ input("s/still") }}')
    model("m/py", run=lambda ctx: [{"rate": RATE}])
    model("m/top", sql='''
        select n + 1 as n, rate
        from {{ input("m/sum") }}, {{ input("m/py") }}''')
"""


def test_it_follows_code_variables_and_inputs_to_the_source(project):
    set_vars(project, times=1)
    project.declare(GRAPH)
    project.load([{"id": 1}])
    set_vars(project, times=2)
    project.edit("n + 1", "n + 5")
    project.edit("RATE = 2", "RATE = 3")
    project.load([{"id": 1}, {"id": 2}])

    assert "why" not in project.json("diff", "m/top")
    steps = {step["asset"]: step for step in project.json("diff", "m/top", "--why")["why"]}
    assert list(steps) == ["m/top", "m/py", "m/sum", "m/by", "s/a"]
    changed = [line.split() for line in steps["m/top"]["code"]["patch"].splitlines() if line[0] in "+-"]
    assert [" ".join(words) for words in changed] == ["- select n + 1 as n, rate", "+ select n + 5 as n, rate"]
    assert (steps["m/sum"]["code"], steps["m/sum"]["variables"]) == (None, ["times"])
    assert [(each["asset"], each["partitions"]) for each in steps["m/sum"]["inputs"]] == [("m/by", ["2"])]
    assert mentions(
        project.puppi("diff", "m/top", "--why").out,
        "something that it uses. These files differ",
        "The variable times changed",
        "m/by differs in 1 partition: 2",
        "watermark from 1 to 2",
    )


def test_it_says_what_it_cannot_tell(project):
    project.declare("""
        source("s/a", run=lambda ctx: fed(), retention={"versions": 1})
        model("m/a", sql='select * from {{ input("s/a") }}')
    """)
    for number in (1, 2):
        project.load([{"n": number}])
    assert "not both kept" in project.puppi("diff", "m/a", "--why").out
    project.run("m/a", "--force")
    assert "It was forced" in project.puppi("diff", "m/a", "--why").out
