"""Parses a project with dbt, and works out its plan. It runs in a process of its own."""
