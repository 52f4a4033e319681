"""The life of a server, from creating its first token to draining its runs."""

from __future__ import annotations

import contextlib
import logging
import socket
import sys
import threading
from collections.abc import Callable
from types import FrameType

import attrs
import uvicorn

from puppi import PuppiError
from puppi.engine.api.administration import LocalAdministration
from puppi.engine.hosting.dispatcher import Dispatcher
from puppi.engine.hosting.host import Host
from puppi.engine.hosting.secrets import write_private
from puppi.plugin import Event
from puppi.state.statuses import AttemptStatus
from puppi_cli.credentials import token_file
from puppi_cli.output import named
from puppi_cli.terminal import printable
from puppi_server.app import make_app
from puppi_server.backend import Backend

_log = logging.getLogger("puppi")


@attrs.frozen(kw_only=True)
class Options:
    address: str
    port: int
    schedules: bool
    drain_seconds: float
    token: str | None = attrs.field(repr=False)


def serve(host: Host, options: Options, ready: Callable[[str, Backend], None]) -> None:
    """Run a server until it is signalled.

    `ready` gets the URL once the port is held, before any request is answered.
    """
    _log_to_stderr()
    LocalAdministration(host).check_key()
    with _listen(options) as listener, contextlib.ExitStack() as stack:
        address, port = listener.getsockname()[:2]
        if generated := _ensure_admin_token(host, options.token):
            _log.info("The admin token is in %s.", host.home / "token")
            with contextlib.suppress(OSError):
                write_private(token_file(port), generated)
                stack.callback(token_file(port).unlink, missing_ok=True)
        backend = Backend(host, Dispatcher(host, _log_event, schedules=options.schedules), _log_event)
        config = uvicorn.Config(
            make_app(backend), log_config=None, access_log=False, lifespan="off", server_header=False
        )
        ready(f"http://{f'[{address}]' if ':' in address else address}:{port}", backend)
        backend.dispatcher.start()
        _Server(config, backend.dispatcher, options.drain_seconds).run([listener])


class _Server(uvicorn.Server):
    """A server that drains: the first signal lets runs end while requests are answered, and a second cancels them."""

    def __init__(self, config: uvicorn.Config, dispatcher: Dispatcher, seconds: float) -> None:
        super().__init__(config)
        self._dispatcher, self._seconds, self._cancel_runs = dispatcher, seconds, threading.Event()
        self._draining: threading.Thread | None = None
        config.timeout_graceful_shutdown = int(seconds) + 1

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self._draining:
            self.force_exit = self._cancel_runs.is_set()
            self._cancel_runs.set()
        else:
            self._draining = threading.Thread(target=self._drain, daemon=True)
            self._draining.start()

    def _drain(self) -> None:
        _log.info("Stopping once the runs under way have ended. Signal again to cancel them.")
        if self._dispatcher.drain(self._seconds, self._cancel_runs):
            # Long enough for those who are watching a run to see its end.
            threading.Event().wait(1)
        self.should_exit = True


def _listen(options: Options) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in options.address else socket.AF_INET
        listener = socket.create_server((options.address, options.port), family=family, backlog=512)
    except OSError as error:
        reason = (error.strerror or "").partition(" (while")[0]
        raise PuppiError(
            f"Cannot listen on {options.address}:{options.port}: {reason}. Choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _ensure_admin_token(host: Host, given: str | None) -> str | None:
    """Make sure that there is an admin token. Return it only if it is one that the server generated."""
    administration, file = LocalAdministration(host), host.home / "token"
    if given:
        if administration.create_token(None, "admin", given.strip())["revoked_at"]:
            _log.warning("The token in PUPPI_API_TOKEN has been revoked. Give a new one.")
        return None
    if file.exists() and administration.find_token(held := file.read_text().strip()):
        return held
    if any(token["scope"] == "admin" and not token["revoked_at"] for token in administration.tokens()):
        return None
    write_private(file, generated := administration.create_token(None, "admin")["token"])
    return str(generated)


def _log_event(event: Event) -> None:
    run, data = f"Run {event.run} in {event.environment}", event.data
    if event.kind == "run_started":
        _log.info("%s started.", run)
    elif event.kind == "run_finished":
        _log.info("%s %s. %s", run, data["status"], data["error"] or "")
    elif event.kind == "attempt_finished" and data["status"] in (AttemptStatus.FAILED, AttemptStatus.QUARANTINED):
        _log.warning("%s: %s %s.", run, named(event.asset, event.partition), data["status"])
    elif event.kind == "log" and event.asset is None:
        _log.warning("%s: %s", run, data["message"])


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record)).rstrip()


def _log_to_stderr() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_PrintableFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.getLogger().handlers, _log.handlers = [handler], []
    _log.setLevel(logging.INFO)
