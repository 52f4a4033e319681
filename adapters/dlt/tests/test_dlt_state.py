import pytest

from support.projects import mentions

IMPORTS = "import dlt\nimport puppi_adapter_dlt as adapter"
EVENTS = """
    @dlt.resource
    def events(at=dlt.sources.incremental("at", 0, allow_external_schedulers=True)):
        yield from fed()

    adapter.resource("s/events", events, checks=[check("not_null", columns=["id"])])
"""


def events(*pairs):
    return [{"id": id, "at": at} for id, at in pairs]


def test_state_moves_only_on_publish_and_goes_back_with_a_rollback(stored):
    stored.declare(IMPORTS, EVENTS)
    stored.load(events((1, 5)))
    stored.load(events((1, 5), (2, 5), (3, 6)))
    assert stored.load(events((4, 7), (None, 8)), code=1) == {"s/events": "quarantined"}
    stored.json("rollback", "s/events")
    assert stored.tuples("s/events") == [(1, 5)]
    everything = events((1, 5), (2, 5), (3, 6), (4, 7), (5, 7), (6, 7))
    assert [stored.load(everything), stored.run()] == [{"s/events": "materialized"}, {"s/events": "unchanged"}]
    assert stored.rows("s/events") == everything


def test_state_moves_when_no_row_comes_and_keeps_its_types(project):
    project.declare(
        IMPORTS,
        """
        @dlt.resource
        def visits():
            state = dlt.current.resource_state()
            if "kept" in state:
                at, amount, raw = state["kept"]
                yield {"at": at, "amount": amount, "raw": raw}
            state["kept"] = [dlt.common.pendulum.datetime(2026, 1, 1, tz="Europe/Paris"), Decimal("1.10"), b"a"]

        adapter.resource("s/visits", visits)
    """,
    )
    project.run()
    project.run()
    assert project.tuples("s/visits") == [("2025-12-31T23:00:00+00:00", "1.10", "YQ==")]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('incremental("at"', 'incremental("id"'),
        ("@dlt.resource", '@dlt.resource(name="happenings")'),
        ("@dlt.resource", '@dlt.resource(write_disposition="replace")'),
        ("@dlt.resource", '@dlt.resource(write_disposition="merge", primary_key="id")'),
    ],
)
def test_a_change_that_cannot_go_on_from_the_stored_rows_needs_a_full_refresh(project, old, new):
    project.declare(IMPORTS, EVENTS)
    project.load(events((1, 5)))
    project.edit(old, new)
    assert "--full-refresh" in project.fails("run")
    project.run("s/events", "--full-refresh")
    assert project.tuples("s/events") == [(1, 5)]


def test_state_outlasts_an_edit_and_a_new_name_for_the_source(project):
    wrapped = 'dlt.source(lambda: events, name="first")()'
    project.declare(IMPORTS, EVENTS.replace('"s/events", events', f'"s/events", {wrapped}'))
    project.load(events((1, 5)))
    project.edit('"first"', '"second"')
    project.edit("yield from fed()", "yield fed()")
    project.load(events((1, 5), (2, 6)))
    assert project.tuples("s/events") == [(1, 5), (2, 6)]


@pytest.mark.parametrize("deferred", [False, True])
def test_models_and_destinations_follow_the_deltas(project, connect, deferred):
    connect("db", "postgres")
    project.declare(
        IMPORTS,
        f"""
        @dlt.resource(primary_key="id", write_disposition="merge")
        def events(at=dlt.sources.incremental("at", 0)):
            yield fed()

        adapter.resource("s/events", events, deferred={deferred})
        model("m/copy", mode="incremental", cursor="s/events", primary_key="id", sql='from {{{{ delta("s/events") }}}}')
        destination("d/events", from_="s/events", connection="db", write="merge")
    """,
    )
    project.load(events((1, 5), (2, 5)))
    project.feed(events((1, 6), (2, 5)))
    assert [attempt["rows_written"] for attempt in project.attempts().values()] == [1, 1, 1]
    assert project.tuples("m/copy") == [(1, 6), (2, 5)]


def test_a_newer_state_is_refused(project):
    project.declare('source("s/events", mode="append", run=lambda ctx: ctx.state.update(dlt={"format": 2}))')
    project.run()
    project.declare(IMPORTS, EVENTS)
    assert mentions(project.fails("run"), "format version 2", "Upgrade")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ('state["next"] = f"/page?key={token}"', "put the secret `token` in dlt's state"),
        ('state["k"] = token.encode()', "put the secret `token` in dlt's state"),
        ('state["k"] = {"pass@word": 1}', "put the secret `dsn` in dlt's state"),
        ('state["seen"] = object()', "cannot store the state"),
        ("dlt.current.pipeline()", "pipeline or working folder"),
    ],
)
def test_what_cannot_be_kept(project, statement, message):
    project.connect("dlt", "dlt", {}, {"secrets": '{"token": "hush-hush", "dsn": "db://me:pass%40word@host"}'})
    project.declare(
        IMPORTS,
        f"""
        @dlt.resource
        def pages(token=dlt.secrets.value):
            state = dlt.current.resource_state()
            {statement}
            yield {{"id": 1}}

        adapter.resource("s/pages", pages, connection="dlt")
    """,
    )
    assert message in project.fails("run")


def test_a_record_with_no_cursor_loses_and_a_tie_of_those_is_a_warning(project):
    project.declare(
        IMPORTS,
        """
        @dlt.resource(primary_key="id", write_disposition="merge")
        def items(at=dlt.sources.incremental("at", on_cursor_value_missing="include")):
            yield fed()

        adapter.resource("s/items", items)
    """,
    )
    project.feed([{"id": id, "at": at, "v": v} for id, at, v in [(1, 3, "a"), (1, None, "b"), *[(2, None, "c")] * 3]])
    assert str(project.puppi("run")).count("have no 'at' to rank them by") == 1
    assert project.tuples("s/items") == [(1, 3, "a"), (2, None, "c")]


def test_a_merge_takes_a_change_on_the_last_cursor_value_and_keeps_no_hashes(project):
    project.declare(
        IMPORTS,
        """
        @dlt.resource(primary_key="id", write_disposition="merge")
        def items(at=dlt.sources.incremental("at", 0)):
            print("hashes:", len(at.get_state()["unique_hashes"]))
            yield from fed()

        adapter.resource("s/items", items)
    """,
    )
    project.load([{"id": n, "at": 5, "v": "a"} for n in range(300)])
    project.feed([{"id": 0, "at": 5, "v": "b"}])
    assert "hashes: 0" in str(project.puppi("run"))
    assert project.tuples("s/items")[0] == (0, 5, "b")


@pytest.mark.parametrize(
    ("path", "items"),
    [("at", "fed()"), ("at", "[pyarrow.Table.from_pylist(fed())]"), ("meta.at", "[{**r, 'meta': r} for r in fed()]")],
    ids=["records", "arrow", "nested"],
)
def test_a_log_that_is_read_newest_first_leaves_the_newest_record_of_each_key(project, path, items):
    project.declare(
        IMPORTS,
        f"""
        import pyarrow

        @dlt.resource(primary_key="id", write_disposition="merge")
        def log(at=dlt.sources.incremental({path!r}, 0)):
            yield from {items}

        adapter.resource("s/log", log)
    """,
    )
    log = events(*[(at % 70, at) for at in reversed(range(400))])
    for length in (200, 400):
        project.load(log[-length:])
        assert sorted(row["at"] for row in project.rows("s/log")) == list(range(length - 70, length))


def test_resources_that_share_their_sources_state(project):
    project.declare(
        IMPORTS,
        """
        @dlt.source
        def crm():
            @dlt.resource
            def fields():
                dlt.current.source_state()["names"] = {"f1": "size"}
                yield {"field": "f1"}

            @dlt.resource
            def deals():
                yield {dlt.current.source_state().get("names", {}).get("f1", "f1"): 3}

            return fields, deals

        adapter.source("crm", crm)
    """,
    )
    assert mentions(project.fails("run"), "looked for 'names'", "keeps 'names'", "after=[")
    project.edit('"crm", crm)', '"crm", crm, after=["fields"])')
    project.run()
    assert project.rows("crm/deals") == [{"size": 3}]


def test_a_source_function_reads_the_state_and_cannot_write_it(project):
    project.declare(
        IMPORTS,
        """
        @dlt.source
        def crm():
            runs = dlt.current.source_state().get("runs", 0)
            dlt.current.source_state()["runs"] = 100

            @dlt.resource
            def counts():
                dlt.current.source_state()["runs"] = dlt.current.source_state().get("runs", 0) + 1
                yield {"runs": runs}

            return counts

        adapter.source("crm", crm)
    """,
    )
    project.run()
    project.run()
    assert project.tuples("crm/counts") == [(0,), (1,)]


def test_nothing_passes_from_one_attempt_or_asset_to_the_next(project):
    project.declare(
        IMPORTS,
        """
        FAILED = set()

        def fail_once(row):
            if row["n"] > 1 and (name := dlt.current.resource_name()) not in FAILED:
                FAILED.add(name)
                raise ConnectionError
            return row

        def bump(row):
            row["n"] += 10
            return row

        @dlt.source
        def closed():
            seen, page = set(), 0

            @dlt.resource
            def pages(n=dlt.sources.incremental("n", 0)):
                nonlocal page
                while (page := page + 1) < 3:
                    if page not in seen:
                        seen.add(page)
                        yield {"n": page}

            return pages.add_map(fail_once)

        @dlt.resource
        def shared(size=2):
            yield defined_later(size)

        adapter.source("s", closed())
        adapter.resource("s/listed", dlt.resource([{"n": 1}, {"n": 2}], name="listed").add_map(bump).add_map(fail_once))
        adapter.resource("s/mapped", lambda: shared.add_map(bump).add_map(fail_once))
        adapter.resource("s/plain", shared)
        adapter.resource("s/second", shared.add_filter(lambda row: row["n"] == 2))

        def defined_later(size):
            return [{"n": n + 1} for n in range(size)]
    """,
    )
    assert {key: [n for (n,) in project.tuples(key)] for key in project.run("--jobs", "1")} == {
        "s/pages": [1, 2],
        "s/listed": [11, 12],
        "s/mapped": [11, 12],
        "s/plain": [1, 2],
        "s/second": [2],
    }
