def test_stored_versions_cannot_be_changed_by_sql(stored):
    stored.declare("""
        source("s/a", run=lambda ctx: [{"n": 1}])
        model("m/b", run=lambda ctx: ctx.query(f"delete from {ctx.input('s/a')}"))
    """)
    assert stored.run(code=1)["m/b"] == "failed"
    assert "single select" in stored.fails("query", "delete from s.a")
    assert "Did you mean 's.a'" in stored.fails("query", "select * from ss.a")
    assert stored.rows("s/a") == [{"n": 1}]
