"""The conformance tests of a connector for a paged HTTP API."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs
import pytest

from puppi.testing.projects import Project
from puppi.testing.suites import project_for
from puppi.testing.web import FakeRequest, FakeServer

RECORDS = 350
_SECRET = "conformance-s3cret-0123456789"


@attrs.frozen(kw_only=True)
class _Subject:
    type: str
    pipeline: str
    api: Callable[[FakeRequest, int], Any]
    config: Callable[[str], Mapping[str, Any]]
    secret_field: str
    list_path: str


def connector_suite(
    type: str,
    *,
    pipeline: str,
    api: Callable[[FakeRequest, int], Any],
    list_path: str,
    secret_field: str,
    config: Callable[[str], Mapping[str, Any]] = lambda url: {"base_url": url},
) -> Any:
    """Make a test class for the installed connector of a type: paging, resuming, retries, and no leaked secret.

    `pipeline` is code that declares the source `api/records` on the connection `api`. `api(request, count)` answers
    like `FakeServer`'s `answer`, as the real API would if it held `count` different records, in pages of at most 100 at
    `list_path`. `config(url)` gives the config that binds the connection to that server, and `secret_field` names the
    secret field that is bound too.
    """
    subject = _Subject(
        type=type, pipeline=pipeline, api=api, config=config, secret_field=secret_field, list_path=list_path
    )

    class Suite(_Suite):
        @pytest.fixture
        def trial(self, request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[_Trial]:
            with FakeServer() as server:
                yield _Trial(subject, project_for(request, tmp_path), server)

    return Suite


class _Trial:
    """One test's project and fake API. `faults` answer in its place, for list requests by their number from 1."""

    def __init__(self, subject: _Subject, project: Project, server: FakeServer) -> None:
        self.subject, self.project, self.output = subject, project, ""
        self.pages: list[FakeRequest] = []
        self.faults: dict[int, Callable[[FakeRequest], Any]] = {}
        server.answer = self._answer
        project.connect("api", subject.type, subject.config(server.url), {subject.secret_field: _SECRET})
        project.write("src/pipeline.py", subject.pipeline)

    def _answer(self, request: FakeRequest) -> Any:
        if request.path == self.subject.list_path:
            self.pages.append(request)
            if fault := self.faults.get(len(self.pages)):
                return fault(request)
        return self.subject.api(request, RECORDS)

    def run(self) -> bool:
        result = self.project.puppi("run")
        self.output += str(result)
        return result.code == 0

    def expect_all(self, when: str) -> None:
        _expect(self.run(), f"The run failed {when}:\n{self.output}")
        rows = [json.dumps(row, sort_keys=True) for row in self.project.json("show", "api/records")]
        found = f"{len(rows)} rows, {len(set(rows))} of them different"
        _expect(len(rows) == len(set(rows)) == RECORDS, f"The API has {RECORDS} records, and {when} there are {found}.")


def _expect(condition: bool, fault: str) -> None:
    if not condition:
        raise AssertionError(fault)


class _Suite:
    def test_paging(self, trial: _Trial) -> None:
        trial.expect_all("on the first load")
        _expect(len(trial.pages) > 3, "The stand-in API must give pages of at most 100, at `list_path`.")
        trial.expect_all("on a second load")

    def test_resuming(self, trial: _Trial) -> None:
        trial.faults[3] = lambda _: (400, {"error": "Not now."})
        _expect(not trial.run(), "The third page was refused, and the run succeeded without it.")
        trial.expect_all("after a failure on the third page")
        first, resumed = ((page.query, page.body) for page in (trial.pages[0], trial.pages[3]))
        _expect(resumed != first, "The next run began from the first page. Use ctx.process_pages.")

    def test_retries(self, trial: _Trial) -> None:
        trial.faults = {
            2: lambda _: (429, {"error": "Slow down."}, {"Retry-After": 1}),
            4: lambda _: (503, b""),
            6: lambda _: None,
        }
        trial.expect_all("after a 429, a 503 and a dropped connection")
        _expect(trial.pages[2].time - trial.pages[1].time >= 0.99, "It did not wait for as long as Retry-After said.")

    def test_no_leaked_secret(self, trial: _Trial) -> None:
        trial.faults[3] = lambda request: (400, {"query": request.query, "headers": dict(request.headers)})
        trial.run()
        stored = [file.read_bytes() for file in (trial.project.root / ".puppi").rglob("*") if file.is_file()]
        trial.expect_all("after a 400")
        shown = [
            trial.project.puppi(*command) for command in (["logs", "1"], ["logs"], ["show", "api/records", "--json"])
        ]
        stored += [file.read_bytes() for file in (trial.project.root / ".puppi").rglob("*") if file.is_file()]
        everything = b"".join(stored) + "".join([trial.output, *map(str, shown)]).encode()
        # In base64 it has three spellings, by where it starts.
        forms = [_SECRET.encode(), *(base64.b64encode(_SECRET[start : start + 21].encode()) for start in range(3))]
        _expect(
            not any(form in everything for form in forms),
            "The secret is in the output, the logs, the state or the rows.",
        )
