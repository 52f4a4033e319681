"""The engine's objects that the routes call."""

from __future__ import annotations

import logging
import secrets
import threading
import time
from collections.abc import Callable

import attrs

from puppi import PuppiError, TransientError
from puppi.data.json_text import Json
from puppi.engine.actions.base import ActionRun
from puppi.engine.api.administration import LocalAdministration
from puppi.engine.api.engines import engine_for
from puppi.engine.api.local import LocalEngine
from puppi.engine.api.previews import LocalPreviews
from puppi.engine.execution.reports import iso_time
from puppi.engine.hosting.dispatcher import Dispatcher
from puppi.engine.hosting.host import Host
from puppi.plugin import Event

_FACT_SECONDS = 30
_log = logging.getLogger("puppi")


@attrs.define
class Backend:
    """What every route is given: the host, its dispatcher, and the observer of its runs."""

    host: Host
    dispatcher: Dispatcher
    observe: Callable[[Event], None]
    # Why `puppi dev` could not take the last save.
    notice: str | None = None
    # The name of the token of the request that this copy is for.
    asked_by: str | None = None
    _sign_in_codes: set[str] = attrs.field(factory=set, repr=False)
    # By environment: when its live facts were read, and those.
    _facts: dict[str, tuple[float, Json]] = attrs.field(factory=dict, repr=False)
    _reading_facts: threading.Lock = attrs.field(factory=threading.Lock, repr=False)

    def acting_for(self, token_name: str | None) -> Backend:
        return attrs.evolve(self, asked_by=token_name)

    @property
    def administration(self) -> LocalAdministration:
        return LocalAdministration(self.host)

    @property
    def previews(self) -> LocalPreviews:
        return LocalPreviews(self.host, self.observe, asked_by=self.asked_by)

    def engine(self, environment: str) -> LocalEngine:
        return engine_for(self.host, self.host.workspace(environment), None, self.observe, self.asked_by)

    def follow(self, start: Callable[[], ActionRun]) -> str:
        """Start an action, carry it out in the background, and return the id of its run."""
        if self.dispatcher.draining:
            raise TransientError("The engine is stopping. Try again once it is back.")
        run = start()
        run.watched = True

        def carry_out() -> None:
            try:
                run.execute()
            except Exception as error:
                fault = run.workers.workspace.redactor.text(str(error))
                _log.warning("Run %s failed. %s", run.number, fault, exc_info=not isinstance(error, PuppiError))

        self.dispatcher.run_in_background(carry_out, run.cancel)
        return str(run.number)

    def facts(self, environment: str) -> Json:
        """Return an environment's live facts. Reading them takes a worker, so one reading is shared for a while."""
        with self._reading_facts:
            if environment not in self._facts or time.time() > self._facts[environment][0] + _FACT_SECONDS:
                facts = self.engine(environment).facts()
                self._facts[environment] = time.time(), facts
            read_at, facts = self._facts[environment]
        return {"read_at": iso_time(read_at), "assets": facts}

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
