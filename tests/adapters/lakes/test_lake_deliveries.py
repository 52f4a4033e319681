"""What a run does to a Delta or an Iceberg table."""

import datetime as dt
from decimal import Decimal

import pytest

from support.erasures import gaps
from support.lakes import APPEND, DELTAS, MERGE, MIRROR, REPLACE
from support.projects import mentions


def rows(*ids, n=1, **more):
    return [{"id": each, "n": n, **more} for each in ids]


@pytest.mark.parametrize("lake", [None, "moto", "seaweedfs"], indirect=True)
def test_a_second_reader_gets_the_same_rows(project, lake):
    by = 'options={"partition_by": ["kind"]}'
    lake.declare('primary_key=["id", "kind"], types="native"', a=REPLACE, b=APPEND, c=f"{MIRROR}, {by}")
    row = {
        "id": 2**53 + 1,
        "kind": "a b/%20é:'",
        "x": 0.1,
        "price": Decimal("12345678901234567890.12"),
        "day": dt.date(2026, 1, 2),
        "at": dt.datetime(2026, 1, 2, 3, 4, 5, 6, dt.UTC),
        "tags": ["a", "b"],
        "where": {"city": "größe"},
    }
    first, second = [row, row | {"kind": "z"}], [row | {"x": 2.5, "new": True}, row | {"id": 1}]
    project.load(first)
    project.load(second)
    select = "toString(id) as i, kind, x, toString(price) as p, day, toString(at) as t, tags, new, "
    select += 'toJSONString("where") as c'
    shown = {
        "p": "12345678901234567890.12",
        "day": "2026-01-02",
        "t": "2026-01-02 03:04:05.000006",
        "c": '{"city":"größe"}',
    }

    def seen(*given):
        found = [{"i": str(r["id"]), **{k: r.get(k) for k in ("kind", "x", "tags", "new")}, **shown} for r in given]
        return sorted(found, key=lambda each: ascii(sorted(each.items())))

    assert [lake.clickhouse(name, select) for name in "abc"] == [seen(*second), seen(*first, *second), seen(*second)]
    assert len(lake.clickhouse("a", "id", "price = toDecimal128('12345678901234567890.12', 2)")) == 2
    assert lake.rows("c") == lake.rows("a")


def test_an_append_writes_only_the_delta_and_a_merge_only_the_files_that_change(stored, lake):
    lake.declare(DELTAS, a=APPEND, m=MERGE)
    for n in range(3):
        stored.load(rows(n * 10, n * 10 + 5, n=n))
    before = {name: lake.files(name) for name in "am"}
    assert list(map(len, before.values())) == [3, 3]
    # The key 3 lies within the first file's bounds, and is not in it.
    stored.load(rows(3, 15, n=3))
    assert [(len(before[name] - lake.files(name)), len(lake.files(name))) for name in "am"] == [(0, 4), (1, 3)]
    assert lake.tuples("m") == sorted([(0, 0), (5, 0), (10, 1), (15, 3), (20, 2), (25, 2), (3, 3)], key=ascii)
    versions = [lake.version(name) for name in "am"]
    assert set(stored.run().values()) <= {"unchanged", "skipped"}
    assert [lake.version(name) for name in "am"] == versions


def test_a_merge_of_a_whole_copy_leaves_the_files_whose_rows_are_the_same(project, lake):
    lake.declare(m=f'{MIRROR}, options={{"partition_by": "n"}}')
    same = rows(1, x=float("nan"))
    project.load(same + rows(2, n=2, x=0.0) + rows(3, n=3, x=1.0) + rows(4, n=4, x=1.0))
    before = lake.files("m")
    project.load(same + rows(2, n=2, x=-0.0) + rows(3, n=5, x=1.0))
    assert [file for file in before & lake.files("m") if "n=1" not in file] == []
    assert len(before & lake.files("m")) == 1
    assert ascii(lake.tuples("m")) == "[(1, 1, nan), (2, 2, -0.0), (3, 5, 1.0)]"


def test_deletes_come_as_keys(project, lake):
    lake.declare('primary_key="id", mode="append"', m=MIRROR)
    project.edit("lambda ctx: fed()", "lambda ctx: (ctx.delete(fed('gone')), fed())[1]")
    project.feed(gone=[])
    project.load(rows(1, 2))
    project.load(rows(3))
    kept = lake.files("m")
    project.feed(gone=[1, 9])
    project.load([])
    assert (lake.tuples("m"), len(kept & lake.files("m"))) == ([(2, 1), (3, 1)], 1)


def test_a_rollback_delivers_again(stored, lake):
    lake.declare(r=REPLACE, m=MIRROR)
    stored.load(rows(1, 2))
    stored.load(rows(2, 3, n=2))
    stored.json("rollback", "s/a")
    assert lake.tuples("r") == lake.tuples("m") == [(1, 1), (2, 1)]


def test_an_erasure_reaches_the_table_and_tells_of_its_snapshots(project, lake):
    lake.declare(DELTAS, m=MERGE, r=REPLACE)
    project.load(rows(1, 2))
    report = project.json("erase", "s/a", "--where", "id = 1", "--yes")
    assert lake.tuples("m") == lake.tuples("r") == [(2, 1)]
    assert gaps(report) >= {("snapshots", "d/m"), ("snapshots", "d/r")}


def test_types_widen_and_the_rows_stay(project, lake):
    lake.declare(DELTAS + ', types="native"', a=APPEND, m=MERGE, r=REPLACE)
    project.load([])
    assert lake.rows("a") == []
    project.load(rows(1, 2, x=1, d=Decimal("1.5"), late=None, items=[]))
    at = dt.datetime(2026, 1, 2)
    project.load(rows(2, n=2, x=1.5, d=Decimal("2.125"), late=at, items=[7]))
    old, new = (1.0, Decimal("1.5"), None, []), (2, 2, 1.5, Decimal("2.125"), at, [7])
    assert lake.tuples("m") == lake.tuples("r") == [(1, 1, *old), new]
    assert lake.tuples("a") == [(1, 1, *old), (2, 1, *old), new]
    assert [lake.types(name)["late"] for name in "amr"] == ["timestamp[us]"] * 3
    assert lake.clickhouse("m", "x") == [{"x": 1}, {"x": 1.5}]


def test_another_type_fails_by_name_until_the_table_is_replaced(project, lake):
    lake.declare(a=APPEND, m=MERGE, r=REPLACE)
    project.load(rows(1, x=2**53 + 1))
    for value in ("one", 1.5):
        errors = lake.errors(rows(2, x=value), "s/a", "d/a", "d/m")
        assert [name for name in "am" if "Column 'x'" not in errors[name]] == []
        assert lake.tuples("a") == lake.tuples("m") == [(1, 1, 2**53 + 1)]
    project.load(rows(2, x="one"), "s/a+", "--full-refresh")
    assert lake.tuples("a") == lake.tuples("m") == lake.tuples("r") == [(2, 1, "one")]


def test_what_a_lake_lacks_is_text(project, lake):
    lake.declare('types="native"', r=REPLACE)
    project.load([{"t": dt.time(1, 2), "j": {"a": 1}, "m": {1: "a"}}, {"t": None, "j": [1], "m": None}])
    assert lake.tuples("r") == [("01:02:00", '{"a":1}', {1: "a"}), (None, "[1]", None)]


def test_another_partitioning_writes_the_table_again(project, lake):
    for n, (option, expected) in enumerate([("{}", []), ('{"partition_by": ["n"]}', ["n"]), ("{}", [])]):
        lake.declare(DELTAS, a=f"{APPEND}, options={option}", m=f"{MERGE}, options={option}")
        project.load(rows(n, n=n))
        assert [list(lake.partitions(name)) for name in "am"] == [expected] * 2
        assert lake.tuples("a") == lake.tuples("m") == [(each, each) for each in range(n + 1)]


@pytest.mark.processes
def test_rows_that_fill_several_pieces_are_sorted_by_partition(project, lake):
    project.declare(
        "from puppi_adapter_filesystem.lake import stage\nstage._PIECE_BYTES = 1\n",
        'model("m/a", sql="select n as id, n % 3 as part from range(100000) r(n)")',
        f'\ndestination("d/a", from_="m/a", connection="lake", {lake.field}="{lake.place("a")}", {REPLACE},'
        ' options={"partition_by": ["part"]})',
    )
    project.run()
    assert sorted(lake.read("a")["id"].to_pylist()) == list(range(100_000))
    assert 3 < len(lake.files("a")) <= 4


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (rows(1, by=1.5), "'by', which is float"),
        (rows(1, bye=1), "Did you mean 'bye'?"),
        ([{"id": n, "by": n} for n in range(10_001)], "over 10,000 partitions"),
    ],
)
def test_a_partitioning_that_the_rows_cannot_have(lake, given, expected):
    lake.declare(a=f'{APPEND}, options={{"partition_by": ["by"]}}')
    assert expected in lake.errors(given)["a"]


def test_the_build_checks_a_destination(project, lake):
    other = {"path": "table", "table": "path"}[lake.field]
    lake.declare(
        'schema=cols(id="integer", region="string")',
        a=f'{APPEND}, options={{"partitionby": ["id"]}}',
        b=f'{APPEND}, options={{"partition_by": ["regoin"]}}',
        c=f'{APPEND}, options={{"partition_by": 3}}',
        d=f'{APPEND}, options={{"partition_by": ["id", "id"]}}',
        e=f'{APPEND}, options={{"partition_by": ["week(id)"]}}',
        f=f"{APPEND}, options=['id']",
        g=APPEND,
    )
    project.edit(f'{lake.field}="{lake.place("g")}"', f'{other}="shop.g"')
    assert mentions(
        project.fails("build"),
        "no option 'partitionby'. Did you mean 'partition_by'?",
        "'regoin', which the upstream lacks. Did you mean 'region'?",
        "`partition_by` is 3",
        "an entry twice",
        "has 'week(id)'",
        "`options` must be a dict",
        f"Remove `{other}`",
    )


def test_a_preview_and_a_trial_create_nothing(project, lake, tmp_path):
    lake.declare(r=REPLACE)
    project.load(rows(1), "s/a")
    project.json("try", "d/r")
    project.json("preview", "pr")
    project.json("doctor")
    assert [each.name for each in tmp_path.iterdir() if "lake" in each.name or "catalog" in each.name] == []


def test_a_new_project_runs_at_once(project, kind, tmp_path):
    project.json("init", str(tmp_path / "new"), "--adapter", kind.type)
    project.root = tmp_path / "new"
    assert project.run() == {"shop/orders": "materialized", "lake/orders": "materialized"}
    assert project.run() == {"shop/orders": "unchanged", "lake/orders": "skipped"}
    assert len(list(project.root.glob("lake/dev/orders/**/region=*/*.parquet"))) == 2
