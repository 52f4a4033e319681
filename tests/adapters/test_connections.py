"""Each storage, alone and together, and what happens when one fails."""

import datetime as dt
from decimal import Decimal

import pytest

from support.servers import HOST, free_ports

ROWS = [
    {"id": 1, "t": dt.datetime(2026, 1, 1, tzinfo=dt.UTC), "d": Decimal("1.50"), "j": {"a": [1]}, "b": b"\0", "s": ""},
    {"id": 2, "t": dt.datetime(2026, 1, 2, tzinfo=dt.UTC), "d": Decimal("2.25"), "j": None, "b": None, "s": None},
]
SHOWN = [
    {"id": 1, "t": "2026-01-01T00:00:00+00:00", "d": "1.50", "j": {"a": [1]}, "b": "AA==", "s": ""},
    {"id": 2, "t": "2026-01-02T00:00:00+00:00", "d": "2.25", "j": None, "b": None, "s": None},
]
BULKY = """
    source("s/a", retries=0, run=lambda ctx: [{"v": os.urandom(50).hex()} for _ in range(fed())])
    destination("bi/out", retries=0, from_="s/a", connection="out", write="replace")
"""


@pytest.mark.parametrize(
    "kinds",
    [
        "files files",
        "postgres postgres",
        pytest.param("moto moto", marks=pytest.mark.long),
        "seaweedfs seaweedfs",
        "files postgres",
        pytest.param("postgres moto", marks=pytest.mark.long),
        pytest.param("moto files", marks=pytest.mark.long),
    ],
)
def test_one_pipeline_gives_the_same_rows_anywhere(project, connect, kinds):
    for name, kind in zip(("lake", "warehouse"), kinds.split(), strict=True):
        connect(name, kind)
    project.edit(
        'default_storage="warehouse"', 'default_storage={"source": "lake", "model": "warehouse"}', "puppi.config.py"
    )
    project.declare("""
        source("s/e", mode="append", cursor="t", primary_key="id", run=lambda ctx: fed())
        model("m/i", mode="incremental", cursor="s/e", primary_key="id", sql='select * from {{ delta("s/e") }}')
        model("m/v", mode="view", sql='select * from {{ input("m/i") }}')
        model("m/t", sql='select sum(d) as d, count(s) as n from {{ input("m/v") }}',
              checks=[check("not_null", columns=["d"])])
    """)
    project.load([ROWS[0] | {"s": "old"}])
    project.load(ROWS)
    project.json("gc")
    assert project.json("query", "select v.* from m.v v join s.e e on e.id = v.id order by 1") == SHOWN
    assert project.rows("m/t") == [{"d": "3.75", "n": 1}]
    assert project.run() == {"s/e": "unchanged", "m/i": "skipped", "m/v": "skipped", "m/t": "skipped"}
    project.json("rollback", "s/e")
    assert project.rows("m/t") == [{"d": "1.50", "n": 1}]


@pytest.mark.parametrize("name", ["warehouse", "out"])
@pytest.mark.parametrize("kind", ["postgres", "seaweedfs"])
def test_a_failing_server_gives_one_clear_error(project, connect, proxy, request, name, kind):
    server = request.getfixturevalue("db" if kind == "postgres" else kind)
    config = server.config if kind == "postgres" else server.new_config()
    line = proxy(config["port"] if kind == "postgres" else server.port)

    def bind(port=line.port, **secrets):
        place = {"port": port} if kind == "postgres" else {"endpoint_url": f"http://{HOST}:{port}"}
        project.connect(name, "postgres" if kind == "postgres" else "s3", config | place, server.secrets | secrets)

    def error():
        (failed,) = [attempt["error"] for attempt in project.attempts(code=1).values() if attempt["status"] == "failed"]
        assert len(failed.splitlines()) == 1, failed
        return failed

    connect("out", "files")
    bind()
    project.declare(BULKY)
    project.load(1)
    key = "s/a" if name == "warehouse" else "bi/out"
    before = project.json("history", key)
    project.feed(5000)

    bind(free_ports(1)[0])
    assert "is up" in error()
    bind(**{list(server.secrets)[-1]: "not-the-secret"})
    assert "binding" in error()
    assert [report["ok"] for report in project.json("doctor", code=1) if report["connection"] == name] == [False]
    bind()
    line.limit = 100_000
    assert "server" in error()
    line.limit = None

    assert project.json("history", key) == before
    if kind == "postgres":
        assert server.sql(f"select count(*) from {'dev_s.a' if name == 'warehouse' else 'dev_bi.out'}") == [(1,)]
    assert set(project.run().values()) == {"materialized"}
