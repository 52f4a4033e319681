"""The console's guards and pages, over plain HTTP."""

import contextlib
import html
import itertools
import re

import httpx
import pytest

from puppi_server import console
from support.engines import TOKEN, Server
from support.projects import Pipeline, mentions
from support.servers import wait_for

MARKUP = '"><i>x</i>{{ 7 * 7 }}'
PIPELINE = f"""
    def helper(ctx):
        # The {MARKUP} in a comment.
        ctx.log({MARKUP!r})
        with ctx.telemetry.span({MARKUP!r}, note={MARKUP!r}):
            ctx.telemetry.gauge("depth", 3)
        return [{{"id": 1, {MARKUP!r}: {MARKUP!r}, "at": time.time(), "bytes": b"1", "nested": {{"a": [1.5]}}}}]

    source("s/größe", run=helper, primary_key="id", group=group({MARKUP!r}), schedule={{"cron": "0 0 29 2 *"}},
           tags=[{MARKUP!r}], column_descriptions={{"id": "The key, " + {MARKUP!r}}})
    source("s/split", run=lambda ctx: [{{"k": {MARKUP!r}}}, {{"k": None}}], partitioning={{"by": "key", "column": "k"}})
    source("s/bad", run=lambda ctx: [{{"n": {MARKUP!r}}}], schema=cols(n="integer"))
    source("s/broken", run=lambda ctx: int({MARKUP!r}))
    model("m/view", mode="view", sql='select id from {{{{ input("s/größe") }}}}')
    model("m/unbuilt", sql='select * from {{{{ input("s/bad") }}}}')
    destination("d/out", from_="m/view", connection="warehouse", write="replace")
"""


@pytest.fixture(scope="module")
def server(postgres, tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    project, home = Pipeline(folder / "project"), Pipeline(folder / "server")
    project.connect("api", "http", {"base_url": "http://127.0.0.1:1"}, {"api_key": "the-s3cret"})
    project.declare(PIPELINE)
    with contextlib.closing(Server(home, "serve", "--state", postgres.sibling().url, PUPPI_API_TOKEN=TOKEN)) as found:
        found.project = project
        found.host(project)
        project.run(code=1)
        project.edit("select id from", "select id as n from")
        project.json("deploy")
        project.run(code=1)
        project.json("env", "create", "empty")
        project.edit("select id as n from", "select id + 1 as n from")
        project.json("preview", "fix", "--base", "dev", "m/view")
        yield found


def token(server, scope):
    return server.api.post("/tokens", json={"scope": scope}).json()


@contextlib.contextmanager
def visiting(server, given=None):
    with httpx.Client(base_url=server.url, timeout=60, verify=False) as client:
        if given:
            assert client.post("/sign-in", data={"token": given}).status_code == 303
            client.proof = re.findall(r'name="proof" value="(\w+)"', client.get("/").text)[0]
        yield client


def routes(method):
    found = [path for route in console.ROUTES for path in route.paths if method in route.http_methods]
    named = [path.replace("{environment:str}", "dev") for path in found if not re.match("/(static|sign-in)", path)]
    return [re.sub(r"\{.*?\}", "1", path) for path in named]


def test_every_link_leads_to_a_page_that_shows_text_as_text(server):
    with visiting(server, TOKEN) as client:
        pages, todo = {}, {"/"}
        while todo:
            response = client.get(path := todo.pop(), follow_redirects=bool(re.search("^/env/fix/runs/|again=", path)))
            pages[path] = text = response.text
            assert response.status_code == 200, (path, text)
            assert "<i>" not in text and "the-s3cret" not in text, path
            assert "unsafe" not in response.headers["content-security-policy"]
            todo |= {html.unescape(link) for link in re.findall(r'<a [^>]*href="([^"]+)"', text)} - pages.keys()
    assert len(pages) > 80
    said = {path: " ".join(html.unescape(re.sub("<[^>]+>", "", text)).split()) for path, text in pages.items()}
    for path, words in {
        "/env/empty": ["Nothing is deployed"],
        "/env/fix": ["This is a preview of dev"],
        "/env/fix/runs/1": ["Run 1"],
        "/env/fix/assets/s/gr%C3%B6%C3%9Fe?tab=data": [MARKUP],
        "/env/dev": [MARKUP, "1 failed", "1 quarantined", "1 blocked", "4 current"],
        "/env/dev/assets/s/gr%C3%B6%C3%9Fe?tab=code": ["def helper(ctx)", f"The {MARKUP} in a comment", "run=helper"],
        "/env/dev/assets/s/gr%C3%B6%C3%9Fe?tab=data": [MARKUP, '{"a": [1.5]}'],
        "/env/dev/assets/s/gr%C3%B6%C3%9Fe?tab=overview": ["Next fires", "02-29"],
        "/env/dev/assets/s/split?tab=partitions": [MARKUP, "<null>"],
        "/env/dev/assets/s/bad": ["schema_contract", "Offending rows", MARKUP],
        "/env/dev/settings": ["api_api_key", "Changed: m/view"],
        f"/env/dev/deployments/{server.project.json('deployments')[0]['id']}": ["+model(", "select id as n"],
    }.items():
        assert mentions(said[path], *words), said[path]


def test_no_page_or_action_is_open_to_a_stranger(server):
    with visiting(server) as client:
        for method in ("GET", "POST"):
            for path in routes(method):
                response = client.request(method, path, headers={"Authorization": f"Bearer {TOKEN}"})
                assert (response.status_code, response.headers["location"][:8]) == (303, "/sign-in"), path
        for given, status in (("wrong", 401), ("", 401), (token(server, "public")["token"], 403)):
            assert client.post("/sign-in", data={"token": given}).status_code == status
        assert (client.get("/sign-in?code=guess").status_code, dict(client.cookies)) == (200, {})


def test_actions_need_an_admin_the_proof_and_this_site(server):
    before = server.runs()
    with visiting(server, TOKEN) as admin, visiting(server, token(server, "read")["token"]) as reader:
        assert re.findall('method="post" action="(.*?)"', reader.get("/env/dev").text) == ["/sign-out"]
        for path in routes("POST"):
            for client, proof, headers in [
                (admin, "", {}),
                (admin, reader.proof, {}),
                (admin, "é", {}),
                (admin, admin.proof, {"Sec-Fetch-Site": "same-site"}),
                (admin, admin.proof, {"Origin": "http://127.0.0.1:1"}),
                (admin, admin.proof, {"Origin": "null"}),
                *[(reader, reader.proof, {})] * (path != "/sign-out"),
            ]:
                assert client.post(path, data={"proof": proof}, headers=headers).status_code == 403, (path, headers)
        assert (
            admin.post("/sign-in", data={"token": TOKEN}, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
        )
        assert admin.get("/api/v1/environments").status_code == 401
    assert server.runs() == before


def test_a_session_ends_with_its_token_or_on_signing_out(server):
    made = token(server, "read")
    with visiting(server, made["token"]) as revoked, visiting(server, TOKEN) as leaving:
        server.api.delete(f"/tokens/{made['id']}")
        kept = dict(leaving.cookies)
        leaving.post("/sign-out", data={"proof": leaving.proof})
        leaving.cookies = kept
        assert [client.get("/env/dev").status_code for client in (revoked, leaving)] == [303, 303]


@pytest.mark.parametrize("onward", ["//elsewhere.test", "https://elsewhere.test", "/env/\r\nx: y", "/\\elsewhere.test"])
def test_signing_in_sets_a_guarded_cookie_and_stays_on_this_site(server, onward):
    with visiting(server) as client:
        headers = {"Origin": server.url.replace("http", "https")}
        response = client.post("/sign-in", data={"token": TOKEN, "next": onward}, headers=headers)
    cookie = response.headers["set-cookie"]
    assert response.headers["location"] == "/"
    assert mentions(cookie.lower(), "httponly", "samesite=lax", "secure") and TOKEN not in cookie


def test_bad_input_gets_a_page_that_says_so(server):
    fields = ("tab", "start", "before", "focus", "a", "to", "from", "partition", "against", "select", "asset", "cause")
    fields += ("again", "failed_in", "exclude", "since", "jobs", "column", "tag", "kind", "only", "finish")
    paths = [*routes("GET"), "/env/dev/rollback/s/split", "/env/dev/diff/s/split", "/env/dev/assets/s/split"]
    with visiting(server, TOKEN) as client:
        for path in paths:
            for value in ("9" * 30, "\0", f"{MARKUP}%s\udcff".encode(errors="surrogateescape").decode("latin-1")):
                for params in (dict.fromkeys(fields, value), dict.fromkeys(fields[3:12], value)):
                    response = client.get(path, params=params)
                    assert response.status_code < 500 and "<i>" not in response.text, (path, value)
        for path, name, value in itertools.product(
            [*paths[-3:], "/env/dev/plan"], fields[7:], ('"', '"\\u0000"', '"\\ud800"')
        ):
            assert client.get(path, params={name: value}).status_code < 500, (path, name, value)
        assert "Did you mean" in client.get("/env/dev/assets/s/splat").text
        assert {client.get(path).status_code for path in ("/none", "/env/none", "/static/..%2Fcontext.py")} == {404}


def test_a_poll_is_answered_only_once_something_changed(server):
    headers = {}
    with visiting(server, TOKEN) as client:

        def is_quiet():
            headers["Puppi-Pulse"] = re.findall('data-pulse="(.*?)"', client.get("/env/empty").text)[0]
            return client.get("/env/empty", headers=headers).status_code == 204

        # The pulse also changes as a minute ends, which cannot happen twice in a row.
        assert is_quiet() or is_quiet()
        client.post("/env/empty/pause", data={"proof": client.proof})
        assert "Schedules are paused" in client.get("/env/empty", headers=headers).text


def post(client, project, path, form):
    """Take an action, and wait for the end of its run."""
    response = client.post(f"/env/dev/{path}", data=form)
    wait_for(lambda: project.json("status")["finished_at"])
    return response


def test_a_link_works_once_and_only_the_walk_that_was_shown_is_taken(project):
    project.declare('source("s/a", run=lambda ctx: fed(), checks=[check("not_null", columns=["n"])])')
    for n in (1, 2):
        project.load([{"n": n}])
    with contextlib.closing(Server(project, "dev")) as server, visiting(server) as first, visiting(server) as second:
        link = re.findall(r"console at (\S+)", server.command.said())[0]
        assert (first.get(link).status_code, "has been used" in second.get(link).text) == (303, True)
        form = dict(re.findall(r'name="(\w+)" value="(\w+)"', first.get("/env/dev/rollback/s/a").text))
        project.load([{"n": 3}])
        response = first.post("/env/dev/rollback/s/a", data=form)
        assert (response.status_code, project.rows("s/a")) == (409, [{"n": 3}])
        form = dict(re.findall(r'name="(\w+)" value="(\w+)"', response.text))
        assert post(first, project, "rollback/s/a", form).status_code == 303
        assert post(first, project, "rollback/s/a", form).status_code == 409
        assert project.rows("s/a") == [{"n": 2}]

        project.load([{"n": None}], code=1)
        page = first.get(f"/env/dev/versions/{project.json('history', 's/a')[0]['id']}/s/a")
        project.load([{"n": 4}])
        for status, rows in ((409, [{"n": 4}]), (303, [{"n": None}])):
            page = post(first, project, "release/s/a", dict(re.findall(r'name="(\w+)" value="(\w+)"', page.text)))
            assert (page.status_code, project.rows("s/a")) == (status, rows)
            assert ("nothing was released" in page.text) == (status == 409)


def test_an_asset_shows_its_tags_and_each_columns_description_and_lineage(server):
    with visiting(server, TOKEN) as client:
        source, out = (client.get(f"/env/dev/assets/{key}").text for key in ("s/größe", "d/out"))
    row = html.unescape(re.findall(r'<tr id="column-id">.*?</tr>', source, re.DOTALL)[0])
    assert mentions(row, f"The key, {MARKUP}", "/assets/m/view#column-n", "/assets/d/out#column-n")
    assert re.search(f'<a class="tag" [^>]+>{re.escape(MARKUP)}</a>', html.unescape(source))
    assert mentions(out, '<tr id="column-n">', "#column-id")
