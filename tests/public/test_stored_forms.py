"""What is stored, or hashed and then stored, is spelled as 0.1.0 spelled it. The literals are from it."""

import contextlib
import json
import sqlite3
import zipfile

from puppi.data.columns import COMMIT, Column
from puppi.data.records import dump, load
from puppi.data.tables import History, Part, Table, View
from puppi.data.versions import Ref
from puppi.engine.planning.requests import Request
from puppi.engine.planning.situations import checkpoint_token
from puppi.project.manifest import Manifest
from puppi.project.modes.append import AppendPlan
from puppi.protocol.assignments import Checkpoint
from puppi.runtime.write.whole_copy import partitions_dataset
from puppi.spi.queries import content_hash
from puppi.state.database import Database
from puppi.state.records import Content
from puppi.state.store import Store
from puppi_adapter_postgres.digests import table_digest
from puppi_adapter_postgres.row_hash import RowHash
from support.records import BY_KEY, model, planner, source, version
from support.releases import FOLDER

COLUMNS = (Column("größe 😀", "decimal", 2), Column('it\'s "a"\\', "string"))
PLAIN = Table(COLUMNS[:1], (Part("a_1", COLUMNS[:1]),))
KEYED = Table(
    COLUMNS,
    (Part("a_1", (*COLUMNS, COMMIT), ((1, 2), (4, 4))), Part("a_2", COLUMNS, ((5, 5),), True)),
    key=("größe 😀",),
    history=History("a", ((1, 5),)),
)
VIEW = Table(
    COLUMNS,
    view=View("select 'é'\nfrom \"@a\"", {"@a": KEYED, "@é": Table(COLUMNS, view=View("select 1", {"@p": PLAIN}))}),
)


def test_the_digest_of_a_stable_name_on_postgres():
    assert [table_digest(table) for table in (Table(()), PLAIN, KEYED, VIEW)] == [
        "5e04998b7a20007f2187db6a329e5c098360b694eaa3b2a96839c7cfc7cbe5dc",
        "59316e7f2a9657c778cc44f308873ecb9fbbd595023dd48b14953b6676db1d39",
        "66d11572ab87c79101fd29ae872631cf0e80419f4c6a1208e66b71c8ec5f19fc",
        "0b09ae8a7e6c9d19d240cdc7b10117cf32052307d07239d8e51af996269a40ec",
    ]


def test_the_content_hash_and_the_name_of_a_partitions_dataset():
    assert content_hash(COLUMNS, 2, "1:2") == "345333e614b283672fc91b606e1b6adc"
    assert partitions_dataset("a_", COLUMNS) == "a_p54e8332c930a"


def test_the_hash_of_rows_that_pass_into_postgres():
    """This came after 0.1.0. Under another spelling, the same rows would count as changed."""
    hashed = RowHash("binary", COLUMNS)
    hashed.add([b"a", b""])
    assert str(hashed) == "666cc425a30eea9a:4319b6435c39010d46c7f5da6523979e"


def test_the_token_of_a_checkpoint():
    asset, upstream = model(code_version="code"), version(source(), 1)
    found = planner([source(), asset], upstream, version(asset, 2, upstream))
    token = checkpoint_token(found, found.unit(None, Request()), AppendPlan(extends=True))
    assert token == "9376dcbf2fb53503ace1b383e9c35f3e4cfa0979cefdc92a07c498e89c8dafe0"


def test_the_reference_to_all_of_an_assets_partitions():
    split = source(partitioning=BY_KEY)
    state = planner([split], version(split, 2, label="x"), version(split, 1, label="y")).state
    assert (state.ref().id, state.scheme) == ("3a316d6d3226f84c1e46", "key:6b")


def keeps(written, stored):
    """Later releases may add keys."""
    if isinstance(stored, dict):
        return all(key in written and keeps(written[key], value) for key, value in stored.items())
    return (
        len(written) == len(stored) and all(map(keeps, written, stored))
        if isinstance(stored, list)
        else written == stored
    )


def test_each_record_of_a_released_state_is_written_back_under_the_same_keys(tmp_path):
    """Reading ignores a key that it does not know, so a renamed field would silently fall back on its default."""
    with zipfile.ZipFile(FOLDER / "0.1.0.zip") as archive:
        archive.extractall(tmp_path)
    file = tmp_path / "local/.puppi/state.db"

    def column(table, name):
        with contextlib.closing(sqlite3.connect(file)) as db:
            return [json.loads(text) for (text,) in db.execute(f"select {name} from {table} order by rowid")]

    kinds = {
        "materializations content": Content,
        "latests consumed": dict[str, Ref],
        "checkpoints content": Checkpoint,
        "runs request": Request,
    }
    for place, kind in kinds.items():
        stored = column(*place.split())
        assert stored and keeps([dump(load(each, kind)) for each in stored], stored), place
    for stored in column("deployments", "manifest"):
        assert keeps(json.loads(Manifest.from_json(json.dumps(stored)).to_json()), stored)

    stored = column("assets", "facts")
    with contextlib.closing(Database(file)) as database:
        with Store(database).reading() as state:
            environment = state.overview.environments()["dev"]
        with Store(database, environment).writing() as state:
            for key in state.versions.keys():  # noqa: SIM118 - not a dict
                state.versions.update_metadata(key)
    assert any(each["whole"] for each in stored) and keeps(column("assets", "facts"), stored)
