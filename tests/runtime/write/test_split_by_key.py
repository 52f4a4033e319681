from support.projects import mentions

BY_KEY = """
    KEY = {"by": "key", "column": "k"}
    source("s/a", partitioning=KEY, run=lambda ctx: [{"k": k, "n": n} for k, n in fed()],
           checks=[check("accepted_values", column="n", values=range(10))])

    @model("m/b", partitioning=KEY)
    def b(ctx):
        return [{"k": ctx.partition.key, "n": ctx.query(f"select count(*) as n from {ctx.input('s/a')}").rows[0]["n"]}]

    model("m/all", sql='select sum(n) as n from {{ input("m/b") }}')
"""


def built(statuses):
    return {key for key, status in statuses.items() if status == "materialized"}


def test_only_changed_keys_are_written(stored):
    stored.declare(BY_KEY)
    odd = [None, "<null>", "", "../x'; --", "A", "größe"]
    stored.load([(k, 1) for k in ("a", "b", *odd)])
    assert {row["k"] for row in stored.rows("m/b")} == {"a", "b", *odd}
    statuses = stored.load([(k, 1) for k in ("a", "a", "a", *odd)])
    assert built(statuses) == {("s/a", "a"), ("s/a", "b"), ("m/b", "a"), ("m/b", "b"), "m/all"}
    assert (stored.rows("s/a", "--partition", "b"), stored.tuples("m/all")) == ([], [(9,)])
    assert stored.rows("s/a", "--partition", "<null>") == [{"k": None, "n": 1}]
    stored.json("rollback", "s/a")
    assert (stored.tuples("m/all"), stored.stale()) == ([(8,)], {})


def test_one_key_is_quarantined_alone(stored):
    stored.declare(BY_KEY)
    stored.load([("a", 1), ("b", 1)])
    stored.feed([("a", 2), ("a", 3), ("b", 99)])
    attempts = stored.attempts(code=1)
    assert (attempts["m/b", "a"]["status"], attempts["m/b", "b"]["status"]) == ("materialized", "blocked")
    assert stored.tuples("s/a") == [("a", 2), ("a", 3), ("b", 1)]
    stored.json("release", "s/a", attempts["s/a", "b"]["materialization"])
    assert stored.tuples("s/a")[-1] == ("b", 99)


def test_too_many_keys_are_refused(project):
    project.declare(BY_KEY)
    project.feed([(k, 1) for k in range(100_001)])
    assert mentions(project.fails("run"), "limit is 100,000", "coarsely")
