"""Against a stand-in that follows GitHub's published behaviour."""

import time
from urllib.parse import urlencode

import httpx
import pytest

from puppi.testing import connector_suite
from puppi_adapter_github import Client

OLD, NEW = "2020-01-01T00:00:00Z", "2100-01-01T00:00:00Z"


def listed(request, records, wrap=lambda page: page):
    records = [found for found in records if found.get("updated_at", NEW) >= request.query.get("since", "")]
    if request.query.get("sort") == "updated":
        records.sort(key=lambda found: found["updated_at"], reverse=request.query["direction"] == "desc")
    size, page = min(int(request.query.get("per_page", 30)), 100), int(request.query.get("page", 1))
    link = f'<{request.base}{request.path}?{urlencode(request.query | {"page": page + 1})}>; rel="next"'
    return 200, wrap(records[size * (page - 1) : size * page]), {"Link": link} if size * page < len(records) else {}


TestConformance = connector_suite(
    "github",
    pipeline="import puppi_adapter_github as github\n"
    'github.resource("api/records", "issues", connection="api", repo="o/r")',
    api=lambda request, count: listed(request, [{"id": n, "updated_at": OLD} for n in range(count)]),
    list_path="/repos/o/r/issues",
    secret_field="token",
)


def commit(sha):
    return {"sha": sha, "commit": {"committer": {"date": OLD}}}


def test_every_resource_is_loaded_and_then_followed(project, web):
    issues = [
        {"id": 1, "state": "closed", "updated_at": OLD},
        {"id": 2, "state": "open", "updated_at": OLD, "pull_request": {}},
    ]
    pulls = [{"id": n, "state": "closed", "updated_at": OLD} for n in range(250)]
    commits = []

    def answer(request):
        path = request.path.removeprefix("/repos/o/r")
        if path in ("", "/orgs/o/repos"):
            return [{"full_name": "o/r"}] if path else {"id": 9, "updated_at": OLD}
        if path == "/commits":
            return listed(request, commits[::-1]) if commits else (409, {"message": "Git Repository is empty."})
        if path.startswith("/compare/"):
            shas, base = [found["sha"] for found in commits], path.removeprefix("/compare/").partition("...")[0]
            return (
                listed(request, commits[shas.index(base) + 1 :], lambda page: {"commits": page, "files": []})
                if base in shas
                else (404, {})
            )
        records = {"/issues": issues, "/pulls": pulls, "/releases": [{"id": 5, "created_at": OLD}]}.get(
            path, [{"id": 3, "updated_at": OLD}]
        )
        return listed(
            request,
            [found for found in records if request.query.get("state") == "all" or found.get("state") != "closed"],
        )

    def ids(name):
        return sorted(row["id"] for row in project.rows(f"s/{name}"))

    project.connect("github", "github", {"base_url": (server := web(answer)).url})
    project.declare("""
        import puppi_adapter_github as github
        for name in "repositories issues pull_requests comments review_comments commits releases".split():
            github.resource(f"s/{name}", name, connection="github", org="o")
    """)
    project.run()
    assert [ids(name) for name in ("repositories", "issues", "comments", "releases")] == [["9"], ["1"], ["3"], ["5"]]

    server.requests.clear()
    issues[0]["updated_at"] = pulls[200]["updated_at"] = NEW
    commits.append(commit("a"))
    written = {key: attempt["rows_written"] for key, attempt in project.attempts().items() if attempt["rows_written"]}
    assert written == {"s/issues": 1, "s/pull_requests": 1, "s/commits": 1}
    assert sum(request.path.endswith("/pulls") for request in server.requests) == 1

    # A merged commit that is older than the last run, and then a forced push.
    commits.append(commit("b"))
    project.run("s/commits")
    commits[1:] = [commit("c")]
    project.run("s/commits")
    assert ids("commits") == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("status", "headers", "message", "wait"),
    [
        (403, {"retry-after": "7", "x-ratelimit-remaining": "0", "x-ratelimit-reset": "1"}, "", 7),
        (403, {"x-ratelimit-remaining": "0"}, "reset", 100),
        (403, {}, "You have exceeded a secondary rate limit", 60),
        (429, {}, "", 60),
        (403, {"x-ratelimit-remaining": "5"}, "Resource not accessible", None),
    ],
)
def test_rate_limits(status, headers, message, wait):
    reset = {"x-ratelimit-reset": str(int(time.time()) + 100)} if message == "reset" else {}
    found = Client({}, {}).retry_after(httpx.Response(status, headers=headers | reset, json={"message": message}))
    assert found == (wait and pytest.approx(wait, abs=5 * bool(reset)))
