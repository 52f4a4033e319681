"""A client that runs a Singer tap, and reads its messages."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import sys
import weakref
from collections.abc import Callable, Generator, Iterator
from decimal import Decimal
from typing import IO, Any

from puppi import PuppiError
from puppi.plugin import Secrets
from puppi_adapter_singer.process import TapProcess
from puppi_adapter_singer.settings import Settings
from puppi_adapter_singer.watcher import Watcher

MAX_MESSAGE_BYTES = 50_000_000


class Client:
    """A client that runs a Singer tap's executable, with the connection's config."""

    def __init__(self, config: dict[str, Any], secrets: dict[str, str]) -> None:
        self._name, self._catalog_flag = config["executable"], config.get("catalog_flag", "--catalog")
        path = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])  # noqa: PTH120
        if not (found := shutil.which(self._name, path=path)):
            raise PuppiError(
                f"There is no executable {self._name!r}. Install the tap, and give its path as `executable`."
            )
        self._executable, self._secrets = found, Secrets(secrets)
        self._settings = Settings(config.get("config"), self._secrets, config.get("rotated_settings"))
        self._syncs: weakref.WeakSet[Generator[dict[str, Any], None, None]] = weakref.WeakSet()

    def discover(self) -> dict[str, Any]:
        """Return the tap's catalog. It has no streams if the tap has no discovery."""
        if not self._catalog_flag:
            return {"streams": []}
        with self._running({}, "--discover") as (output, _):
            text = output.read(MAX_MESSAGE_BYTES)
        # A launcher may print lines of its own around it.
        for start in re.finditer(r"(?m)^\ufeff?[ \t]*(?=\{)", whole := text.decode(errors="replace")):
            with contextlib.suppress(ValueError, TypeError, KeyError):
                return {"streams": list(json.JSONDecoder().raw_decode(whole, start.end())[0]["streams"])}
        raise PuppiError(f"{self._name} --discover gave no catalog. If it has none, set `catalog_flag` to empty text.")

    def messages(self, catalog: dict[str, Any], state: Any = None) -> Iterator[dict[str, Any]]:
        """Run a sync of the streams that `catalog` selects, from the tap's `state`, and yield its messages.

        Numbers with a point are decimals. Raise at the end if the tap failed.
        """
        inputs = ({"--state": state} if state else {}) | ({self._catalog_flag: catalog} if self._catalog_flag else {})
        self._syncs.add(sync := self._sync(inputs))
        return sync

    def check(self) -> str:
        """Test the connection for `puppi doctor`, and count the tap's streams."""
        return f"{self._name} offers {len(self.discover()['streams'])} streams"

    def close(self) -> None:
        """Stop any sync that was not read to its end, and keep the credentials that it has written back."""
        for sync in list(self._syncs):
            if not sync.gi_running:  # type: ignore[attr-defined]
                sync.close()

    def _stream_maps(self) -> Any:
        return self._settings.current().get("stream_maps")

    def _sync(self, inputs: dict[str, Any]) -> Generator[dict[str, Any], None, None]:
        with self._running(inputs) as (output, log):
            for number, line in enumerate(iter(lambda: output.readline(MAX_MESSAGE_BYTES), b""), 1):
                if not line.lstrip().startswith(b"{"):
                    log(line)
                    continue
                try:
                    message = json.loads(line, parse_float=Decimal)
                except (ValueError, RecursionError):
                    raise PuppiError(
                        f"Line {number:,} from {self._name} is not JSON, or is over {MAX_MESSAGE_BYTES:,} bytes."
                    ) from None
                yield message

    @contextlib.contextmanager
    def _running(self, inputs: dict[str, Any], *flags: str) -> Iterator[tuple[IO[bytes], Callable[[bytes], str]]]:
        """Run the tap, and yield its output and the function that logs a line for it."""
        with contextlib.ExitStack() as stack:
            if self._settings.rotates:
                stack.enter_context(self._secrets.rotating())
            given = self._settings.current()
            tap = TapProcess([self._executable, *flags], {"--config": given, **inputs})
            stack.callback(tap.close)
            watcher = Watcher(self._settings, given, tap.files["--config"], tap.errors)
            stack.callback(watcher.finish)
            stack.callback(tap.stop)
            yield tap.output, watcher.log
            code = tap.wait()
        if code:
            said = " ".join(watcher.last_errors)
            raise PuppiError(f"{self._name} exited with code {code}, so no row was kept. It last said: {said}")
