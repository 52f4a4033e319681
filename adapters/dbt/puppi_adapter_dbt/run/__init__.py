"""What a worker does for one of dbt's assets, or for one of its tests."""
