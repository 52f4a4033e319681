"""Starting from a dbt project, what is refused in one, and deploying one."""

import json

import pytest

from puppi import PuppiError
from puppi_adapter_dbt.files import read_project
from puppi_adapter_dbt.profiles import scaffold
from support.projects import Pipeline, mentions

UNSUPPORTED = {
    "models/python.py": "def model(dbt, session):\n    return session.sql('select 1')\n",
    "models/custom.sql": "{{ config(materialized='mine') }} select 1 as n",
    "models/headed.sql": "{{ config(sql_header='set threads = 1;') }} select 1 as n",
    "models/audited.sql": "{{ config(post_hook='insert into audit values (1)') }} select 1 as n",
    "models/granted.sql": "{{ config(grants={'select': ['a']}, post_hook='analyze {{ this }}') }} select 1",
    "models/itself.sql": "select 1 as n {% if load_relation(this) %} union all select n from {{ this }} {% endif %}",
    "models/exposures.yml": "exposures: [{name: board, type: dashboard, owner: {name: a}}]",
    "macros/mine.sql": "{% materialization mine, default %}{{ return({'relations': []}) }}{% endmaterialization %}",
    "dbt_project.yml": "name: shop\non-run-start: ['create schema audit']",
}


def test_all_that_is_not_supported_is_listed_at_once(project, shop):
    shop(UNSUPPORTED, {"sources": {"app.order": "app/orders"}})
    lines = project.fails("build").splitlines()
    for file, *words in [
        ("models/python.py", "Python model"),
        ("models/custom.sql", "custom materialization 'mine'"),
        ("models/headed.sql", "sql_header"),
        ("models/audited.sql", "post-hook", "insert into audit", "skip_hooks"),
        ("models/granted.sql", "Warning: ", "`grants`"),
        ("models/granted.sql", "Warning: ", "post-hook"),
        ("models/itself.sql", "its own earlier rows"),
        ("models/exposures.yml", "Warning: ", "exposures"),
        ("dbt_project.yml", "on-run-start"),
        ("dbt_project.yml", "'app.order'", "'app.orders'"),
    ]:
        assert any(mentions(line, f"shop/{file}:", *words) for line in lines), (file, lines)


@pytest.mark.long
def test_what_is_left_out_on_purpose_can_be_replaced(project, shop):
    arguments = {"exclude": ["python", "custom", "he*", "itself"], "skip_hooks": True, "prefix": "old"}
    files = {"models/reader.sql": "select id from {{ ref('python') }}", "models/wrong.sql": "select 1 as a,\nnothing"}
    files |= {"seeds/empty.csv": "", "seeds/parted.csv": "a;b\n1,5;2\n"}
    shop(UNSUPPORTED | files, arguments | {"sources": {"python": "app/orders"}})
    assert any("skip_hooks" in warning for warning in project.json("build")["warnings"])
    errors = {key: attempt["error"] for key, attempt in project.attempts(code=1).items()}
    assert mentions(errors["old/wrong"], "nothing", "shop/models/wrong.sql")
    assert ("is empty" in errors["old/empty"], "`delimiter`" in errors["old/parted"]) == (True, True)
    assert project.tuples("old/reader") == [(1,)]
    shop({"models/wrong.sql": "select * from {{ ref('absent') }}"})
    assert mentions(project.fails("build"), "shop/models/wrong.sql:", "absent")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"models/a.sql": "select 'größe'".encode("cp1252")}, ["shop/models/a.sql", "UTF-8"]),
        ({"seeds/a.csv": "a\n1".encode("utf-16")}, ["shop/seeds/a.csv", "UTF-8"]),
        ({"packages.yml": b"packages: [{package: a/b}]"}, ["dbt deps"]),
        ({"dbt_project.yml": b"model-paths: [../other]"}, ["model-paths", "outside"]),
        ({"dbt_project.yml": b"name: a\n b: ["}, ["shop/dbt_project.yml:2", "YAML"]),
    ],
)
def test_a_folder_that_cannot_be_read_is_named(tmp_path, files, words):
    for name, content in ({"dbt_project.yml": b"name: shop"} | files).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    with pytest.raises(PuppiError) as raised:
        read_project(tmp_path, "shop")
    assert mentions(str(raised.value), *words)


def test_a_profile_gives_its_settings_and_never_a_secret(project, shop, tmp_path, monkeypatch):
    def taken(output):
        shop({"profiles.yml": f"shop:\n  target: \"{{{{ env_var('ANY', 'prod') }}}}\"\n  outputs:\n    prod: {output}"})
        return scaffold(project.root / "shop", tmp_path / "new", None)

    monkeypatch.delenv("DBT_PROFILES_DIR", raising=False)
    found = taken("""{type: postgres, host: "{{ env_var('H') }}", port: "{{ env_var('P', '6432') | int }}", user: ann,
        dbname: shop, schema: analytics, pass: hunter22, role: owner}""")
    assert found.binding == {
        "host": {"env": "H"},
        "port": {"env": "P", "default": 6432},
        "user": "ann",
        "database": "shop",
    }
    assert mentions(found.pipeline, '"../project/shop"', 'schema="analytics"', 'target="prod"', "adopt=True")
    assert mentions(" ".join(found.notes), "PGPASSWORD", "role")
    assert "hunter22" not in repr(found)
    found = taken("""{type: postgres, password: "{{ env_var('DBT_ENV_SECRET_P', 'hunter22') }}"}""")
    assert (found.binding, "hunter22" in repr(found)) == (
        {"password": {"env": "DBT_ENV_SECRET_P", "default": None}},
        False,
    )
    found = taken("{type: snowflake, schema: analytics, password: hunter22}")
    assert (found.adapter, found.binding, "snowflake" in found.notes[0]) == ("filesystem", {}, True)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["none", "postgres"])
def test_init_makes_a_project_that_runs_at_once(project, shop, request, tmp_path, kind):
    shop({"seeds/rates.csv": "rate\n1\n", "models/twice.sql": "select rate * 2 as n from {{ ref('rates') }}"})
    variables = {"HOME": str(tmp_path)}
    if kind == "postgres":
        db = request.getfixturevalue("db")
        output = {"type": "postgres", **db.config, "schema": "s", "password": "{{ env_var('SHOP_PASSWORD') }}"}
        shop({"profiles.yml": json.dumps({"shop": {"target": "dev", "outputs": {"dev": output}}})})
        variables["SHOP_PASSWORD"] = db.secrets["password"]
    project.variables |= variables
    project.json("init", "../made", "--from-dbt", "shop")
    made = Pipeline.__new__(Pipeline)
    made.root, made.variables = tmp_path / "made", variables
    assert made.run() == {"dbt/rates": "materialized", "dbt/twice": "materialized"}
    assert made.tuples("dbt/twice") == [(2,)]
    assert kind == "none" or db.sql("select n from dev_dbt.twice") == [(2,)]


@pytest.mark.long
def test_a_server_runs_the_bundle_with_its_own_variables(project, connect, serve, shop):
    connect("warehouse", "postgres")
    shop(
        {
            "dbt_project.yml": "name: shop\nmodels: {+schema: \"{{ env_var('SHOP_SCHEMA', 'laptop') }}\"}",
            "seeds/rates.csv": "rate\n1\n",
            "models/placed.sql": "select rate, '{{ this.schema }}' as place from {{ ref('rates') }}",
        }
    )
    project.edit("fed()", '[{"id": 1}]')
    serve(SHOP_SCHEMA="server").host(project)
    (project.root / "shop").rename(project.root / "gone")
    project.run()
    assert project.tuples("dbt/placed") == [(1, "dbt_server")]
    assert project.run()["dbt/placed"] == "skipped"
