"""What runs again after an edit, and what is never skipped."""

import zipfile

import pytest

ORDERS = "{{ source('app', 'orders') }}"
ASKS = "{% set _ = adapter.get_columns_in_relation(source('app', 'orders')) %}"


def ran(project, *arguments):
    found = project.run(*arguments)
    return {key[4:]: status for key, status in found.items() if key.startswith("dbt/") and status != "skipped"}


@pytest.mark.long
def test_an_edit_makes_stale_what_it_reaches_and_no_more(project, shop):
    files = {
        "macros/all.sql": """
            {% macro doubled(x) %} {{ x }} * {{ factor() }} {% endmacro %}
            {% macro factor() %}{{ return(adapter.dispatch('factor')()) }}{% endmacro %}
            {% macro default__factor() %} 2 {% endmacro %}
            {% macro rare() %} 7 {% endmacro %}
            {% macro unused() %} 0 {% endmacro %}
        """,
        "seeds/rates.csv": "rate\n1\n",
        "models/plain.sql": f"select {{{{ doubled('cents') }}}} as n from {ORDERS}",
        "models/asking.sql": f"{ASKS} select {{{{ doubled('cents') }}}} + {{{{ var('a') }}}} as n from {ORDERS}",
        "models/branch.sql": "select {{ rare() if execute and run_query('select 5').rows[0][0] == 5 else 0 }} as n",
        "models/with_var.sql": "select {{ var('b', 0) }} as n",
        "models/in_order.sql": f"{ASKS} select '{{{{ var('d') | join }}}}' as n",
        "models/by_name.sql": "select rate from {{ target.schema }}.rates",
    }
    shop(files, {"vars": {"a": 1, "d": {"y": 0, "x": 0}}})
    assert len(ran(project)) == 7
    assert project.tuples("dbt/in_order") == [("yx",)]

    def stale_after(old, new, file):
        project.edit(old, new, file)
        stale = {key[4:] for key in project.stale()}
        project.run()
        return stale

    macros = "shop/macros/all.sql"
    assert stale_after(" 2 {%", " 3 {%", macros) == {"plain", "asking"}
    assert stale_after(" 0 {%", " 1 {%", macros) == set()
    assert stale_after(" 7 {%", " 8 {%", macros) == {"branch"}
    assert stale_after("'a': 1", "'a': 1, 'b': 4, 'c': 5", "src/pipeline.py") == {"with_var"}
    reordered = "'a': 2, 'b': 4, 'c': 5, 'd': {'x': 0, 'y': 0}"
    assert stale_after("'a': 1, 'b': 4, 'c': 5, 'd': {'y': 0, 'x': 0}", reordered, "src/pipeline.py") == {
        "asking",
        "in_order",
    }
    assert stale_after("select", "-- A comment.\nselect\n   ", "shop/models/plain.sql") == set()
    assert stale_after("as n", "+ 1 as n", "shop/models/plain.sql") == {"plain"}
    assert stale_after("1", "9", "shop/seeds/rates.csv") == {"rates"}
    rows = {name: project.tuples(f"dbt/{name}") for name in ("plain", "asking", "branch", "with_var", "by_name")}
    assert rows == {"plain": [(16,)], "asking": [(17,)], "branch": [(8,)], "with_var": [(4,)], "by_name": [(9,)]}

    # The edits of single files were parsed alone, and a parse of the whole gives the same.
    project.json("build")
    bundle = (project.root / "dist/bundle.zip").read_bytes()
    (project.root / ".puppi/cache").rename(project.root / ".puppi/old")
    project.json("build")
    assert (project.root / "dist/bundle.zip").read_bytes() == bundle


def test_what_depends_on_the_clock_or_a_variable_is_not_skipped(project, shop):
    shop(
        {
            "profiles.yml": "shop: {outputs: {dev: {password: hunter22}}}",
            "models/sql_clock.sql": "select now() > '2020-01-01' as n",
            "models/jinja_clock.sql": "select '{{ run_started_at }}' as n",
            "models/salted.sql": "select md5('{{ env_var('SHOP_SALT') }}') as n",
            "models/after.sql": "select * from {{ ref('sql_clock') }}",
            "models/computed.sql": "select {{ var(run_query('select chr(97)').rows[0][0], 0) if execute }} as n",
            "models/schema.yml": """
                models:
                  - name: after
                    description: It follows.
                    config: {tags: [late]}
                    columns: [{name: n, description: Always true.}]
            """,
        },
        {"vars": {"a": 1}},
    )
    project.variables |= {"SHOP_SALT": "first-salt", "DBT_EMPTY": "true"}
    project.run()
    cached = {path: path.stat().st_mtime_ns for path in (project.root / ".puppi/cache").rglob("*.msgpack")}
    always = {"sql_clock": "unchanged", "jinja_clock": "materialized", "computed": "unchanged"}
    assert ran(project) == always
    assert {path: path.stat().st_mtime_ns for path in (project.root / ".puppi/cache").rglob("*.msgpack")} == cached
    assert project.json("plan", "dbt/sql_clock")[0]["note"] == "it always runs, since it reads the clock"

    project.variables["SHOP_SALT"] = "second-salt"
    assert project.stale() == {"dbt/salted": ["definition_changed"]}
    assert ran(project) == always | {"salted": "materialized"}
    assert project.run("tag:late") == {"dbt/after": "skipped"}
    assert project.assets()["dbt/after"]["description"] == "It follows."
    lineage = project.json("lineage", "dbt/after", "--column", "n")
    assert (lineage["description"], lineage["upstream"]) == (
        "Always true.",
        [{"asset": "dbt/sql_clock", "column": "n"}],
    )

    project.json("build")
    assert "shop/models/after.sql" in zipfile.ZipFile(project.root / "dist/bundle.zip").namelist()
    kept = [path for folder in (".puppi", "dist") for path in (project.root / folder).rglob("*") if path.is_file()]
    assert [path for path in kept for secret in (b"-salt", b"hunter22") if secret in path.read_bytes()] == []


@pytest.mark.long
def test_a_table_that_only_a_real_answer_names_is_refused_until_it_is_declared(project, shop):
    read = "select * from dbt.{{ run_query(\"select 'ra' || 'tes'\").rows[0][0] if execute }}"
    shop({"seeds/rates.csv": "rate\n1\n", "models/found.sql": read})
    assert "-- depends_on: {{ ref('rates') }}" in project.attempts(code=1)["dbt/found"]["error"]
    shop({"models/found.sql": "-- depends_on: {{ ref('rates') }}\n" + read})
    project.run()
    assert project.tuples("dbt/found") == [(1,)]


@pytest.mark.long
def test_tables_that_are_no_assets_are_read_as_they_are_on_every_run(stored, shop, request):
    import duckdb

    on_postgres = stored.kind == "postgres"
    source = "{name: people, freshness: {warn_after: {count: 1, period: day}}, loaded_at_field: seen}"
    files = {
        "models/raw.yml": f"sources: [{{name: raw, tables: [{source}]}}]",
        "models/mapped.sql": f"select id from {ORDERS}",
        "models/viewed.sql": "{{ config(materialized='view') }} select id from {{ source('raw', 'people') }}",
        "models/hooked.sql": "{{ config(post_hook='update {{ this }} set id = (select max(id) from raw.people)') }}"
        " select 0 as id",
        "models/limited.sql": "{{ config(materialized='incremental', unique_key='id', "
        "incremental_predicates=['id in (select id from raw.people)']) }} select 1 as id",
        "models/spelled.sql": "select people.id from raw.people",
        "models/found.sql": "select {{ 1 if execute and adapter.get_relation(none, 'raw', 'later') else 0 }} as id",
    }
    if on_postgres:
        files["models/called.sql"] = "select counted() as id"
        files["models/calling.sql"] = "{{ config(post_hook='update {{ this }} set id = counted()') }} select 0 as id"
        files["models/pair.sql"] = "select {{ run_query('select min(1), min(2)').rows[0]['min_2'] if execute }} as id"
        sql = request.getfixturevalue("db").sql
    else:
        files["models/files.yml"] = (
            "sources: [{name: files, config: {external_location: '{name}.csv'}, tables: [{name: ids}]}]"
        )
        files |= {"models/called.sql": "select id from {{ source('files', 'ids') }}", "ids.csv": "id\n1\n"}

        def sql(statement):
            with duckdb.connect(stored.root / "former.duckdb") as connection:
                connection.execute(statement)

    shop(files, {} if on_postgres else {"duckdb": "former.duckdb"})
    sql("create schema raw; create table raw.people as select 1 as id, timestamp '2020-01-01' as seen")
    if on_postgres:
        sql("create function counted() returns int language sql as 'select max(id) from raw.people'")
    (check,) = stored.attempts()["dbt/viewed"]["checks"]
    assert (check["name"], check["passed"], check["severity"]) == ("freshness_raw_people", False, "warn")
    sql("update raw.people set id = 2; create table raw.later (a int)")
    shop({"ids.csv": "id\n2\n"})
    assert stored.tuples("dbt/viewed") == [(1,)]
    changed = ["viewed", "spelled", "called", "hooked", *["calling"] * on_postgres]
    assert ran(stored) == dict.fromkeys([*changed, "found", "limited"], "materialized")
    assert [stored.tuples(f"dbt/{name}") for name in changed] == [[(2,)]] * len(changed)
    assert not on_postgres or stored.tuples("dbt/pair") == [(2,)]


@pytest.mark.long
def test_a_preview_renders_as_its_base_would(project, shop):
    shop({"models/a.sql": f"{ASKS} select '{{{{ target.name }}}}' as place, cents from {ORDERS}"})
    project.run()
    project.edit("cents from", "cents * 2 as cents from", "shop/models/a.sql")
    assert [each["asset"] for each in project.json("preview", "fix")["diffs"]] == ["dbt/a"]
    assert project.json("env", "promote", "fix")["adopted"] == ["dbt/a"]
    assert (project.tuples("dbt/a"), ran(project)) == ([("dev", 10)], {})
