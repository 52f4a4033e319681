"""The `Client` of `puppi.connect`. It lives in a user's process, so it leaves that as it was, and prints nothing."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

from puppi import Client, PuppiError, QueryResult
from puppi.data.json_text import Json
from puppi.data.parameters import read_parameter, spell_parameter
from puppi.data.policy import TypePolicy
from puppi.engine.api.protocol import ArrowStream, Engine
from puppi.engine.planning.requests import Request
from puppi.errors import NotFound, suggest
from puppi.runtime.ingest.results import Rows
from puppi.state.statuses import UNSUCCESSFUL, RunStatus
from puppi_cli.engines import DEFAULT_ENVIRONMENT, STATE_FOLDER, choose_engine, local_environments, private_folder
from puppi_cli.options import Invocation, project_root

_MAX_FAULTS = 5


def open_client(target: str | os.PathLike[str], env: str | None, token: str | None) -> Client:
    if isinstance(target, str) and "://" in target:
        return _ServerClient(target, env or os.environ.get("PUPPI_ENV") or DEFAULT_ENVIRONMENT, token)
    if token is not None:
        raise PuppiError("`token` is for a server. Give its URL, like https://puppi.example.com, or leave `token` out.")
    if not (folder := Path(target).expanduser().resolve()).is_dir():
        raise PuppiError(f"{folder} is not a folder. Give a project's folder, or a URL like https://puppi.example.com.")
    return _FolderClient(project_root(folder), env)


class _BaseClient(Client):
    def __init__(self, release: Callable[[], None]) -> None:
        self._release: Callable[[], None] | None = release

    @abstractmethod
    def _engine(self) -> AbstractContextManager[Engine]: ...

    @abstractmethod
    def _run(self, request: Request) -> Json: ...

    def query(self, sql: str, params: Sequence[Any] | None = None) -> QueryResult[dict[str, Any]]:
        if not isinstance(sql, str) or isinstance(params, str | bytes | Mapping):
            raise PuppiError("`query` takes SQL text, and a list of the values for $1, $2 and so on.")
        # Spelled and read back, so that a folder and a server take the same values.
        values = read_parameter(spell_parameter([] if params is None else list(params)))
        with self._engine() as engine:
            return _result(engine.query_arrow(sql, values))

    def read(
        self, key: str, *, at: str | int | None = None, partition: str | None = None, limit: int | None = None
    ) -> QueryResult[dict[str, Any]]:
        if limit is not None and (type(limit) is not int or limit < 0):
            raise PuppiError(f"`limit` is {limit!r}. Give a number of rows.")
        with self._engine() as engine:
            return _result(engine.show_arrow(key, None if at is None else str(at), partition, limit))

    def history(self, key: str, *, partition: str | None = None) -> list[Json]:
        with self._engine() as engine:
            return engine.history(key, partition)

    def run(
        self,
        *select: str,
        exclude: str | Sequence[str] = (),
        force: bool = False,
        full_refresh: bool = False,
        partitions: str | Sequence[str] = (),
        span: tuple[str, str] | None = None,
        failed: bool = False,
        since: object = None,
        check: bool = True,
    ) -> Json:
        self._expect_open()
        request = Request(
            select=tuple(each for given in select for each in _texts(given)),
            exclude=_texts(exclude),
            force=force,
            full_refresh=full_refresh,
            partitions=_texts(partitions),
            span=span and (str(span[0]), str(span[1])),
            failed=failed,
            since=None if since is None else str(since),
        )
        if (report := self._run(request))["status"] != RunStatus.SUCCEEDED and check:
            faults = [
                f"{each['asset']}: {each['status']}. {each['error'] or ''}"
                for each in report["attempts"]
                if each["status"] in UNSUCCESSFUL
            ]
            headline = f"Run {report['id']} {report['status']}. {report['error'] or ''}".rstrip()
            raise PuppiError("\n".join([headline, *faults[:_MAX_FAULTS]]))
        return report

    def close(self) -> None:
        release, self._release = self._release, None
        if release:
            release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _expect_open(self) -> None:
        if not self._release:
            raise PuppiError("This client is closed. Use it inside its `with`, or connect again.")


class _ServerClient(_BaseClient):
    def __init__(self, url: str, environment: str, token: str | None) -> None:
        from puppi_cli.remote import ApiClient

        self._api, self._environment = ApiClient(url, token=token), environment
        super().__init__(self._api.close)

    @contextlib.contextmanager
    def _engine(self) -> Iterator[Engine]:
        from puppi_cli.remote import RemoteEngine

        self._expect_open()
        yield RemoteEngine(self._api, self._environment, lambda event: None)

    def assets(self) -> list[Json]:
        with self._engine() as engine:
            return engine.assets()

    def _run(self, request: Request) -> Json:
        with self._engine() as engine:
            return engine.run(request)


class _FolderClient(_BaseClient):
    """It reads by the code of the last run. What needs today's code is a command, since a build imports the project."""

    def __init__(self, root: Path, environment: str | None) -> None:
        from puppi.build.project import expect_project
        from puppi.discovery import Plugins
        from puppi.engine.hosting.host import Host

        expect_project(root)
        invocation = Invocation(directory=str(root), env=environment, local=True)
        choice = choose_engine(invocation)
        known = {*local_environments(invocation), choice.bindings.environment or DEFAULT_ENVIRONMENT}
        if choice.environment not in known:
            raise NotFound(f"There is no environment {choice.environment!r}.{suggest(choice.environment, known)}")
        self._root, self._environment = root, choice.environment
        self._host = Host(
            home=private_folder(root / STATE_FOLDER),
            folder=root,
            plugins=Plugins(),
            local=(choice.environment, choice.bindings),
            secret_key=os.environ.get("PUPPI_SECRET_KEY") or None,
        )
        super().__init__(self._host.close)

    @contextlib.contextmanager
    def _engine(self) -> Iterator[Engine]:
        from puppi.engine.api.engines import engine_for

        self._expect_open()
        try:
            yield engine_for(self._host, self._host.workspace(self._environment), None)
        except PuppiError as error:
            raise type(error)(self._host.redact(str(error))) from None

    def assets(self) -> list[Json]:
        self._expect_open()
        return list(self._command("assets"))

    def _run(self, request: Request) -> Json:
        flags = {"--force": request.force, "--full-refresh": request.full_refresh, "--failed": request.failed}
        arguments = [flag for flag, is_on in flags.items() if is_on]
        arguments += [f"--exclude={each}" for each in request.exclude]
        arguments += [f"--partition={each}" for each in request.partitions]
        arguments += [f"--from={request.span[0]}", f"--to={request.span[1]}"] if request.span else []
        arguments += [] if request.since is None else [f"--since={request.since}"]
        return dict(self._command("run", *arguments, "--", *request.select))

    def _command(self, *arguments: str) -> Any:
        # With -P, a module in the caller's folder cannot stand in for one of Puppi's.
        command = [sys.executable, "-P", "-m", "puppi_cli", "-C", str(self._root), "--json", "--local"]
        with (
            tempfile.TemporaryFile() as said,
            subprocess.Popen(
                [*command, "--env", self._environment, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=said,
                # Or a terminal's Ctrl-C would reach it twice, which ends it at once.
                start_new_session=True,
            ) as process,
        ):
            try:
                out = process.communicate()[0]
            except BaseException:
                process.send_signal(signal.SIGINT)
                process.communicate()
                raise
            if not out:
                said.seek(0)
                last = said.read().decode(errors="replace").strip().rpartition("\n")[2].removeprefix("Error: ")
                raise PuppiError(last or f"`puppi {arguments[0]}` ended with the status {process.returncode}.")
        if isinstance(found := json.loads(out), dict) and found.keys() == {"error"}:
            raise PuppiError(found["error"])
        return found


def _result(opening: AbstractContextManager[ArrowStream]) -> QueryResult[dict[str, Any]]:
    with opening as found:
        rows = Rows(found.reader, policy=TypePolicy(found.native))
        rows.spool()
    return rows


def _texts(given: str | Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(map(str, given))
