"""The reloader of `puppi dev`, which builds and deploys the project whenever one of its files is saved."""

from __future__ import annotations

import base64
import json
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from puppi import PuppiError
from puppi.build.generation import watched_folders
from puppi.engine.hosting.deployments import read_deployment
from puppi.sdk.bindings import Bindings
from puppi_server.backend import Backend

_POLL_SECONDS = 0.4
_BUILD_SECONDS = 300
_FOREIGN = ("pyvenv.cfg", "conda-meta", ".puppi-owner.json")
_CODE = (".py", ".sql")
# What a plugin may generate assets from.
_SOURCES = (*_CODE, ".yml", ".yaml", ".toml", ".csv", ".md")
_log = logging.getLogger("puppi")


class Reloader:
    """A poller of the project's code and bindings file, which deploys the project again when one changes."""

    def __init__(self, backend: Backend, bindings_file: Path, read_bindings: Callable[[], Bindings]) -> None:
        assert backend.host.local
        self._backend, self._root, self._environment = backend, backend.host.folder, backend.host.local[0]
        self._bindings_file, self._read_bindings = bindings_file, read_bindings

    def start(self) -> None:
        threading.Thread(target=self._loop, args=[self._deploy()], daemon=True).start()

    def _loop(self, seen: object) -> None:
        while not self._backend.dispatcher.draining:
            time.sleep(_POLL_SECONDS)
            if self._stamps() != seen:
                seen = self._deploy()

    def _deploy(self) -> object:
        """Deploy the project, and return the stamps that its files had before that."""
        folders, before = watched_folders(self._root), self._stamps()
        self._refresh()
        # The files of a folder that this build has named are no change.
        return before if watched_folders(self._root) == folders else self._stamps() | before

    def _stamps(self) -> dict[Path, tuple[int, int]]:
        paths = [self._bindings_file, *_files_in(self._root, _CODE)]
        paths += [path for folder in watched_folders(self._root) for path in _files_in(folder, _SOURCES)]
        return {path: stamp for path in paths if (stamp := _stamp(path))}

    def _refuse(self, notice: str) -> None:
        _log.error("%s", notice)
        self._backend.notice = notice

    def _refresh(self) -> None:
        self._backend.notice = None
        try:
            self._backend.host.local = self._environment, self._read_bindings()
        except PuppiError as error:
            self._refuse(f"{error}\nThe last good bindings stay in use.")
        try:
            report = self._backend.engine(self._environment).deploy(read_deployment(*self._build()))
        except (PuppiError, OSError, subprocess.TimeoutExpired) as error:
            self._refuse(f"{error}\nThe last good deployment stays active.")
            return
        for warning in report["warnings"]:
            _log.warning("%s", warning)
        _log.info(
            "Deployed %s. Stale: %s.",
            report["id"],
            ", ".join(each["asset"] for each in report["stale"][:20]) or "nothing",
        )

    def _build(self) -> tuple[str, str]:
        # In a process of its own, since loading a pipeline runs the user's code.
        command = [sys.executable, "-P", "-m", "puppi_cli", "-C", str(self._root), "build", "--json"]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_BUILD_SECONDS, check=False
        )
        report = json.loads(done.stdout or '{"error": "The build ended its own process."}')
        if "error" in report:
            raise PuppiError(report["error"])
        for warning in report["warnings"]:
            _log.warning("%s", warning)
        files = {Path(name).name: (self._root / name).read_bytes() for name in report["files"]}
        return files["manifest.json"].decode(), base64.b64encode(files["bundle.zip"]).decode()


def _files_in(top: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    for folder, folders, files in os.walk(top):
        if any(mark in files or mark in folders for mark in _FOREIGN) and folder != str(top):
            folders.clear()
            continue
        folders[:] = [name for name in folders if name[0] != "." and name not in ("__pycache__", "node_modules")]
        yield from (Path(folder, name) for name in files if name.endswith(suffixes) and name[0] != ".")


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_mtime_ns, found.st_size
