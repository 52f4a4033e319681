"""Incremental models and snapshots, whose rows may be the only copy."""

import pytest

pytestmark = pytest.mark.long
ORDERS = "select id, cents from {{ source('app', 'orders') }}"
SNAPSHOT = """
    {% snapshot states %}
    {{ config(unique_key='id', strategy='check', check_cols='all') }}
    select id, cents from {{ source('app', 'orders') }}
    {% endsnapshot %}
"""
KEYS = ("dbt/kept", "dbt/locked", "dbt/states")


def model(**config):
    return f"{{{{ config({config!r}) }}}} {ORDERS}"


def ids(project, *keys):
    return [sorted(row["id"] for row in project.rows(key)) for key in keys]


def test_they_keep_their_rows_until_a_full_refresh(stored, shop):
    def load(*pairs, arguments=(), code=0):
        stored.feed([{"id": key, "cents": cents} for key, cents in pairs])
        return stored.attempts(*arguments, code=code)

    shop(
        {
            "models/kept.sql": model(materialized="incremental"),
            "models/locked.sql": model(materialized="incremental", unique_key="id", full_refresh=False),
            "models/strict.sql": model(materialized="incremental", unique_key="id", on_schema_change="fail"),
            "models/later.sql": model(materialized="view"),
            "snapshots/states.sql": SNAPSHOT,
        }
    )
    load((1, 5))
    load((2, 5))
    # Its code, its key, its tests and its kind all change.
    shop(
        {
            "models/kept.sql": model(materialized="incremental", unique_key="id") + " where cents > 0",
            "models/later.sql": model(materialized="incremental", unique_key="id"),
            "models/tests.yml": "models: [{name: locked, columns: [{name: id, data_tests: [unique]}]}]",
        }
    )
    load((2, 6), (3, 5))
    assert ids(stored, *KEYS, "dbt/later") == [[1, 2, 3], [1, 2, 3], [1, 2, 2, 3], [2, 3]]
    assert stored.tuples("dbt/kept") == [(1, 5), (2, 6), (3, 5)]

    upstream = stored.json("lineage", "dbt/states", "--column", "dbt_scd_id")["upstream"]
    assert upstream == [{"asset": "app/orders", "column": "id"}]

    load((4, 5))
    stored.json("rollback", "app/orders")
    assert ids(stored, *KEYS) == [[1, 2, 3], [1, 2, 3], [1, 2, 2, 3]]
    load((5, 5), arguments=["app/orders+", "--full-refresh"])
    assert ids(stored, *KEYS) == [[5], [1, 2, 3, 5], [1, 2, 2, 3, 5]]
    load((5, 5), arguments=[*KEYS, "--full-refresh"])
    assert ids(stored, *KEYS) == [[5], [1, 2, 3, 5], [5]]

    stored.edit("id, cents", "id, cents, 1 as more", "shop/models/strict.sql")
    stored.edit("incremental", "table", "shop/models/later.sql")
    attempts = load((6, 5), code=1)
    assert "out of sync" in attempts["dbt/strict"]["error"]
    assert "--full-refresh" in attempts["dbt/later"]["error"]


def test_they_go_on_from_dbts_own_tables_and_deliver_to_them(project, connect, db, shop):
    connect("warehouse", "postgres")
    db.sql("""
        create schema analytics; create table analytics."Kept" as select 7 as id, 1 as cents;
        create table analytics.later as select 8 as id, 1 as cents;
        create view public.dashboard as select sum(cents) as cents from analytics."Kept"
    """)
    files = {"models/kept.sql": model(materialized="incremental", unique_key="id", alias="Kept")}
    files["models/later.sql"] = model(materialized="table")
    shop(files | {"models/inner.sql": model(materialized="ephemeral")}, {"schema": "analytics"})
    project.run("app/orders")
    assert "adopt=True" in str(project.puppi("try", "dbt/kept"))

    project.load([{"id": 2, "cents": 0}], "app/orders")
    shop({}, {"schema": "analytics", "adopt": True})
    project.run()
    # Its first version came from what is rolled back, and it still has dbt's rows afterwards.
    project.json("rollback", "app/orders")
    assert project.tuples("dbt/kept") == [(1, 5), (7, 1)]

    project.feed([{"id": 1, "cents": 5}])
    (project.root / "shop/models/kept.sql").rename(project.root / "shop/models/renamed.sql")
    arguments = {"schema": "analytics", "deliver_to": "warehouse", "deliver": ["kept"]}
    shop({"models/later.sql": model(materialized="incremental")}, arguments)
    assert 'names={"renamed": "kept"}' in project.fails("build")
    shop({}, arguments | {"names": {"renamed": "kept"}})
    assert [key for key in project.run() if key.startswith("dbt_out/")] == ["dbt_out/kept"]
    assert (db.sql("select * from dashboard"), project.tuples("dbt/later")) == ([(6,)], [(1, 5)])
    project.load([{"id": 7, "cents": 10}])
    assert db.sql('select * from analytics."Kept" order by 1') == [(1, 5), (7, 10)]
    project.run("dbt/kept+", "--full-refresh")
    assert db.sql("select * from dashboard") == [(10,)]
