from support.projects import in_order


def test_diff(stored):
    stored.declare('source("s/a", primary_key="id", run=lambda ctx: fed(), checks=[check("not_null", columns=["v"])])')
    stored.load([{"id": 1, "v": 1, "old": 0}, {"id": 2, "v": 2, "old": 0}, {"id": 3, "v": 3, "old": 0}])
    stored.load([{"id": 1, "v": 1.0, "new": 0}, {"id": 2, "v": None, "new": 0}, {"id": 4, "v": 4.5, "new": 0}], code=1)
    found = stored.json("diff", "s/a")
    assert found["columns"] == {
        "added": ["new"],
        "removed": ["old"],
        "changed": [{"name": "v", "from": "integer", "to": "float"}],
    }
    assert (found["added"], found["removed"], found["changed"]) == (1, 1, 1)
    assert found["samples"] == {
        "added": [{"id": 4, "v": 4.5}],
        "removed": [{"id": 3, "v": 3.0}],
        "changed": [{"from": {"id": 2, "v": 2.0}, "to": {"id": 2, "v": None}}],
    }
    assert "1 row added, 1 removed, 1 changed" in stored.puppi("diff", "s/a", found["to"], found["from"]).out


def test_diff_counts_duplicates_without_a_key(stored):
    stored.declare('source("s/a", run=lambda ctx: [{"v": v} for v in fed()])')
    stored.load([1, 1, 1, None, 2])
    stored.load([1, None, None, 2])
    samples = stored.json("diff", "s/a")["samples"]
    assert (samples["added"], in_order(samples["removed"])) == ([{"v": None}], [{"v": 1}] * 2)


def test_changes_by_column_count_nulls_as_values(stored):
    stored.declare('source("s/a", primary_key="id", run=lambda ctx: fed())')
    for rows in ([(1, None, "x", None), (2, 5, "y", None)], [(1, 5, "x", None), (2, None, None, None)]):
        stored.load([dict(zip(("id", "v", "w", "empty"), row, strict=True)) for row in rows])
    assert stored.json("diff", "s/a")["by_column"] == {"v": 2, "w": 1}


def test_samples_without_a_key_are_the_same_each_time_and_say_what_is_compared(stored):
    stored.declare("""
        source("s/a", partitioning={"by": "key", "column": "k"}, run=lambda ctx: [{"k": "x", "v": v} for v in fed()],
               checks=[check("not_null", columns=["v"])])
    """)
    stored.load([0])
    stored.load([None, *range(1, 30)], code=1)
    few, more = (stored.json("diff", "s/a", "--samples", count) for count in ("5", "20"))
    assert few["samples"]["added"] == more["samples"]["added"][:5]
    assert [tuple(side.values()) for side in few["versions"].values()] == [("x", "published"), ("x", "quarantined")]
    assert f"{few['to']} [x] is quarantined" in stored.puppi("diff", "s/a").out
