"""Rollbacks, releases and trials through the API, and the records that actions leave."""

import pytest

from support.projects import mentions
from support.servers import wait_for

ENV = "/environments/dev"
PIPELINE = """
    @source("s/a", checks=[check("not_null", columns=["n"])], retention={"versions": 3})
    def a(ctx):
        ctx.log("reading")
        while (n := pickle.loads(Path(FEEDS, "rows").read_bytes())) == "wait":
            time.sleep(0.02)
        if n == "raise":
            raise ValueError("It is the row of ann@example.com.")
        return [{"n": n, "text": "a\\0b"}]

    model("m/b", sql='select n from {{ input("s/a") }}')
    source("s/old", run=lambda ctx: [{"n": 1}])
"""


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.long)])
def server(project, serve, request):
    project.declare(f"FEEDS = {str(project.root / 'feeds')!r}", PIPELINE)
    found = serve(*["--state", request.getfixturevalue("db").url] if request.param == "postgres" else ()).host(project)
    token = project.json("token", "create", "ana", "--scope", "admin")["token"]
    found.api.headers["Authorization"] = f"Bearer {token}"
    for value, code in ((1, 0), (2, 0), (None, 1)):
        project.load(value, code=code)
    return found


def start(server, route, **body):
    response = server.api.post(f"{ENV}/{route}", json={"key": "s/a", **body})
    assert response.status_code == 202, response.text
    return response.json()["id"]


def result(server, run):
    wait_for(lambda: server.api.get(f"{ENV}/runs/{run}/events").json()["done"])
    return server.api.get(f"{ENV}/runs/{run}/result")


def test_an_action_answers_at_once_with_a_run_that_can_be_followed(project, server):
    first, second, held = (each["id"] for each in reversed(project.json("history", "s/a")))
    project.feed("wait")
    busy = server.api.post(f"{ENV}/runs", json={"select": ["s/a"]}).json()["id"]
    wait_for(lambda: project.json("logs", busy))
    waiting = [start(server, "rollbacks"), start(server, "releases", materialization=held), start(server, "rollbacks")]
    for run in waiting:
        wait_for(lambda run=run: project.json("status", run)["waiting_for"] == [{"asset": "s/a", "run": busy}])
    assert "has not ended" in server.api.get(f"{ENV}/runs/{waiting[0]}/result").json()["error"]
    project.json("cancel", waiting[2])
    assert "was cancelled" in result(server, waiting[2]).json()["error"]
    project.feed(3)
    for run in waiting[:2]:
        assert "has moved" in result(server, run).json()["error"]
        assert [project.json("status", run)[name] for name in ("status", "moves")] == ["failed", []]

    third = project.json("history", "s/a")[0]["id"]
    assert result(server, start(server, "rollbacks")).json()["steps"][0]["moves"][0]["to"] == second
    assert result(server, start(server, "releases", materialization=held)).json()["latest"]
    tried = result(server, start(server, "trials")).json()
    assert (tried["passed"], tried["rows"]) == (True, [{"n": 3, "text": "a\0b"}])

    def recorded(cause):
        (run,) = server.api.get(f"{ENV}/runs?asset=s/a&status=succeeded&cause={cause}").json()["items"]
        return run["asked_by"], [(move["from"], move["to"]) for move in run["moves"][:1]]

    assert [recorded(cause) for cause in ("rollback", "release", "try")] == [
        ("ana", [(third, second)]),
        ("ana", [(second, held)]),
        ("ana", []),
    ]
    assert project.json("status")["kind"] == "release"

    before = len(server.runs())
    for route, body, status in (
        ("rollbacks", {"key": "s/old"}, 400),
        ("rollbacks", {"key": "s/a", "dry_run": True}, 400),
        ("rollbacks", {"key": "s/a", "if_latest": first}, 409),
        ("rollback", {"key": "s/a", "finish": True}, 400),
        ("releases", {"key": "s/a", "materialization": held}, 400),
        ("trials", {"key": "s/none"}, 404),
    ):
        assert server.api.post(f"{ENV}/{route}", json=body).status_code == status, route
    assert len(server.runs()) == before


def test_each_action_that_changes_data_leaves_a_record_and_a_trial_leaves_no_row(project, server):
    project.feed("raise")
    failed = start(server, "trials")
    assert "ann@example.com" in result(server, failed).json()["error"]
    project.feed(2)
    assert result(server, tried := start(server, "trials")).is_success
    project.edit('source("s/old", run=lambda ctx: [{"n": 1}])', "")
    project.edit('{"versions": 3}', '{"versions": 1}')
    project.json("deploy")
    for route, body in (
        ("rollback", {"key": "s/a"}),
        ("drop", {"key": "s/old"}),
        ("gc", {}),
        ("erase", {"key": "s/a", "where": "n = 1"}),
    ):
        server.api.post(f"{ENV}/{route}", json=body).raise_for_status()
    runs = project.json("runs")
    assert [(run["kind"], run["asked_by"]) for run in runs[:4]] == [
        (kind, "ana") for kind in ("erase", "gc", "drop", "rollback")
    ]
    assert mentions(project.puppi("logs", runs[2]["id"]).out, "Versions removed: 1")
    assert "ann@example.com" not in str(project.json("status", failed))
    assert server.api.get(f"{ENV}/runs/{tried}/result").status_code == 404
