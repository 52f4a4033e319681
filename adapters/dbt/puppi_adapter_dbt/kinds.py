"""The names of the kinds of check that dbt's tests become. Manifests store them."""

TEST, LIVE_TEST, UNIT_TEST, FRESHNESS = "dbt.test", "dbt.live_test", "dbt.unit_test", "dbt.freshness"
