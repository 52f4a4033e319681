"""pytest fixtures. Import one into `conftest.py` to use it."""

from __future__ import annotations

from pathlib import Path

import pytest

from puppi.testing.projects import Project


@pytest.fixture
def puppi_project(tmp_path: Path) -> Project:
    """A pytest fixture that gives each test a new `Project`. Import it into `conftest.py`."""
    return Project(tmp_path / "project")
