"""The local and the remote engine implement one interface."""

import inspect

import pytest

from puppi.engine.api.administration import LocalAdministration
from puppi.engine.api.local import LocalEngine
from puppi.engine.api.protocol import Administration, Engine
from puppi_cli.remote import RemoteAdministration, RemoteEngine


@pytest.mark.parametrize(
    ("protocol", "kind"),
    [
        (Engine, LocalEngine),
        (Engine, RemoteEngine),
        (Administration, LocalAdministration),
        (Administration, RemoteAdministration),
    ],
)
def test_each_method_is_implemented_with_the_same_parameters(protocol, kind):
    """A method that is left out would be inherited from the protocol, and silently give None."""
    for name in (name for name, member in vars(protocol).items() if inspect.isfunction(member) and name[0] != "_"):
        wanted, found = (list(inspect.signature(vars(each)[name]).parameters) for each in (protocol, kind))
        assert found[: len(wanted)] == wanted, name
