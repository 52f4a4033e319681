"""A client that runs a Singer tap, and reads its messages."""

from __future__ import annotations

import collections
import contextlib
import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from decimal import Decimal
from typing import IO, Any

from puppi import PuppiError

MAX_MESSAGE_BYTES = 50_000_000
_log = logging.getLogger("puppi.singer")


class Client:
    """A client that runs a Singer tap's executable, with the connection's config."""

    def __init__(self, config: dict[str, Any], secrets: dict[str, str]) -> None:
        self._name, self._catalog_flag = config["executable"], config.get("catalog_flag", "--catalog")
        path = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])  # noqa: PTH120
        if not (found := shutil.which(self._name, path=path)):
            raise PuppiError(
                f"There is no executable {self._name!r}. Install the tap, and give its path as `executable`."
            )
        self._executable = found
        try:
            self._config = {**(config.get("config") or {}), **json.loads(secrets.get("secret_config", "{}"))}
        except (ValueError, TypeError):
            raise PuppiError("`config`, and the secret `secret_config`, must each be a JSON object.") from None

    def discover(self) -> dict[str, Any]:
        """Return the tap's catalog. It has no streams if the tap has no discovery."""
        if not self._catalog_flag:
            return {"streams": []}
        with self._running({"--config": self._config}, "--discover") as output:
            text = output.read(MAX_MESSAGE_BYTES)
        with contextlib.suppress(ValueError, TypeError, KeyError):
            return {"streams": list(json.loads(text)["streams"])}
        raise PuppiError(f"{self._name} --discover gave no catalog. If it has none, set `catalog_flag` to empty text.")

    def messages(self, catalog: dict[str, Any], state: Any = None) -> Iterator[dict[str, Any]]:
        """Run a sync, and yield its messages. Numbers with a point are decimals. Raise at the end if the tap failed."""
        files = {"--config": self._config, **({"--state": state} if state else {})}
        files |= {self._catalog_flag: catalog} if self._catalog_flag else {}
        with self._running(files) as output:
            for number, line in enumerate(iter(lambda: output.readline(MAX_MESSAGE_BYTES), b""), 1):
                if not line.lstrip().startswith(b"{"):
                    _log_line(line)
                    continue
                try:
                    message = json.loads(line, parse_float=Decimal)
                except (ValueError, RecursionError):
                    raise PuppiError(
                        f"Line {number:,} from {self._name} is not JSON, or is over {MAX_MESSAGE_BYTES:,} bytes."
                    ) from None
                yield message

    def check(self) -> str:
        """Test the connection for `puppi doctor`, and count the tap's streams."""
        return f"{self._name} offers {len(self.discover()['streams'])} streams"

    @contextlib.contextmanager
    def _running(self, files: dict[str, Any], *flags: str) -> Iterator[IO[bytes]]:
        last: collections.deque[str] = collections.deque(maxlen=3)
        with contextlib.ExitStack() as stack:
            command, descriptors = [self._executable, *flags], []
            for flag, content in files.items():
                # With no name on disk, so that even a kill leaves no secret behind.
                file = stack.enter_context(tempfile.TemporaryFile("w+"))
                json.dump(content, file)
                file.seek(0)
                descriptors.append(file.fileno())
                command += [flag, _json_link(stack, file.fileno())]
            try:
                pipes: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
                process = stack.enter_context(subprocess.Popen(command, pass_fds=descriptors, **pipes))
            except OSError as error:
                raise PuppiError(f"Cannot start {self._name}: {error.strerror}. Check `executable`.") from None
            assert process.stdout and process.stderr
            listener = threading.Thread(target=last.extend, args=[map(_log_line, process.stderr)], daemon=True)
            listener.start()
            try:
                yield process.stdout
                process.stdout.close()
                code = process.wait()
            finally:
                process.kill()
                listener.join(5)
        if code:
            raise PuppiError(
                f"{self._name} exited with code {code}, so nothing was kept. It last said: {' '.join(last)}"
            )


def _json_link(stack: contextlib.ExitStack, descriptor: int) -> str:
    """Make a link to an open file, with a name that ends in .json, since some taps go by the suffix."""
    link = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "input.json")  # noqa: PTH118
    os.symlink(f"/dev/fd/{descriptor}", link)  # noqa: PTH211
    return link


def _log_line(line: bytes) -> str:
    if text := line.decode(errors="replace").strip():
        _log.info("%s", text)
    return text
