"""A storage or a target that does not say which types it supports gets only the basic ones."""

import pytest

from puppi.plugin import Column, Connection, Environment
from puppi_adapter_filesystem import Folder, ParquetStorage

PLUGIN = """
    from puppi import hookimpl
    from puppi.plugin import Target, columns_of
    from puppi_adapter_filesystem import FileTarget, Folder, ParquetStorage

    KNOWN = "string integer float boolean json null date timestamp timestamptz decimal binary".split()

    def known(columns):
        assert all(column.type in KNOWN for column in columns), columns

    class OldStorage(ParquetStorage):
        def write(self, dataset, rows):
            known(columns_of(rows.schema))
            return super().write(dataset, rows)

        def sql_type(self, column):
            known([column])
            return super().sql_type(column)

    class OldTarget(Target):
        def __init__(self, inner):
            self.inner = inner

        def __str__(self):
            return str(self.inner)

        def receipt(self):
            return self.inner.receipt()

        def deliver(self, batch, receipt, expected):
            known([*batch.columns, *columns_of(batch.rows().read_all().schema)])
            self.inner.deliver(batch, receipt, expected)

    @hookimpl
    def puppi_storage(connection, environment):
        if connection.type == "old":
            return OldStorage(Folder(connection.config["root"]), connection, environment)

    @hookimpl
    def puppi_target(connection, address, environment):
        if connection.type == "old":
            return OldTarget(FileTarget(Folder(connection.config["root"]), connection, address, environment))
"""


def test_plugins_from_before_further_types(installed, tmp_path):
    installed.add("adapters", "old", PLUGIN)
    project = installed.project()
    project.connect("old", "old", {"root": str(tmp_path / "old")})
    project.write(
        "src/pipeline.py",
        """
        import datetime as dt
        from puppi import destination, model, source

        SQL = "select sum(1) as n, interval '1 day' as took, [1] as tags"
        model("m/new", types="native", sql=SQL)
        model("m/table", types="native", storage="old", sql=SQL)
        model("m/view", types="native", storage="old", sql=SQL, mode="view")
        model("m/copied", types="native", storage="old", sql='select * from {{ input("m/new") }}')
        source("m/rows", types="native", storage="old", run=lambda ctx: {"n": 1, "took": dt.timedelta(1), "tags": [1]})
        destination("d/a", from_="m/new", connection="old", write="replace", path="a.jsonl")
        """,
    )
    project.json("run")
    found = {asset["key"]: asset["latest"]["columns"] for asset in project.json("assets")}
    for key in ("m/table", "m/view", "m/copied", "m/rows"):
        assert [column["type"] for column in found[key]] == ["integer", "string", "json"], key
    assert (tmp_path / "old/a.jsonl").read_text() == '{"n":1,"took":"1 day","tags":[1]}\n'


@pytest.mark.parametrize(
    ("members", "supports"),
    [({}, True), ({"scan": print}, False), ({"scan": print, "supports_type": lambda self, column: True}, True)],
)
def test_a_subclass_with_its_own_ways_must_say_so_itself(tmp_path, members, supports):
    given = Folder(str(tmp_path)), Connection("c", "filesystem"), Environment("e", "e")
    assert type("Own", (ParquetStorage,), members)(*given).supports_type(Column("a", "uuid")) is supports
