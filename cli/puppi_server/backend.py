"""The engine's objects that the routes call."""

from __future__ import annotations

import secrets
from collections.abc import Callable

import attrs

from puppi.engine.api.administration import LocalAdministration
from puppi.engine.api.engines import engine_for
from puppi.engine.api.local import LocalEngine
from puppi.engine.api.previews import LocalPreviews
from puppi.engine.hosting.dispatcher import Dispatcher
from puppi.engine.hosting.host import Host
from puppi.plugin import Event


@attrs.define
class Backend:
    """What every route is given: the host, its dispatcher, and the observer of its runs."""

    host: Host
    dispatcher: Dispatcher
    observe: Callable[[Event], None]
    # Why `puppi dev` could not take the last save.
    notice: str | None = None
    _sign_in_codes: set[str] = attrs.field(factory=set, repr=False)

    @property
    def administration(self) -> LocalAdministration:
        return LocalAdministration(self.host)

    @property
    def previews(self) -> LocalPreviews:
        return LocalPreviews(self.host, self.observe)

    def engine(self, environment: str) -> LocalEngine:
        return engine_for(self.host, self.host.workspace(environment), None, self.observe)

    def create_sign_in_code(self) -> str:
        """Create a single-use code that signs one browser in as an admin."""
        self._sign_in_codes.add(code := secrets.token_urlsafe(24))
        return code

    def redeem_sign_in_code(self, code: str) -> bool:
        try:
            self._sign_in_codes.remove(code)
        except KeyError:
            return False
        return True
