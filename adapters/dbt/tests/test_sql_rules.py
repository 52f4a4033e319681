"""The pure rules: which names in SQL are tables, and which SQL or Jinja may give other rows tomorrow."""

import pytest

from puppi_adapter_dbt.jinja_text import uses, varies
from puppi_adapter_dbt.sql.names import Replacement, replace_tables
from puppi_adapter_dbt.sql.outside import outside_cause
from puppi_adapter_dbt.sql.statements import is_upkeep, split, writes_to


def replaced(sql):
    return replace_tables(sql, lambda parts, _: Replacement("X", "t") if list(parts[-2:]) == ["s", "t"] else None)


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ('select t.a from "d"."s"."t"', 'select t.a from X as "t"'),
        ("select * from S.T where true", 'select * from X as "t" where true'),
        ("from s.t u join s . t as v on true", "from X u join X   as v on true"),
        (
            'select 1 from u, s.t left join d.s.t "left" using (a)',
            'select 1 from u, X as "t" left join X "left" using (a)',
        ),
        (
            "select 1 from (s.t cross join u), (select s.t from s) v",
            'select 1 from (X as "t" cross join u), (select s.t from s) v',
        ),
        ("select 1 from u join v on f(a, b), s.t", 'select 1 from u join v on f(a, b), X as "t"'),
        ('select "d"."s"."t".a, s.t.b, s.t.*, d.s.t.* from s.t', 'select "t".a, "t".b, "t".*, "t".* from X as "t"'),
        ("select (select max(a) from s.t) from s.t;", 'select (select max(a) from X as "t") from X as "t";'),
        ("describe s.t", "describe X"),
        ("insert into s.t (a) select 1", "insert into X (a) select 1"),
        ("update s.t set a = 1", 'update X as "t" set a = 1'),
        ("delete from s.t using s.t u where true", 'delete from X as "t" using X u where true'),
        ("select 1\nfrom s\n.t\nwhere true", 'select 1\nfrom X as "t"\n\nwhere true'),
    ],
)
def test_a_table_is_replaced_and_keeps_its_name(sql, expected):
    assert replaced(sql) == expected


@pytest.mark.parametrize(
    "sql",
    [
        "select a, s.t from s order by a, s.t",
        "select extract(year from s.t), a is distinct from s.t, trim(both from s.t) from s",
        "select 's.t', $$ from s.t $$ -- from s.t\n/* from s.t */",
        "select * from s.t(1)",
        'select * from "S".t, s.tt',
        "select [a, s.t] from s",
    ],
)
def test_a_column_a_function_or_text_is_left_alone(sql):
    assert replaced(sql) == sql


@pytest.mark.parametrize(
    ("sql", "on_duckdb", "on_postgres"),
    [
        ("select CURRENT_DATE", True, True),
        ("select now ()", True, True),
        ("select age(born) from t", True, True),
        ("select age(died, f(born, 1)) from t", False, False),
        ("select 'today'::date", False, True),
        ("select gen_random_uuid()", True, True),
        ("select uuid_generate_v5(a, b)", False, False),
        ("select * from t using sample 5", True, True),
        ("select * from read_csv('a.txt')", True, False),
        ("select * from 'data/a.parquet'", True, False),
        ("select * from t, 'a.csv'", True, False),
        ("select * from pg_tables", False, True),
        ("select now, \"current_date\", 'now()', random, 'a.txt' from t -- now()", False, False),
    ],
)
def test_sql_that_depends_on_more_than_its_tables(sql, on_duckdb, on_postgres):
    assert [bool(outside_cause(sql, postgres=each)) for each in (False, True)] == [on_duckdb, on_postgres]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("'{{ run_started_at.strftime('%Y') }}'", True),
        ("{% set day = modules.datetime.date.today() %}", True),
        ("{{ [1, 2] | random }}", True),
        ("{% if false %}{{ invocation_id }}{% endif %}", True),
        ("select invocation_id, t.today {# {{ run_started_at }} #} {{ 'run_started_at' }}", False),
        ("{{ modules.datetime.date(2024, 1, 1) }}", False),
    ],
)
def test_jinja_that_differs_on_each_run(text, expected):
    assert varies([text]) is expected


def test_what_a_template_may_use():
    found = uses("""sum(a) {{ pack.star(var('a'), var("b", 1), var('c' ~ d)) }} {{ adapter.dispatch('e')() }}
                    {{ graph.sources.values() }}""")
    assert (found.vars, "graph.sources" in found.fields) == ({"a", "b"}, True)
    assert found.calls == {"star", "var", "e", "values"}


def test_the_statements_of_a_hook():
    statements = split("""GRANT select on "w" to a; -- why\n create unique index on "w" (a);
        delete from "w" where a = ';'; insert into log select * from "w"; ; -- end""")
    assert [is_upkeep(each) for each in statements] == [True, True, False, False]
    assert [writes_to(each, '"w"') for each in statements] == [False, False, True, False]
