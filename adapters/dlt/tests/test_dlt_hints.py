import datetime as dt
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest

import puppi
from support.projects import mentions

PRELUDE = """
    import dlt, pydantic
    import puppi_adapter_dlt as adapter

    def rows(**hints):
        @dlt.resource(**hints)
        def items():
            yield from fed()
        return items

    def merged(strategy="delete-insert", **options):
        return {"disposition": "merge", "strategy": strategy, **options}

    def marked(*items):
        return dlt.resource(lambda: iter(items), name="items")

    def hinted(**hints):
        return dlt.mark.with_hints({"id": 1}, dlt.mark.make_hints(**hints))

    def having(**settings):
        found = dlt.source(rows, name="s")()
        found.schema.settings.update(settings)
        return found

    class Item(pydantic.BaseModel):
        id: int
"""


def declare(project, arguments):
    project.declare(PRELUDE, f'adapter.resource("s/items", {arguments})')


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ('rows(write_disposition=merged("scd2"))', "snapshot()"),
        ('rows(write_disposition=merged("upsert"))', "needs a `primary_key`"),
        ('rows(write_disposition=merged(source_filter="id > 1"))', "`source_filter`"),
        ('rows(write_disposition=merged(destination_scope="id > 1"))', "`destination_scope`"),
        ('rows(write_disposition=merged("upsert", skip_unchanged_rows=True, row_version_column_name="v"))', "`row_v"),
        ('rows(write_disposition="merge", merge_key=["a", "b"])', "`merge_key`"),
        ('rows(write_disposition="merge", columns={c: {"hard_delete": True} for c in "ab"})', "on a and b"),
        ('rows(write_disposition="skip")', "`skip`"),
        ('rows(schema_contract={"columns": "freeze"})', "columns='freeze'"),
        ('having(schema_contract={"data_type": "discard_row"})', "data_type='discard_row'"),
        ('having(preferred_types={"re:_at$": "timestamp"})', "`preferred_types`"),
        ('having(default_hints={"primary_key": ["id"]})', "`default_hints`"),
        ('rows(nested_hints={"lines": {"primary_key": "id"}})', "`nested_hints`"),
        ('rows().apply_hints(parent_table_name="p")', "`parent_table_name`"),
        ('rows(table_name=lambda row: row["kind"])', "table="),
        ('rows(table_name=lambda row: "a", primary_key=lambda row: "id"), table="a"', "`primary_key`"),
        ('dlt.resource((n for n in [1]), name="once")', "can be read only once"),
        ('dlt.resource(lambda size: [size], name="sized")', "needs arguments"),
        ('dlt.transformer(lambda row: row, name="orphan")', "has no parent"),
        ("[1]", "given a list"),
        ("lambda: 1", "returned a int"),
        ('lambda: [rows(name="a"), rows(name="b")]', "name="),
        ('rows(), name="itmes"', "items"),
        ('rows(), after="items"', "must be a list"),
        ('rows(), cursor="at"', "`cursor` cannot be given"),
        ('rows(), primary_key="id"', "`primary_key` cannot be given"),
    ],
)
def test_what_cannot_be_honoured_fails_the_build(project, arguments, message):
    declare(project, arguments)
    assert mentions(project.fails("build"), "'s/items'", "src/pipeline.py:", message)


def test_what_cannot_be_honoured_in_the_records_fails_the_attempt(project):
    faults = {
        'marked(dlt.mark.with_table_name({"id": 1}, "other"))': "table='other'",
        'marked(hinted(write_disposition="replace"))': "deferred=True",
        'marked({"id": 1}, hinted(write_disposition="replace")), deferred=True': "before the first",
        'marked(hinted(schema_contract="freeze"))': "`schema_contract`",
        'marked(dlt.mark.with_file_import("a.csv", "csv"))': "`with_file_import`",
        'rows(columns={"id": {"unique": True}}), deferred=True': "`unique`",
        'rows(columns={"id": {"data_type": "bigint"}})': "hinted as bigint, which cannot hold 1.5",
        'rows(columns={"id": {"data_type": "decimal", "precision": 2, "scale": 2}})': "decimal(2, 2)",
        'rows(columns={"at": {"data_type": "timestamp"}})': "to the microsecond",
        'rows(columns={"note": {"nullable": False}})': "no value for 'note'",
        'rows(primary_key="k", write_disposition="merge", columns={"x": {"hard_delete": True}})': "no value for 'k'",
        'rows(primary_key="user_id")': "both match the hinted column 'user_id'",
        "rows(columns=Item)": "valid integer",
        'rows(incremental=dlt.sources.incremental("ID"))': "`ID`",
        'rows().add_map(lambda row: row["nope"])': "KeyError: 'nope'\n  src/pipeline.py:",
    }
    project.declare(PRELUDE, *(f'adapter.resource("s/n{n}", {each})' for n, each in enumerate(faults)))
    project.feed([{"id": 1.5, "at": "2026-01-01T00:00:00.000000001Z", "userId": 1, "user_id": 2}])
    attempts = project.attempts(code=1)
    errors = {message: attempts[f"s/n{n}"]["error"] or "" for n, message in enumerate(faults.values())}
    assert {message: error for message, error in errors.items() if message not in error} == {}


def test_hinted_types(stored):
    columns = {
        "at": {"data_type": "timestamp"},
        "wall": {"data_type": "timestamp", "timezone": False},
        "day": {"data_type": "date"},
        "price": {"data_type": "decimal", "precision": 6, "scale": 2},
        "count": {"data_type": "bigint"},
        "code": {"data_type": "text"},
        "ok": {"data_type": "bool"},
        "extra": {"data_type": "json"},
        "later": {"data_type": "double", "description": "Not sent yet."},
    }
    declare(stored, f'rows(columns={columns}, write_disposition="merge", primary_key="count")')
    first = ["2026-01-01T02:00:00+02:00", "2026-01-01T02:00:00+02:00", "2026-01-02", 1.005, "1", 7, "false", '"a"']
    second = [dt.datetime(2026, 1, 1), 1767225600, dt.date(2026, 1, 2), "1.01", 2.0, uuid.UUID(int=0), 0, [1]]
    midnight, common = dt.datetime(2026, 1, 1), (dt.date(2026, 1, 2), Decimal("1.01"))
    expected = [
        (midnight.replace(tzinfo=dt.UTC), midnight, *common, 1, "7", False, "a", None),
        (midnight.replace(tzinfo=dt.UTC), midnight, *common, 2, str(uuid.UUID(int=0)), False, [1], None),
    ]
    for values in (first, second):
        stored.load([dict(zip(columns, values, strict=False))])
    assert stored.run() == {"s/items": "unchanged"}
    with puppi.connect(stored.root) as client:
        found = client.read("s/items")
    assert sorted((tuple(row[name] for name in columns) for row in found), key=lambda row: row[4]) == expected
    assert found.arrow().schema.field("later").type == pa.float64()
    assert "Not sent yet." in (stored.root / "dist/manifest.json").read_text()


def test_the_later_of_a_delete_and_an_insert_wins(stored):
    hints = '{"gone": {"hard_delete": True}, "v": {"nullable": False}}'
    declare(stored, f'rows(write_disposition="merge", primary_key="id", columns={hints})')
    stored.load([{"id": 1, "v": "a"}, {"id": 2, "v": "a"}, {"id": 3, "v": "a"}, {"id": 3, "gone": True}])
    assert stored.tuples("s/items") == [(1, "a"), (2, "a")]
    stored.load([[{"id": 1, "gone": True}, {"id": 1, "v": "b"}, {"id": 2, "v": "b"}, {"id": 2, "gone": 0}]])
    assert stored.tuples("s/items") == [(1, "b")]
    stored.load([{"id": 1, "gone": "2026-01-01"}])
    assert stored.tuples("s/items") == []


def test_stored_keys_of_any_type_are_matched(stored):
    key = [
        dt.datetime(2026, 1, 1, 2, tzinfo=dt.timezone(dt.timedelta(hours=2))),
        Decimal("1.5"),
        uuid.UUID(int=1),
        b"a",
    ]
    declare(stored, 'rows(write_disposition=merged("insert-only"), primary_key=["at", "n", "u", "b"])')
    for value in ("first", "second"):
        stored.load([dict(zip(["at", "n", "u", "b", "v"], [*key, value], strict=True))] * 2)
    assert [row["v"] for row in stored.rows("s/items")] == ["first"]


@pytest.mark.parametrize("deferred", [False, True])
def test_an_empty_load_empties_a_replaced_table(project, deferred):
    columns = {"at": {"data_type": "date"}}
    declare(project, f'rows(write_disposition="replace", primary_key="id", columns={columns}), deferred={deferred}')
    project.load([])
    project.load([{"id": 1}])
    project.load([])
    assert project.rows("s/items") == []


def test_uniqueness(project):
    declare(project, 'rows(write_disposition="replace", primary_key="id", columns={"email": {"unique": True}})')
    project.feed([{"id": 1, "email": "a"}, {"id": 1, "email": "b"}])
    assert "primary_key" in project.fails("run")
    project.edit("True}}))", "True}}), primary_key=None)")
    assert project.run() == {"s/items": "materialized"}
    assert project.load([{"id": 1, "email": "a"}, {"id": 2, "email": "a"}], code=1) == {"s/items": "quarantined"}


def test_one_table_of_several(project):
    project.declare(
        PRELUDE,
        """
        variant = dlt.mark.make_hints(table_name="Big Ones", write_disposition="merge", primary_key="id")
        adapter.resource("s/a", rows(table_name=lambda row: row["kind"]), table="a")
        adapter.resource("s/none", rows(table_name=lambda row: row["kind"]), table="c")
        by_kind = rows().add_yield_map(lambda row: [dlt.mark.with_table_name(row, row["kind"])])
        adapter.resource("s/b", by_kind, table="b")
        adapter.resource("s/big", marked(
            {"id": 0},
            dlt.mark.with_hints({"id": 1, "v": 1}, variant, create_table_variant=True),
            dlt.mark.with_table_name({"id": 1, "v": 2}, "Big Ones"),
        ), table="big_ones", deferred=True)
    """,
    )
    project.feed([[{"kind": "a"}, {"kind": "b"}]])
    assert "No record was for the table 'c'. There were some for: a, b" in str(project.puppi("run"))
    assert [project.tuples(key) for key in ("s/a", "s/b", "s/big")] == [[("a",)], [("b",)], [(1, 2)]]


def test_hints_that_a_resource_gives_itself(project):
    project.declare(
        PRELUDE,
        """
        @dlt.resource
        def items():
            dlt.current.resource().apply_hints(write_disposition="merge", primary_key="id")
            yield from fed()

        adapter.resource("s/items", items)
    """,
    )
    project.feed([{"id": 1, "v": "a"}, {"id": 1, "v": "b"}])
    assert "deferred=True" in project.fails("run")
    project.edit(", items)", ", items, deferred=True)")
    project.run()
    assert project.tuples("s/items") == [(1, "b")]


def test_single_records_keep_their_order_among_other_items(project):
    project.declare(
        PRELUDE,
        """
        @dlt.resource(write_disposition="merge", primary_key="id")
        def items():
            row = {}
            for row["n"] in range(12_000):
                row["id"] = row["n"] % 3
                yield [dict(row)] if row["n"] % 5001 == 0 else row
            yield {"id": 0, "n": -1, "tags": []}

        adapter.resource("s/items", items)
    """,
    )
    project.run()
    assert [row["n"] for row in project.rows("s/items")] == [-1, 11_998, 11_999]


def test_hints_in_a_sources_own_schema(project):
    project.declare(
        PRELUDE,
        """
        schema = dlt.Schema("s")
        schema.update_table({"name": "items", "columns": {
            "item_id": {"name": "item_id", "data_type": "text", "primary_key": True, "nullable": False},
        }})
        adapter.source("s", dlt.source(lambda: rows(write_disposition="merge"), schema=schema))
    """,
    )
    project.load([{"itemId": 1, "v": "a"}, {"itemId": 1, "v": "b"}])
    assert project.rows("s/items") == [{"item_id": "1", "v": "b"}]


def test_a_source_has_the_selected_resources_unless_others_are_named(project):
    project.declare(
        PRELUDE,
        """
        def three():
            return [rows(name="a"), rows(name="b", selected=False), rows(name="c", write_disposition="skip")]

        assets = adapter.source("all", three, tags="crm")
        adapter.source("some", three, resources=["b"])
        model("m/a", deps=[assets["a"]], sql="select 1 as n")
    """,
    )
    assert sorted(project.assets()) == ["all/a", "m/a", "some/b"]


def test_records_in_other_forms(project):
    project.declare(
        PRELUDE,
        """
        import collections, dataclasses, polars, pyarrow

        @dataclasses.dataclass
        class Data:
            id: int

        def reused():
            row = {"tags": []}
            for row["id"] in (1, 2):
                row["tags"].append(row["id"])
                yield row

        hint = {"id": {"data_type": "text"}}
        adapter.resource("s/objects", marked(Item(id=1), [Data(2), collections.namedtuple("Pair", "id")(3)]))
        adapter.resource("s/frames", marked(polars.DataFrame({"id": [1]}), [pyarrow.record_batch({"id": [2]})]))
        tables = marked(pyarrow.table({"ID": [1]}), pyarrow.table({"id": ["2"]}))
        adapter.resource("s/hinted", tables.apply_hints(columns=hint))
        adapter.resource("s/reused", dlt.resource(reused, primary_key="id"))
    """,
    )
    assert {key: project.tuples(key) for key in project.run()} == {
        "s/objects": [(1,), (2,), (3,)],
        "s/frames": [(1,), (2,)],
        "s/hinted": [("1",), ("2",)],
        "s/reused": [(1, [1]), (2, [1, 2])],
    }
