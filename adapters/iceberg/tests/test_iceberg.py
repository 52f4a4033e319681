import datetime as dt
import json
import re
import shutil
import uuid

import boto3
import pyarrow as pa
import pytest

from support.lakes import APPEND, DELTAS, MERGE, MIRROR, REPLACE, Iceberg
from support.projects import mentions
from support.servers import KEYS


@pytest.fixture
def lake(project, tmp_path):
    return Iceberg(tmp_path).bind(project)


def rest(request, tmp_path):
    server, bucket = request.getfixturevalue("seaweedfs"), f"t{uuid.uuid4().hex[:8]}"
    lake, keys = Iceberg(tmp_path, server), {f"aws_{name}": value for name, value in KEYS.items()}
    boto3.client("s3tables", "us-east-1", endpoint_url=lake.endpoint, **keys).create_table_bucket(name=bucket)
    lake.properties |= {
        "uri": f"http://127.0.0.1:{server.catalog_port}",
        "warehouse": f"s3://{bucket}/",
        "prefix": bucket,
    }
    return lake


def glue(request, tmp_path):
    lake = Iceberg(tmp_path, request.getfixturevalue("moto"))
    lake.properties |= {"type": "glue", "glue.endpoint": lake.endpoint, "glue.region": "us-east-1"}
    del lake.properties["uri"]
    return lake


@pytest.mark.parametrize("make", [rest, glue], ids=["rest_on_seaweedfs", "glue_on_moto"])
def test_other_catalogs(project, request, tmp_path, make):
    lake = make(request, tmp_path).bind(project)
    lake.declare(DELTAS, a=APPEND, m=f'{MIRROR}, options={{"partition_by": ["n"]}}', r=REPLACE)
    project.json("doctor")
    project.load([{"id": 1, "n": 1}, {"id": 2, "n": 1}])
    project.load([{"id": 2, "n": 2, "new": "x"}])
    assert lake.tuples("m") == lake.tuples("r") == [(1, 1, None), (2, 2, "x")]
    assert (len(lake.rows("a")), set(project.run().values())) == (3, {"unchanged", "skipped"})


def test_a_catalog_on_postgres_whose_uri_is_a_secret(project, lake, db):
    url = db.url.replace("postgresql:", "postgresql+psycopg:")
    lake.properties["uri"] = url
    lake.bind(project).declare(m=f"{MERGE}, retries=0")
    said = lake.errors([{"id": 1}])["m"]
    assert mentions(said, "'uri' holds a credential", "secret_properties")
    for given, code in ((re.sub(r":[^:@]*@", ":wrong-passw0rd@", url), 1), (url, 0)):
        secrets = {"secret_properties": json.dumps({"uri": given})}
        project.connect("lake", "iceberg", {"name": "lake", "properties": {"warehouse": lake.root}}, secrets)
        result = project.puppi("run")
        assert (result.code, "wrong-passw0rd" in str(result)) == (code, False)
    assert lake.tuples("m") == [(1,)]


def test_a_rest_catalog_that_refuses_the_login(project, web):
    server = web(lambda request: (401, {"error": "invalid_client", "error_description": "not hush-hush"}))
    project.connect("lake", "iceberg", {"properties": {"uri": server.url}}, {"credential": "client:hush-hush"})
    project.declare('from puppi_adapter_iceberg import table\ntable("s/a", "a.b", connection="lake")')
    said = project.fails("run") + project.fails("doctor")
    assert (said.count("invalid_client: not ***"), "hush" in said) == (2, False)


def test_a_credential_among_the_properties_is_refused(project, lake):
    lake.properties["s3.secret-access-key"] = "in-the-clear"
    lake.bind(project)
    lake.declare(r=REPLACE)
    said = project.fails("doctor")
    assert ("the secret `secret_access_key`" in said, "in-the-clear" in said) == (True, False)


@pytest.mark.parametrize("given", [{"uri": "sqlite:///catalog.db"}, {"warehouse": "file://lake"}])
def test_a_relative_path_is_refused(project, lake, given):
    lake.properties |= given
    lake.bind(project).declare(r=REPLACE)
    assert mentions(project.fails("doctor"), "relative path", "`folder`")


def test_a_folder_that_was_copied_or_moved_is_refused(project, lake):
    project.connect("lake", "iceberg", {"folder": "first"})
    lake.declare(a=APPEND)
    project.load([{"id": 1}])
    shutil.copytree(project.root / "first", project.root / "second")
    project.connect("lake", "iceberg", {"folder": "second"})
    assert mentions(lake.errors([{"id": 2}])["a"], "first/shop/a", "cannot be moved or copied")
    shutil.rmtree(project.root / "first")
    assert "cannot be moved or copied" in lake.errors([{"id": 2}])["a"]


def test_partition_transforms(project, lake):
    lake.declare(m=f'{MIRROR}, options={{"partition_by": ["day(at)", "bucket(2, id)", "truncate(1, s)"]}}')
    given = [{"id": n, "at": dt.datetime(2026, 1, n, 12, tzinfo=dt.UTC), "s": "ab"} for n in (1, 2, 3)]
    project.load(given)
    before = lake.files("m")
    given[0]["s"] = "ac"
    project.load(given)
    assert (lake.rows("m"), len(before), len(before & lake.files("m"))) == (given, 3, 2)
    assert lake.clickhouse("m", "id", "toDate(at) = '2026-01-02'") == [{"id": 2}]
    project.edit("day(at)", "day(s)")
    assert "'day(s)', which does not suit" in lake.errors(given)["m"]


def test_a_partition_column_cannot_change_its_type(project, lake):
    lake.declare(r=f'{REPLACE}, options={{"partition_by": ["by"]}}')
    project.load([{"id": 1, "by": None}])
    project.load([{"id": 1, "by": 1}])
    assert lake.partitions("r") == ["by"]
    assert mentions(lake.errors([{"id": 1, "by": "a"}])["r"], "Column 'by'", "drop the table")


def test_a_delivery_is_one_snapshot_and_earlier_ones_can_be_read(project, lake):
    lake.declare(r=REPLACE)
    project.load([{"id": 1, "x": 1}])
    first = lake.version("r")
    project.load([{"id": 1, "x": "one"}])
    table = lake.table("r")
    assert (len(table.snapshots()), table.scan(snapshot_id=first).to_arrow()["x"].to_pylist()) == (2, [1])


def test_a_column_that_was_dropped_and_added_again_is_filled(project, lake):
    lake.declare(m=MERGE)
    project.load([{"id": 1, "note": "a"}])
    lake.drop_column("m", "note")
    with lake.table("m").update_schema() as update:
        update.union_by_name(pa.schema({"note": pa.string()}))
    assert "another type or replaced" in str(project.puppi("run"))
    assert lake.tuples("m") == [(1, "a")]


def test_the_owners_uuids_and_times(project, lake):
    one, two = uuid.uuid4(), uuid.uuid4()
    ids = pa.array([one.bytes, two.bytes], pa.uuid())
    lake.write("m", {"id": ids, "t": [dt.time(1), dt.time(2)], "fixed": pa.array([b"ab"] * 2, pa.binary(2))})
    lake.declare('primary_key="id", types="native"', m=MERGE)
    project.load([{"id": two, "t": dt.time(3)}])
    assert set(lake.tuples("m")) == {(one, dt.time(1), b"ab"), (two, dt.time(3), b"ab")}


def test_names(project, lake):
    lake.declare(a=REPLACE)
    project.edit('table="shop.a"', 'table="{environment}.sales.orders"')
    project.load([{"id": 1}])
    assert lake.tuples("dev.sales.orders") == [(1,)]
    for name in ("orders", "shop.../x", "shop..x"):
        lake.declare(a=REPLACE)
        project.edit('"shop.a"', repr(name))
        assert "Write namespace.name" in project.fails("build")
