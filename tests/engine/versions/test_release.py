GUARDED = """
    source("s/a", run=lambda ctx: [{"n": fed()}], checks=[check("not_null", columns=["n"])])
    source("s/other", run=lambda ctx: [{"n": 1}])
    model("m/b", sql='select count(n) as n from {{ input("s/a") }}')
"""


def test_quarantine_and_release(stored):
    stored.declare(GUARDED)
    stored.load(1)
    assert stored.load(None, code=1) == {"s/a": "quarantined", "s/other": "unchanged", "m/b": "blocked"}
    bad, good = stored.json("history", "s/a")
    assert [(found["status"], found["latest"]) for found in (bad, good)] == [
        ("quarantined", False),
        ("published", True),
    ]
    assert (stored.json("query", "select n from s.a"), stored.rows("s/a", "--at", bad["id"])) == (
        [{"n": 1}],
        [{"n": None}],
    )
    assert f"puppi release s/a {bad['id']}" in stored.puppi("status").out

    stored.load(2)
    assert "which is newer. Readers now have the older rows" in stored.puppi("release", "s/a", bad["id"]).err
    assert (stored.rows("s/a"), stored.stale()) == ([{"n": None}], {"m/b": ["input_newer"]})
    assert "already published" in stored.fails("release", "s/a", good["id"])
