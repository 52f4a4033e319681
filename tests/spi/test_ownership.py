"""The one rule for who may write to a target that exists."""

import contextlib

import attrs
import pytest

from puppi import PuppiError
from puppi.data.tables import StableName
from puppi.spi.connector import Environment
from puppi.spi.target import Address, Owner, check_owner

MINE, HERE = Owner("id", "dev", "d/a"), Environment("dev", "id")


@pytest.mark.parametrize("field", ["table", "path"])
@pytest.mark.parametrize(
    ("owner", "by_default", "when_named"),
    [
        (MINE, None, None),
        (None, "exists, and Puppi did not create it", None),
        (attrs.evolve(MINE, asset="d/b"), "was delivered by 'd/b'", None),
        (attrs.evolve(MINE, environment_id="other"), "another environment, named 'dev'", "To adopt it, drop it"),
    ],
)
def test_who_may_write(field, owner, by_default, when_named):
    for place, words in ((None, by_default), ("orders", when_named)):
        address = Address(asset="d/a", stable_name=StableName("d", "a"), **{field: place})
        with pytest.raises(PuppiError, match=words) if words else contextlib.nullcontext() as refusal:
            check_owner("The target", owner, address, HERE, field=field, to_adopt="drop it")
        assert not words or f"`{field}`" in str(refusal.value)
