"""What others do to a table between deliveries."""

import datetime as dt
import shutil
from decimal import Decimal

import pyarrow as pa
import pytest

from support.lakes import APPEND, DELTAS, MERGE, MIRROR, REPLACE
from support.projects import mentions


def rows(*ids, n=1, **more):
    return [{"id": each, "n": n, **more} for each in ids]


@pytest.mark.parametrize("lake", [None, "seaweedfs"], indirect=True)
def test_a_delivery_that_the_state_missed_is_not_doubled_after_upkeep(project, lake, tmp_path):
    lake.declare(DELTAS, a=APPEND, m=MERGE)
    project.load(rows(1))
    project.load(rows(2, n=2), "s/a")
    shutil.copytree(project.root / ".puppi", tmp_path / "before")
    project.run("d/a", "d/m")
    # As after a kill between the table's commit and the state's.
    shutil.rmtree(project.root / ".puppi")
    shutil.copytree(tmp_path / "before", project.root / ".puppi")
    for name in "am":
        lake.maintain(name)
    project.run()
    project.load(rows(3, n=3))
    assert lake.tuples("a") == lake.tuples("m") == [(1, 1), (2, 2), (3, 3)]


def test_a_table_that_was_taken_back_or_emptied_is_delivered_again(project, lake):
    lake.declare(DELTAS, a=APPEND, m=MERGE, r=REPLACE)
    project.load(rows(1))
    versions = {name: lake.version(name) for name in "amr"}
    project.load(rows(2, n=2))
    for name, version in versions.items():
        lake.restore(name, version)
    said = project.fails("run")
    assert mentions(said, "its receipt no longer holds", "--full-refresh", "The upstream is merged again")
    assert lake.tuples("m") == lake.tuples("r") == [(1, 1), (2, 2)]
    project.run("d/a", "--full-refresh")
    for name in "amr":
        lake.empty(name)
    project.run()
    assert [lake.tuples(name) for name in "amr"] == [[], *[[(1, 1), (2, 2)]] * 2]


def test_a_table_that_is_taken_back_and_forward_again_goes_on(project, lake):
    lake.declare(DELTAS, a=APPEND)
    versions = [(project.load(rows(n, n=n)), lake.version("a"))[1] for n in (1, 2)]
    for version in versions:
        lake.restore("a", version)
    project.load(rows(3, n=3))
    assert lake.tuples("a") == [(1, 1), (2, 2), (3, 3)]


def test_a_table_that_is_taken_back_past_a_change_of_type(project, lake):
    lake.declare(m=MERGE, r=REPLACE, x=MIRROR)
    project.load(rows(1, 2, v=10))
    versions = {name: lake.version(name) for name in "mrx"}
    project.load(rows(2, v=2.5))
    for name, version in versions.items():
        lake.restore(name, version)
    if lake.type == "iceberg":
        assert mentions(lake.errors(rows(2, v=2.5))["m"], "before column 'v' changed its type", "--full-refresh")
        project.run("d/m", "--full-refresh")
    else:
        project.run()
    assert lake.tuples("r") == lake.tuples("x") == [(2, 1, 2.5)]
    assert lake.tuples("m") == [(1, 1, 10.0), (2, 1, 2.5)][lake.type == "iceberg" :]


def test_columns_that_the_owner_adds_or_drops(project, lake):
    lake.declare(m=MIRROR)
    project.load(rows(1, 2, note="a"))
    lake.add_column("m", "theirs", 7)
    project.load(rows(1, 3, note="b"))
    assert lake.tuples("m") == [(1, 1, "b", 7), (3, 1, "b", None)]
    lake.drop_column("m", "note")
    assert "'note' was dropped" in str(project.puppi("run"))
    assert [row["note"] for row in lake.rows("m")] == ["b", "b"]


def test_a_table_of_the_owners_keeps_its_types(project, lake):
    types = {"id": pa.int32(), "x": pa.float32(), "d": pa.decimal128(5, 2), "day": pa.date32(), "doc": pa.string()}
    schema = pa.schema([*types.items(), pa.field("n", pa.int64(), nullable=False)])
    lake.write("m", pa.Table.from_pylist(rows(1, 2), schema), partition_by=["n"])
    before = lake.types("m")
    lake.declare(m=MERGE)
    good = {"id": 2, "x": 0.5, "d": 1.25, "day": "2026-01-02", "doc": {"a": 1}, "n": 2}
    for bad in ({"id": 2**31}, {"x": 0.1}, {"d": Decimal("1.255")}, {"d": 1000}, {"day": "soon"}, {"n": None}):
        assert f"Column {next(iter(bad))!r}" in lake.errors([good | bad])["m"]
    project.load([good])
    assert lake.tuples("m") == [(1, *[None] * 4, 1), (2, 0.5, Decimal("1.25"), dt.date(2026, 1, 2), '{"a":1}', 2)]
    assert (lake.types("m"), list(lake.partitions("m"))) == (before, ["n"])
    assert "only in case" in lake.errors([{"id": 1, "n": 1, "X": 1.0}])["m"]
    lake.declare(m=f'{MERGE}, options={{"partition_by": ["id"]}}')
    assert mentions(lake.errors([good])["m"], "partitioned by ['n']", "did not create it")
