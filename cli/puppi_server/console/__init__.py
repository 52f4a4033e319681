"""The web console: pages that are rendered on the server, from the same engine that the command line calls."""

from puppi_server.console.pages import actions, assets, entry, graph, runs, settings, versions
from puppi_server.console.responses import fault_page

ROUTES = [route for module in (entry, graph, assets, versions, runs, settings, actions) for route in module.ROUTES]
__all__ = ["ROUTES", "fault_page"]
