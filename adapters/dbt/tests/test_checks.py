"""dbt's tests, as checks."""

import datetime as dt

import pytest

SCHEMA = """
sources:
  - name: app
    tables:
      - name: orders
        loaded_at_field: seen
        freshness: {warn_after: {count: 1, period: day}, error_after: {count: 9, period: day}}
        columns: [{name: id, data_tests: [not_null]}]
models:
  - name: orders
    columns:
      - name: id
        data_tests:
          - unique: {name: one_each, config: {where: "cents > 0"}}
          - relationships: {name: all_large, arguments: {to: "ref('large')", field: id}, config: {where: "cents = 77"}}
      - name: cents
        data_tests:
          - not_null: {name: priced, config: {warn_if: "> 0", error_if: "> 1"}}
          - accepted_values: {name: usual, arguments: {values: [5, 0, 77, 100], quote: false}, config: {severity: warn}}
unit_tests:
  - name: keeps_the_large
    model: large
    given: [{input: "ref('orders')", rows: [{id: 1, cents: 99}, {id: 2, cents: 100}]}]
    expect: {rows: [{id: 2}]}
"""


@pytest.mark.long
def test_a_failed_test_holds_its_rows_back(stored, shop):
    shop(
        {
            "models/sources.yml": SCHEMA,
            "models/orders.sql": "select id, cents from {{ source('app', 'orders') }}",
            "models/large.sql": "select id from {{ ref('orders') }} where cents >= {{ env_var('SHOP_LARGE', 100) }}",
            "models/off.sql": "{{ config(enabled=false) }} select 1",
            "tests/of_a_disabled_model.sql": "select * from {{ ref('off') }}, {{ ref('large') }}",
            "tests/not_too_many.sql": "select 1 as n from {{ ref('large') }} having count(*) > 2",
        }
    )

    def outcome(*pairs, days=0, code=0):
        """Give the status of each model, with the checks that failed."""
        seen = dt.datetime.now(dt.UTC) - dt.timedelta(days)
        stored.feed([{"id": key, "cents": cents, "seen": seen} for key, cents in pairs])
        attempts = stored.attempts(code=code)
        found = [attempts[key] for key in ("dbt/orders", "dbt/large")]
        failed = {c["name"]: c["severity"] for each in found for c in each["checks"] if not c["passed"]}
        outcome.rows = [row for each in found for c in each["checks"] for row in c["rows"]]
        return [each["status"] for each in found], failed

    good, held = ["materialized", "materialized"], ["quarantined", "blocked"]
    assert outcome((1, 100), (2, 0), (2, 0)) == (good, {})
    assert outcome((1, 5), (1, 5), code=1) == (held, {"one_each": "block"})
    assert (outcome.rows, stored.tuples("dbt/large")) == ([{"unique_field": 1, "n_records": 2}], [(1,)])
    assert outcome((1, None), (2, 6), (3, 100)) == (good, {"priced": "warn", "usual": "warn"})
    assert outcome((1, None), (2, None), (3, 5), code=1) == (held, {"priced": "block"})
    assert outcome((None, 5), (1, 5), code=1) == (held, {"source_not_null_app_orders_id": "block"})
    assert outcome((4, 100), days=2) == (good, {"freshness_app_orders": "warn"})
    assert outcome((5, 100), days=10, code=1) == (held, {"freshness_app_orders": "block"})
    late = ["materialized", "quarantined"]
    assert outcome((1, 100), (2, 100), (3, 100), code=1) == (late, {"not_too_many": "block"})
    assert outcome((1, 77), code=1) == (late, {"dbt/orders:all_large": "block"})
    stored.variables["SHOP_LARGE"] = "99"
    assert outcome((9, 100), code=1) == (late, {"keeps_the_large": "block"})
    assert outcome.rows == [{"actual_or_expected": "actual", "id": 1}]
