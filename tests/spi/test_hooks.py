"""Hooks are called through pluggy, and one plugin's fault stays its own."""

import importlib
import inspect
import textwrap

import pytest

from puppi import PuppiError, hookspecs
from puppi.discovery import Plugins
from puppi.plugin import Event

PRELUDE = """
from types import SimpleNamespace as Named
from puppi import hookimpl
seen = []
"""
# For each hook that lists things: a built-in's name, the attribute that holds it, and how to look it up.
LISTINGS = {
    "puppi_checks": ("unique", "name", Plugins.check_kind),
    "puppi_producers": ("sql", "name", Plugins.producer),
    "puppi_connectors": ("http", "type", Plugins.connector),
}
every_listing = pytest.mark.parametrize("hook", LISTINGS)


@pytest.fixture
def plugin(installed):
    def add(code, name="extra"):
        return importlib.import_module(installed.add("plugins", name, PRELUDE + textwrap.dedent(code)))

    return add


def announce(plugins):
    plugins.announce(Event(kind="log", run="1", environment="dev"), None, lambda text: text.replace("s3cret", "***"))


@every_listing
@pytest.mark.parametrize(("option", "wins"), [("tryfirst", True), ("trylast", False)])
def test_the_hook_that_is_called_first_wins(plugin, hook, option, wins):
    name, attribute, find = LISTINGS[hook]
    if hook == "puppi_connectors" and option == "trylast":
        plugin(f"@hookimpl\ndef {hook}(): return [Named(type='http')]", "usual")
    plugin(f"@hookimpl({option}=True)\ndef {hook}(): yield Named({attribute}={name!r}, mine=True)")
    assert hasattr(find(Plugins(), name), "mine") is wins


def test_a_plugins_description_of_a_type_comes_before_the_adapters(plugin):
    plugin("@hookimpl\ndef puppi_connectors(): return [Named(type='http', mine=True)]")
    assert Plugins().connector("http").mine


@every_listing
def test_a_wrapper_can_change_a_listing(plugin, hook):
    name, attribute, find = LISTINGS[hook]
    plugin(f"""
        @hookimpl(wrapper=True)
        def {hook}():
            lists = yield
            return [[Named({attribute}=each.{attribute}, wrapped=each) for each in found] for found in lists]
    """)
    assert getattr(find(Plugins(), name).wrapped, attribute) == name


@every_listing
def test_a_listing_that_fails_costs_only_its_own_entries(plugin, hook):
    name, attribute, find = LISTINGS[hook]
    plugin(f"@hookimpl(tryfirst=True)\ndef {hook}(): raise ValueError('no licence')")
    plugins = Plugins()
    assert getattr(find(plugins, name), attribute) == name
    with pytest.raises(PuppiError, match=r"No plugin offers.*'extra'.*is broken: ValueError: no licence"):
        plugins.check_kind("mine")


def test_a_broken_wrapper_is_named(plugin):
    plugin("@hookimpl(wrapper=True)\ndef puppi_checks(): return (yield) + 1")
    with pytest.raises(PuppiError, match="wrapper of puppi_checks is broken: TypeError"):
        Plugins().check_kind("unique")


def test_observers_keep_their_order_and_outlast_each_others_faults(plugin, caplog):
    module = plugin("""
        @hookimpl(specname="puppi_event", trylast=True)
        def last(event): seen.append(f"last {event.kind}")

        @hookimpl(specname="puppi_event")
        def broken(): raise ValueError("the s3cret")

        @hookimpl(specname="puppi_event", tryfirst=True)
        def first(context): seen.append("first")

        @hookimpl(specname="puppi_event", hookwrapper=True, tryfirst=True)
        def outermost():
            raise OSError("before its yield")
            yield

        @hookimpl(specname="puppi_event", wrapper=True)
        def around():
            seen.append("before")
            yield
            seen.append("after")
            raise KeyError("s3cret")
    """)
    announce(Plugins())
    assert module.seen == ["before", "first", "last log", "after"]
    assert all(message.startswith("Plugin 'extra'") for message in caplog.messages)
    assert [message.partition(" failed ")[2] for message in caplog.messages] == [
        "on a log event: OSError('before its yield')",
        "on a log event: ValueError('the ***')",
        "on a log event: KeyError('***')",
    ]


@pytest.mark.parametrize("name", [name for name in vars(hookspecs) if name.startswith("puppi_")])
def test_each_hook_documents_its_parameters(name):
    hook = getattr(hookspecs, name)
    assert [each for each in inspect.signature(hook).parameters if f":param {each}:" not in hook.__doc__] == []
    assert (":return:" in hook.__doc__) is (hook.__annotations__["return"] != "None")
