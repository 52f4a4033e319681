import pytest

from puppi import PuppiError, check, model, source
from puppi.testing import run_asset
from support.projects import mentions

TOTALS = """\
-- Each order's lines add up to it.
select o.id, o.cents, sum(l.cents) as lines
from {{ output }} o left join {{ input("s/lines") }} l on l.id = o.id
group by o.id, o.cents having o.cents is distinct from sum(l.cents);
"""


def verdicts(project, key="s/a", code=0):
    return {each["name"]: each for each in project.attempts(code=code)[key]["checks"]}


def test_an_expression_must_not_be_false(stored):
    stored.declare("""
        source("s/a", run=lambda ctx: fed(), checks=[check("expression", sql="cents >= 0 -- no refunds")])
        source("s/none", run=lambda ctx: [], checks=[
            check("expression", sql="cents >= 0"), check("sql", sql="select * from {{ output }} where cents < 0")])
        source("s/nulls", run=lambda ctx: [{"cents": None}], checks=[
            check("expression", sql="cents >= 0"), check("expression", sql="cents")])
    """)
    assert set(stored.load([{"cents": 0}, {"cents": None}]).values()) == {"materialized"}
    stored.feed([{"cents": 1}, {"cents": -1}])
    found = verdicts(stored, code=1)["expression"]
    assert (found["rows"], found["detail"].startswith("(cents >= 0) is false in 1 row.")) == ([{"cents": -1}], True)
    stored.edit("cents >= 0 -- no", "cents + 1 -- no")
    assert mentions(stored.attempts(code=1)["s/a"]["error"], "'expression'", "not true or false", "pipeline.py:13")


def test_a_query_reconciles_two_assets(stored):
    stored.write("sql/totals.sql", TOTALS)
    stored.declare("""
        source("s/lines", run=lambda ctx: [{"id": id, "cents": 1} for id in fed()])
        model("m/a", sql="select g as id, 1 as cents from generate_series(1, 50) as t(g)",
              checks=[check("sql", name="totals", sql=Path("sql/totals.sql"))])
    """)
    stored.load(range(51))
    stored.feed(range(21))
    found = verdicts(stored, "m/a", code=1)["totals"]
    assert (found["detail"].startswith("The query gave 30 rows."), len(found["rows"])) == (True, 20)
    stored.load(range(51))
    stored.edit("add up to it.\nselect o.id,", "make it.\n\nselect\n  o.id,", "sql/totals.sql")
    assert stored.stale() == {}
    stored.edit("l.id =", "l.key =", "sql/totals.sql")
    assert stored.stale() == {"m/a": ["definition_changed"]}
    assert mentions(stored.attempts(code=1)["m/a"]["error"], "The check 'totals'", "sql/totals.sql:5")


def test_a_query_may_give_columns_of_one_name(stored):
    stored.declare("""
        source("s/a", run=lambda ctx: [{"id": 1}],
               checks=[check("sql", sql="select * from {{ output }} a join {{ output }} b on a.id = b.id")])
    """)
    assert verdicts(stored, code=1)["sql"]["detail"].startswith("The query gave 1 row.")


def test_on_a_delta_an_expression_reads_the_new_rows_and_a_query_all(project):
    project.declare("""
        source("s/a", mode="append", cursor="n", run=lambda ctx: [{"n": n} for n in fed()], checks=[
            check("expression", "warn", sql="n > 1"), check("sql", "warn", sql="from {{ output }} where n < 2")])
    """)
    project.load([1])
    project.feed([1, 2])
    assert {name: each["passed"] for name, each in verdicts(project).items()} == {"expression": True, "sql": False}


def test_the_build_says_where_a_check_is_wrong(project):
    project.write("sql/a.sql", 'select 1\nfrom {{ input("s/b") }}')
    project.declare("""
        source("s/a", run=lambda ctx: [], checks=[
            check("sql", name="unknown", sql=Path("sql/a.sql")),
            check("sql", name="form", sql='''select 1
                from {{ delta("s/a") }}'''),
            check("sql", name="two", sql="select 1; select 2"),
            check("sql", name="writes", sql="delete from {{ output }}"),
            check("sql", name="lost", sql=Path("sql/lost.sql")),
            check("expression", name="query", sql="select 1"),
            check("expression", name="escapes", sql="a) or (b"),
            check("expression", name="blank", sql="-- later"),
            check("expression"),
            check(lambda ctx: ctx.input("s/c"), name="function"),
        ])
        model("m/a", sql="select * from {{ output }}")
    """)
    lines = project.fails("build").splitlines()
    for words in [
        ("sql/a.sql:2", "'unknown'", "unknown asset 's/b'"),
        ("pipeline.py:16", "'form'", "{{ output }} and"),
        ("'two'", "one select"),
        ("'writes'", "one select"),
        ("'lost'", "no file sql/lost.sql"),
        ("'query'", "one condition"),
        ("'escapes'", "parentheses"),
        ("'blank'", "is empty"),
        ("needs `sql=`",),
        ("pipeline.py:24", "'function'", "unknown asset 's/c'"),
        ("'m/a'", "is not a template form"),
    ]:
        assert any(mentions(line, *words) for line in lines), (words, lines)


def test_run_asset_gives_checks_their_inputs():
    def known(ctx):
        return all(ctx.query(f"from {ctx.input(key)}").rows for key in ["s/" + "b"])

    def declared(**options):
        total = 'select 1 from {{ output }} having sum(n) <> (select sum(n) from {{ input("s/c") }})'
        return model("m/a", sql="select 2 as n", checks=[check(known, **options), check("sql", sql=total)])

    inputs = {"s/b": [{"n": 1}], "s/c": [{"n": 3}]}
    assert [each.passed for each in run_asset(declared(deps=["s/b"]), inputs).checks] == [True, False]
    with pytest.raises(PuppiError, match="A check of 'm/a' reads 's/b'"):
        run_asset(declared(deps=["s/b"]))
    with pytest.raises(PuppiError, match=r"Add deps=\['s/b'\] to the check"):
        run_asset(declared(), inputs)


def test_an_empty_table_does_not_pass_a_comparison_that_cannot_run():
    totals = check("sql", sql=TOTALS)
    with pytest.raises(PuppiError, match="Give it a `schema`"):
        run_asset(source("s/a", run=lambda ctx: [], checks=[totals]), {"s/lines": [{"id": 1, "cents": 1}]})
