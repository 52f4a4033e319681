"""A dbt project, unchanged, as Puppi assets."""

from __future__ import annotations

from puppi_adapter_dbt.declaration import project

__all__ = ["project"]
