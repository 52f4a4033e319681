import datetime as dt

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import convert_to_deltalake

from support import servers
from support.lakes import APPEND, MERGE, MIRROR, REPLACE, Delta
from support.projects import mentions


@pytest.fixture
def lake(project, tmp_path):
    return Delta(tmp_path).bind(project)


@pytest.mark.parametrize(
    "setting", [{"columnMapping.mode": "name"}, {"enableDeletionVectors": "true"}, {"enableChangeDataFeed": "true"}]
)
def test_a_table_with_further_features_is_written_by_the_library(project, lake, setting):
    configuration = {f"delta.{name}": value for name, value in setting.items()}
    for name in "amr":
        lake.write(name, {"id": [1, 2, None], 'a"b': ["x", "y", "z"]}, configuration=configuration)
        lake.write(name, {"id": [9], 'a"b': ["kept"]})
    kept = lake.files("m")
    lake.declare(a=APPEND, m=MIRROR, r=REPLACE)
    given = [{"id": 2, 'a"b': "new"}, {"id": 3, 'a"b': None}, {"id": 9, 'a"b': "kept"}]
    project.load(given)
    assert lake.tuples("m") == lake.tuples("r") == [(2, "new"), (3, None), (9, "kept")]
    assert len(lake.rows("a")) == 7
    assert len(kept & lake.files("m")) == 1
    project.run("d/m", "--force")
    assert project.run("d/m") == {"d/m": "skipped"}
    wider = [{"id": 2, "more": dt.date(2026, 1, 2)}]
    if "columnMapping.mode" in setting:
        assert "ADD COLUMN" in lake.errors(wider)["m"]
    else:
        project.load(wider)
        assert lake.tuples("m") == lake.tuples("r") == [(2, None, dt.date(2026, 1, 2))]
    assert lake.table("r").metadata().configuration.items() >= configuration.items()


def test_the_owners_rules_hold(project, lake):
    lake.write("a", {"id": [1]})
    lake.table("a").alter.add_constraint({"positive": "id > 0"})
    for name in "mr":
        lake.write(name, {"id": [1]}, configuration={"delta.appendOnly": "true"})
    lake.declare(a=APPEND, m=MIRROR, r=REPLACE)
    errors = lake.errors([{"id": -1}])
    assert ("Invalid data" in errors["a"], "append-only" in errors["m"], "append-only" in errors["r"]) == (True,) * 3
    assert [lake.tuples(name) for name in "amr"] == [[(1,)]] * 3


def test_a_merge_keeps_sparks_old_timestamps(project, lake, tmp_path):
    (folder := tmp_path / "a lake/m").mkdir(parents=True)
    end = dt.datetime(9999, 12, 31, tzinfo=dt.UTC)
    lake.write("m", {"id": [1, 2], "at": [end, end]})
    (file,) = folder.glob("*.parquet")
    pq.write_table(pq.read_table(file), file, use_deprecated_int96_timestamps=True)
    lake.declare(m=MERGE)
    project.load([{"id": 2, "at": None}])
    assert lake.tuples("m") == [(1, end), (2, None)]


def test_a_file_that_the_library_could_not_remove_is_refused(project, lake, tmp_path):
    for name in "amr":
        lake.write(name, {"id": [1], "land": ["Ö"]}, partition_by=["land"])
        # As a writer spells it that escapes only what a URL must.
        (tmp_path / f"a lake/{name}/land=%C3%96").rename(tmp_path / f"a lake/{name}/land=Ö")
        (log,) = tmp_path.glob(f"a lake/{name}/_delta_log/*.json")
        log.write_text(log.read_text().replace("%25C3%2596", "Ö"))
    lake.declare(a=APPEND, m=MERGE, r=REPLACE)
    errors = lake.errors([{"id": 1, "land": "A"}])
    assert {name: "cannot remove" in error for name, error in errors.items()} == {"m": True, "r": True}
    assert lake.tuples("m") == lake.tuples("r") == [(1, "Ö")]


def test_text_that_a_partition_would_lose_fails_by_name(lake):
    lake.declare(a=f'{APPEND}, options={{"partition_by": ["by"]}}')
    for text in ("", "__HIVE_DEFAULT_PARTITION__"):
        assert "Column 'by' holds empty text" in lake.errors([{"id": 1, "by": text}])["a"]


@pytest.mark.parametrize("server", [None, "moto"])
def test_paths_and_partitions_are_plain_text(project, tmp_path, request, server):
    lake = Delta(tmp_path, server and request.getfixturevalue(server))
    lake.root += "/a=b größe"
    lake.bind(project).declare(m=f'{MIRROR}, options={{"partition_by": ["by it"]}}')
    for n in range(2):
        given = [{"id": k, "by it": text, "n": n} for k, text in enumerate(["../..", "a/%2F #?+é", None])]
        project.load(given)
        assert sorted(lake.rows("m"), key=lambda row: row["id"]) == given


def test_a_folder_with_other_files_is_refused(project, lake, tmp_path):
    (folder := tmp_path / "a lake/r").mkdir(parents=True)
    pq.write_table(pa.table({"id": [0]}), folder / "theirs.parquet")
    lake.declare(r=APPEND)
    assert mentions(lake.errors([{"id": 1}])["r"], "not a Delta table", "theirs.parquet")
    convert_to_deltalake(folder.as_uri())
    project.run()
    assert lake.tuples("r") == [(0,), (1,)]


def test_a_table_inside_another_is_refused(project, lake):
    lake.write("orders", {"id": [0]})
    lake.declare(a=APPEND, b=APPEND)
    project.edit('path="a"', 'path="orders/past/a"')
    project.edit('path="b"', 'path="b#1"')
    errors = lake.errors([{"id": 1}])
    assert ("is inside the table" in errors["a"], "has #, ? or %" in errors["b"]) == (True, True)


def test_old_receipts_go_and_a_newer_one_is_refused(project, lake, tmp_path):
    lake.declare(r=REPLACE)
    for n in range(4):
        project.load([{"id": n}])
    files = list(tmp_path.glob("a lake/r/_puppi/*.json"))
    assert len(files) == 2
    for file in files:
        file.write_text(file.read_text().replace('"format": 1', '"format": 2'))
    assert "Upgrade Puppi" in lake.errors([{"id": 9}])["r"]


def test_a_key_that_seaweedfs_refuses_is_not_shown(project, tmp_path, seaweedfs):
    lake = Delta(tmp_path, seaweedfs)
    lake.bind(project).declare(r=f"{REPLACE}, retries=0")
    project.json("doctor")
    lake.secrets = servers.KEYS | {"secret_access_key": "a-wrong-s3cret"}
    lake.bind(project)
    project.feed([{"id": 1}])
    said = project.fails("run") + project.fails("doctor")
    assert (said.count("Delta Lake failed on s3://lake/"), "a-wrong-s3cret" in said) == (2, False)


def test_a_root_or_a_path_elsewhere_is_refused(project, lake):
    project.declare('from puppi_adapter_deltalake import table\ntable("s/a", "../x", connection="lake")')
    assert "leaves the connection's root" in project.fails("run")
    project.connect("lake", "deltalake", {"root": "gs://bucket"})
    assert "neither a local folder nor an s3:// URL" in project.fails("run")
