"""`puppi.connect`, to a folder and to a server."""

import datetime as dt
import os
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

import puppi
from puppi.errors import NotFound
from support.engines import TOKEN

PIPELINE = """
    source("s/a", run=lambda ctx: pickle.loads(Path(FEEDS, "rows").read_bytes()),
           checks=[check("not_null", columns=["id"])])
    model("m/n", sql='select count(*) as n from {{ input("s/a") }}')
"""
ROW = {
    "id": 1,
    "at": dt.datetime(2026, 1, 1, 12, tzinfo=dt.UTC),
    "day": dt.date(2026, 1, 2),
    "price": Decimal("1.50"),
    "raw": b"\x00\xff",
    "doc": {"a": [1, None]},
    "big": 2**70,
    "text": "o'k",
}


@pytest.fixture(params=["folder", "server"])
def client(stored, serve, request):
    stored.declare(f"FEEDS = {str(stored.root / 'feeds')!r}", PIPELINE)
    stored.feed([ROW])
    target, token = (serve().host(stored).url, TOKEN) if request.param == "server" else (stored.root / "src", None)
    with puppi.connect(target, token=token) as found:
        found.run()
        yield found


def test_reading_and_running(client, stored, capfd):
    assert client.query("select * from s.a").rows == client.read("s/a").rows == [ROW]
    table = client.query('select "at", price, raw from s.a where false').arrow()
    assert (table.num_rows, table.schema.types[0], table.schema.types[2]) == (0, pa.timestamp("us", "UTC"), pa.binary())
    names = ["id", "at", "day", "price", "raw", "text"]
    where = " and ".join(f'"{name}" = ${n}' for n, name in enumerate(names, 1))
    assert client.query(f"select id from s.a where {where}", [ROW[name] for name in names]).rows == [{"id": 1}]
    assert client.query("select 1 as n where 1 = any($1)", [(1, 2)]).df()["n"].tolist() == [1]
    assert client.query("select cast($1 as text) as u", [uuid.UUID(int=1)]).rows == [{"u": str(uuid.UUID(int=1))}]

    stored.feed([ROW, ROW | {"id": 2}])
    assert {each["asset"] for each in client.run("s/a+", exclude="m/n")["attempts"]} == {"s/a"}
    assert {each["key"]: each["stale"] for each in client.assets()} == {"s/a": False, "m/n": True}
    stored.feed([ROW | {"id": None}])
    with pytest.raises(puppi.PuppiError, match="s/a: quarantined"):
        client.run()
    assert client.run(failed=True, check=False)["status"] == "failed"
    assert [len(client.read("s/a", at=each["id"]).rows) for each in client.history("s/a")] == [1, 1, 2, 1]
    assert len(kept := client.read("s/a", limit=1).rows) == 1

    late = "select case when n = 200000 then cast('x' || n as int) end as v from generate_series(1, 200000) t(n)"
    for sql, words in [("select * from s.aa", "Did you mean"), ("delete from s.a", "single select"), (late, "x200000")]:
        with pytest.raises(puppi.PuppiError, match=words):
            client.query(sql)
    with pytest.raises(NotFound, match="s/a"):
        client.read("s/aa")
    with pytest.raises(puppi.PuppiError, match="No asset matches"):
        client.run("s/b")
    result = client.read("s/a", limit=1)
    client.close()
    assert list(result) == kept and capfd.readouterr() == ("", "")
    with pytest.raises(puppi.PuppiError, match="closed"):
        client.assets()


def test_a_folder_sees_an_edit_and_leaves_the_process_alone(project, monkeypatch):
    project.write("src/helper.py", "N = 1")
    project.declare("from helper import N", 'model("m/a", run=lambda ctx: [{"n": N}])')
    monkeypatch.chdir(project.root)
    before = Path.cwd(), list(sys.path), dict(os.environ)
    with puppi.connect() as client:
        with pytest.raises(puppi.PuppiError, match="Nothing has run"):
            client.read("m/a")
        for number in (1, 2):
            project.write("src/helper.py", f"N = {number}")
            client.run()
            assert client.read("m/a").rows == [{"n": number}]
    assert (Path.cwd(), sys.path, dict(os.environ)) == before and "helper" not in sys.modules

    project.write("src/helper.py", "N = 3")
    project.json("preview", "fix")
    with puppi.connect(project.root, env="fix") as client:
        assert client.query("select n from m.a").rows == [{"n": 3}]


def test_refusals(project, serve):
    project.declare('model("m/a", sql="select 1 as n")')
    for target, settings, words in [
        (project.root, {"env": "deb"}, "Did you mean 'dev'"),
        (project.root, {"token": "x"}, "for a server"),
        (project.root / "nowhere", {}, "not a folder"),
        (project.root.parent, {}, "no puppi.config.py"),
    ]:
        with pytest.raises(puppi.PuppiError, match=words):
            puppi.connect(target, **settings)
    url = serve().host(project).url
    for settings, words in [({"token": "wrong"}, "token"), ({"token": TOKEN, "env": "deb"}, "Did you mean 'dev'")]:
        with puppi.connect(url, **settings) as client, pytest.raises(puppi.PuppiError, match=words):
            client.query("select 1")
