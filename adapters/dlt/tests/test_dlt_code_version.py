import json

import pytest

PIPELINE = """
    import dlt, pydantic
    from dlt.sources.rest_api import rest_api_source
    from dlt.sources.helpers.rest_client.paginators import OffsetPaginator
    import puppi_adapter_dlt as adapter

    def helper():
        return "helped"

    def doubled(row):
        return {**row, "twice": 2 * row["id"]}

    class User(pydantic.BaseModel):
        id: int

    @dlt.resource(write_disposition="merge", primary_key="id", columns={"at": {"data_type": "bigint"}})
    def tickets(kinds, token=dlt.secrets.value, at=dlt.sources.incremental("at", initial_value=100)):
        yield {"id": 1, "at": 1, "note": helper(), "kinds": sorted(kinds)}

    @dlt.transformer
    def notes(ticket):
        yield {"text": "noted"}

    @dlt.resource(columns=User)
    def users():
        yield {"id": 7}

    users.add_filter(lambda row: row["id"] > 3)

    @dlt.source
    def crm(region="us"):
        @dlt.resource
        def regions():
            yield {"region": region}

        @dlt.resource
        def plans():
            yield {"plan": "gold"}

        return regions, plans

    @dlt.source
    def hr(api_key=dlt.secrets.value):
        return dlt.resource([{"at": time.time()}], name="clock"), users

    parent = tickets({"bug", "idea", "task"}).add_map(doubled).add_limit(50)
    adapter.resource("a/tickets", parent, retries=1)
    adapter.resource("a/notes", parent | notes())
    adapter.resource("a/listed", [1, 2] | notes())
    adapter.resource("a/users", users)
    adapter.source("crm", crm(region="eu"))
    adapter.source("hr", hr)
    adapter.resource("late/users", lambda: hr("key"), name="users", deferred=True)
    adapter.source("api", rest_api_source({
        "client": {"base_url": "http://127.0.0.1:1", "auth": {"type": "bearer", "token": "first-token"}},
        "resources": [
            {"name": "posts", "endpoint": {"path": "v1/posts", "paginator": OffsetPaginator(limit=25)}},
            {"name": "replies", "endpoint": {"path": "posts/{resources.posts.id}", "params": {"sort": "new"}}},
            {"name": "tags", "processing_steps": [{"map": lambda tag: {"tag": tag}}], "endpoint": {
                "data_selector": "items", "response_actions": [{"status_code": 404, "action": "ignore"}],
                "incremental": {"cursor_path": "seen", "start_param": "after", "convert": lambda at: at + 60},
            }},
        ],
    }))
"""
TICKETS, USERS = {"a/tickets", "a/notes"}, {"a/users", "hr/users", "hr/clock", "late/users"}
EDITS = [
    ('"helped"', '"aided"', TICKETS),
    ("2 * row", "3 * row", TICKETS),
    ('"idea"', '"wish"', TICKETS),
    ("add_limit(50)", "add_limit(60)", TICKETS),
    ("initial_value=100", "initial_value=101", TICKETS),
    ("initial_value=101", "initial_value=101, last_value_func=min", TICKETS),
    ('"bigint"', '"double"', TICKETS),
    ('"noted"', '"seen"', {"a/notes", "a/listed"}),
    ("[1, 2]", "[1, 3]", {"a/listed"}),
    ("> 3", "> 4", USERS),
    ("id: int", "id: float", USERS),
    ('region="eu"', 'region="asia"', {"crm/regions"}),
    ('"gold"', '"silver"', {"crm/plans"}),
    ('hr("key")', 'hr("other")', {"late/users"}),
    ("127.0.0.1:1", "127.0.0.1:2", {"api/posts", "api/replies", "api/tags"}),
    ("v1/posts", "v2/posts", {"api/posts", "api/replies"}),
    ("limit=25", "limit=30", {"api/posts", "api/replies"}),
    ('"new"', '"old"', {"api/replies"}),
    ('{"tag": tag}', '{"label": tag}', {"api/tags"}),
    ('"items"', '"data"', {"api/tags"}),
    ("404", "410", {"api/tags"}),
    ("at + 60", "at + 61", {"api/tags"}),
    ("first-token", "second-token", set()),
    ("retries=1", "retries=2", set()),
    ("def helper():", "# A comment.\ndef helper():", set()),
]


def versions(project):
    assert project.json("build")["warnings"] == []
    assets = json.loads((project.root / "dist/manifest.json").read_text())["assets"]
    assert [asset["code_note"] for asset in assets if asset["code_note"]] == []
    return {asset["key"]: asset["code_version"] for asset in assets}


def test_an_edit_changes_the_code_versions_of_what_it_reaches_and_no_others(project):
    project.declare(PIPELINE)
    before, changed = versions(project), []
    for old, new, _ in EDITS:
        project.edit(old, new)
        after = versions(project)
        changed.append((old, new, {key for key in after if after[key] != before[key]}))
        before = after
    assert changed == EDITS


@pytest.mark.processes
def test_code_versions_are_the_same_in_every_process(project):
    project.declare(PIPELINE)
    found = []
    for seed in ("1", "2"):
        project.variables["PYTHONHASHSEED"] = seed
        found.append(versions(project))
    assert found[0] == found[1]
