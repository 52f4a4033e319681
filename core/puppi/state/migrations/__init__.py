"""Alembic migrations of the state. They are imported only when the stored revision is behind."""
