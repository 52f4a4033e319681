"""The HTTP API, from its own OpenAPI document."""

import contextlib
import re
import subprocess
import sys

import pytest

from support.engines import TOKEN, Server
from support.projects import Pipeline

SCOPES = ["public", "read", "admin"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    project = Pipeline(folder / "project")
    project.declare("""
        source("s/open", visibility="public", run=lambda ctx: [{"n": n} for n in range(3)])
        source("s/closed", run=lambda ctx: [{"n": 1}])
    """)
    with contextlib.closing(Server(Pipeline(folder / "server"), "serve", PUPPI_API_TOKEN=TOKEN)) as found:
        found.host(project)
        project.run()
        project.run()
        found.tokens = {scope: found.api.post("/tokens", json={"scope": scope}).json()["token"] for scope in SCOPES}
        yield found


def test_each_route_refuses_a_missing_wrong_or_weak_token(server):
    paths = server.api.get("/openapi.json").json()["paths"] | {
        "/api/v1/openapi.json": {"get": {"security": [{"token": ["read"]}]}}
    }
    operations = [
        (method, path, found.get("security")) for path, methods in paths.items() for method, found in methods.items()
    ]
    assert [path for _, path, security in operations if not security] == ["/api/v1/health"]
    assert len(operations) > 30
    for method, path, security in (operation for operation in operations if operation[2]):
        (needed,) = security[0]["token"]
        assert needed == "admin" or method == "get" or path.endswith("/plan")
        url = server.url + re.sub(r"\{\w+\}", "x", path.replace("{environment}", "dev"))
        weak = [(f"Bearer {server.tokens[scope]}", 403) for scope in SCOPES[: SCOPES.index(needed)]]
        for header, status in [("", 401), ("Bearer wrong", 401), (f"Basic {TOKEN}", 401), *weak]:
            response = server.api.request(method, url, headers={"Authorization": header})
            assert (response.status_code, list(response.json())) == (status, ["error"]), (method, path, header)


def test_a_public_token_reads_only_public_latests(server):
    def get(path):
        return server.api.get(f"/environments/{path}", headers={"Authorization": f"Bearer {server.tokens['public']}"})

    assert get("dev/rows/s/open").json() == {"columns": ["n"], "rows": [{"n": 0}, {"n": 1}, {"n": 2}]}
    refused = [
        get(path) for path in ("dev/rows/s/closed", "dev/rows/s/none", "none/rows/s/open", "dev/rows/s/open?at=1")
    ]
    assert {(response.status_code, response.text) for response in refused} == {(403, refused[0].text)}


@pytest.mark.parametrize("path", ["assets", "runs"])
def test_lists_are_paged(server, path):
    whole, pages, cursor = server.api.get(f"/environments/dev/{path}").json()["items"], [], "0"
    while cursor:
        found = server.api.get(f"/environments/dev/{path}", params={"limit": 1, "cursor": cursor}).json()
        pages, cursor = pages + found["items"], found["next"]
    assert (pages, len(whole) > 1) == (whole, True)


def test_limits_and_metrics(server):
    for body, status in (
        (b" " * 1_000_001, 413),
        (b"[" * 100_000, 400),
        (b'{"select": ["\\u0000"]}', 400),
        (b'{"jobs": 0}', 400),
    ):
        assert server.api.post("/environments/dev/runs", content=body).status_code == status
    text = server.api.get("/metrics").text
    assert 'puppi_attempts{environment="dev",status="unchanged"} 2.0' in text
    assert 'puppi_asset_verified_timestamp_seconds{asset="s/open",environment="dev"}' in text


@pytest.mark.long
@pytest.mark.parametrize("state", ["sqlite", "postgres"])
def test_schemathesis_finds_no_500(project, serve, request, state):
    project.declare('source("a", run=lambda ctx: [{"n": 1}])')
    server = serve(*["--state", request.getfixturevalue("db").url] if state == "postgres" else ()).host(project)
    project.run()
    project.write("schemathesis.toml", '[parameters]\n"path.environment" = "dev"')
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/api/v1/openapi.json", "--seed", "1"]
    command += [
        "-H",
        f"Authorization: Bearer {TOKEN}",
        "--checks",
        "not_a_server_error",
        "--phases",
        "fuzzing",
        "-n",
        "50",
    ]
    # Not with a token that it could revoke, or an environment that it could drop.
    command += ["--exclude-operation-id-regex", "revoke_token|drop_environment", "--generation-database", "none"]
    done = subprocess.run(command, cwd=project.root, capture_output=True, text=True, check=False)
    assert (done.returncode, "Fuzzing" in done.stdout) == (0, True), (
        done.stdout[-5000:] + done.stderr + server.command.said()[-3000:]
    )


def test_a_latest_that_has_moved_is_a_conflict(server):
    held = server.api.get("/environments/dev/history/s/open").json()["items"][0]["id"]
    for action, body in (("rollback", {}), ("release", {"materialization": held})):
        response = server.api.post(f"/environments/dev/{action}", json={"key": "s/open", "if_latest": "0", **body})
        assert (response.status_code, f"from 0 to {held}" in response.json()["error"]) == (409, True)
