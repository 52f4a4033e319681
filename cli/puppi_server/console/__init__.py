"""The web console: pages that are rendered on the server, from the same engine that the command line calls."""

from puppi_server.console.pages import actions, assets, entry, graph, plans, previews, runs, settings, versions
from puppi_server.console.responses import fault_page

_MODULES = entry, graph, assets, versions, runs, plans, settings, previews, actions
ROUTES = [route for module in _MODULES for route in module.ROUTES]
__all__ = ["ROUTES", "fault_page"]
