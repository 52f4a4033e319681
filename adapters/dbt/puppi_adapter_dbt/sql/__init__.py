"""Pure rules about the SQL that dbt renders."""
