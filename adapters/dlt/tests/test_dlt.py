"""The template, the README, and dlt's own sources against local servers and files."""

import json
import re
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from support.projects import Pipeline, mentions

README = Path(__file__).parents[1] / "README.md"
QUICK = {"runtime.request_max_attempts": 1}
REST = """
    import dlt
    from dlt.sources.rest_api import rest_api_source
    import puppi_adapter_dlt

    puppi_adapter_dlt.source("crm", lambda: rest_api_source({
        "client": {
            "base_url": dlt.config["url"],
            "auth": {"type": "api_key", "name": "key", "api_key": dlt.secrets["token"], "location": "query"},
        },
        "resource_defaults": {"primary_key": "id", "write_disposition": "merge"},
        "resources": [
            {"name": "tickets", "columns": {"deleted": {"hard_delete": True}}, "endpoint": {
                "path": "tickets",
                "params": {"since": "{incremental.start_value}"},
                "incremental": {"cursor_path": "at", "initial_value": 0},
                "paginator": {"type": "offset", "limit": 2, "total_path": None},
            }},
            {"name": "notes", "include_from_parent": ["id"], "endpoint": {
                "path": "tickets/{resources.tickets.id}/notes", "paginator": "single_page",
            }},
        ],
    }), connection="dlt", retries=1)
"""


def serve(web, project, tickets):
    def answer(request):
        if request.path != "/tickets":
            return [{"id": 10 * int(request.path.split("/")[2])}]
        since, offset = int(request.query["since"]), int(request.query["offset"])
        return [ticket for ticket in tickets if ticket["at"] >= since][offset : offset + 2]

    server = web(answer)
    project.connect("dlt", "dlt", {"config": {"url": server.url, **QUICK}}, {"secrets": 'token = "hush-hush"'})
    project.declare(REST)
    return server


def test_describing_the_connector_does_not_import_dlt():
    code = "import sys, puppi_adapter_dlt as m; m.puppi_connectors(); print({'dlt', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_template_runs_twice_and_leaves_nothing_of_dlts(tmp_path):
    project, home = Pipeline(tmp_path / "elsewhere"), tmp_path / "home"
    home.mkdir()
    assert project.puppi("init", str(tmp_path / "new"), "--adapter", "dlt").code == 0
    project.root, project.processes = tmp_path / "new", True
    project.variables = {"HOME": str(home), "DLT_DATA_DIR": str(home)}
    assert project.run() == {"crm/tickets": "materialized", "core/tickets_by_status": "materialized"}
    assert project.run() == {"crm/tickets": "unchanged", "core/tickets_by_status": "skipped"}
    assert (list(home.iterdir()), list(project.root.rglob(".dlt"))) == ([], [])


def test_the_readmes_example(project, web):
    server = web(lambda request: [{"id": 1, "updated_at": 5, "from": request.path}])
    pipeline, bindings = (re.search(f"```{kind}\n(.*?)```", README.read_text(), re.S)[1] for kind in ("python", "json"))
    project.connect("dlt", "dlt")
    project.write("src/pipeline.py", pipeline)
    bound = json.loads(bindings.replace("https://crm.example.com", server.url))
    bound["bindings"]["warehouse"] = {"config": {"root": "warehouse"}}
    project.write("bindings.local.json", json.dumps(bound))
    project.variables["DLT_SECRETS"] = '[sources]\ntoken = "other"\n'
    assert "no value for `token`" in project.fails("run", "shop/orders")
    project.variables["DLT_SECRETS"] = 'token = "hush-hush"'
    assert {key: project.rows(key)[0]["from"] for key in project.run()} == {
        "crm/tickets": "/tickets",
        "shop/orders": "/orders",
        "shop/customers": "/customers",
    }
    assert "Bearer hush-hush" in [request.headers["authorization"] for request in server.requests]


def test_rest_api_resumes_deletes_and_rolls_back(stored, web):
    tickets = [{"id": n, "at": n, "user": {"tags": ["a", n]}} for n in (1, 2, 3)]
    server = serve(web, stored, tickets)

    def run():
        server.requests.clear()
        statuses = set(stored.run().values())
        return statuses, {request.query["since"] for request in server.requests if request.path == "/tickets"}

    assert run() == ({"materialized"}, {"0"})
    assert stored.rows("crm/tickets") == (first := list(tickets))
    assert stored.rows("crm/notes") == [{"id": 10 * n, "_tickets_id": n} for n in (1, 2, 3)]
    assert run() == ({"unchanged"}, {"3"})

    tickets[:] = [{"id": 3, "at": 3, "user": {}}, {"id": 1, "at": 4, "deleted": True}, {"id": 4, "at": 5, "user": {}}]
    assert run() == ({"materialized"}, {"3"})
    assert stored.rows("crm/tickets") == (second := [first[1], tickets[0], tickets[2]])

    stored.json("rollback", "crm/tickets")
    assert stored.rows("crm/tickets") == first
    assert run()[1] == {"3", "5"}
    assert stored.rows("crm/tickets") == second

    stored.run("crm/tickets", "--full-refresh")
    assert [row["id"] for row in stored.rows("crm/tickets")] == [3, 4]


@pytest.mark.parametrize(("fault", "retried"), [((429, {}), True), ((503, {}), True), (None, True), ((400, {}), False)])
def test_a_fault_on_a_later_page_is_retried_from_the_start_if_it_may_pass(project, web, fault, retried):
    server = serve(web, project, [{"id": n, "at": n} for n in (1, 2, 3)])
    answer = server.answer
    server.answer = lambda request: fault if len(server.requests) == 2 else answer(request)
    result = project.puppi("run", "crm/tickets")
    assert (result.code, "hush" in str(result) + str(project.puppi("logs"))) == (not retried, False)
    if not retried:
        assert mentions(str(result), "400", "key=***")
        project.run("crm/tickets")
    assert (server.requests[2].query["since"], server.requests[2].query["offset"]) == ("0", "0")
    assert [row["id"] for row in project.rows("crm/tickets")] == [1, 2, 3]


@pytest.mark.parametrize("backend", ["sqlalchemy", "pyarrow"])
def test_sql_database(project, backend):
    database = sqlite3.connect(project.root / "shop.db", isolation_level=None)
    database.execute("create table orders (id integer primary key, at integer, price numeric(6, 2), note text)")
    database.execute("insert into orders values (1, 1, 1.5, null), (2, 2, 2, null)")
    secrets = {"sources": {"sql_database": {"credentials": f"sqlite:///{project.root}/shop.db"}}}
    project.connect("dlt", "dlt", {}, {"secrets": json.dumps(secrets)})
    project.declare(f"""
        import dlt
        from dlt.sources.sql_database import sql_database
        import puppi_adapter_dlt

        def shop():
            found = sql_database(backend={backend!r})
            found.orders.apply_hints(write_disposition="merge", incremental=dlt.sources.incremental("at"))
            return found

        puppi_adapter_dlt.source("db", shop, connection="dlt", resources=["orders"])
    """)
    assert mentions(project.fails("build"), "'db'", "stand-ins", "deferred=True")
    project.edit('["orders"])', '["orders"], deferred=True)')
    project.run()
    database.execute("update orders set at = 3, note = 'gift' where id = 1")
    assert project.attempts()["db/orders"]["rows_written"] == 1
    assert project.run() == {"db/orders": "unchanged"}
    assert project.tuples("db/orders") == [(1, 3, "1.50", "gift"), (2, 2, "2.00", None)]
    database.close()


def test_filesystem(project):
    project.connect("dlt", "dlt", {"config": {"sources.filesystem.bucket_url": str(project.root / "inbox")}})
    project.declare("""
        import dlt
        from dlt.sources.filesystem import filesystem, read_jsonl
        import puppi_adapter_dlt

        def lines():
            since = dlt.sources.incremental("modification_date")
            return filesystem(file_glob="*.jsonl", incremental=since) | read_jsonl()

        puppi_adapter_dlt.resource("inbox/lines", lines, connection="dlt")
    """)
    for n in (1, 2):
        project.write(f"inbox/{n}.jsonl", json.dumps({"n": n}))
        assert project.attempts()["inbox/lines"]["rows_written"] == 1
    assert (project.run(), project.tuples("inbox/lines")) == ({"inbox/lines": "unchanged"}, [(1,), (2,)])
