"""What the routes call."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from puppi.engine.administration import Administration
from puppi.engine.dispatching import Dispatcher
from puppi.engine.host import Host
from puppi.engine.service import Engine
from puppi.engine.workspace import Workspace
from puppi.plugin import Event


@attrs.frozen
class Backend:
    host: Host
    dispatcher: Dispatcher
    observe: Callable[[Event], None]

    @property
    def administration(self) -> Administration:
        return Administration(self.host)

    def engine(self, environment: str) -> Engine:
        return Engine(Workspace(self.host, environment), None, self.observe)
