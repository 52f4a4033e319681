import pytest

from support.previews import SHOP, orders


@pytest.fixture
def shop(stored):
    """A project on each SQL engine that has run once."""
    stored.connect("out", "filesystem", {"root": "out"})
    stored.declare(SHOP)
    stored.load(orders(1, 2, 3))
    return stored


@pytest.fixture
def files(project):
    """The same, on files alone."""
    project.connect("out", "filesystem", {"root": "out"})
    project.declare(SHOP)
    project.load(orders(1, 2, 3))
    return project
