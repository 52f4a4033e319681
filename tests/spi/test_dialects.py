"""A storage with another dialect needs no edit to the core, and one from before dialects needs no edit at all."""

import contextlib
from pathlib import Path

import pytest

from puppi.plugin import Column, Connection, Dialect, Environment, Storage, Table, projection
from puppi.spi.storage import dialect_of
from puppi.testing.pipelines import PipelineTests
from puppi_adapter_filesystem import Folder, ParquetStorage
from support import servers

BLOB, NUMBER = Column("b", "binary"), Column("n", "integer")
# As a storage had to be written for 0.1.0: it has no dialect, and spells what differs in its own methods.
OLD_STORAGE = """
    from puppi import hookimpl
    from puppi.plugin import Storage
    from puppi_adapter_filesystem import Folder, ParquetStorage

    def forwarded(name):
        return lambda self, *given, **named: getattr(self.inner, name)(*given, **named)

    def start(self, inner):
        self.inner = inner

    METHODS = "write is_select query normalize scan exists fingerprint checksum datasets drop prune sql_type null close"
    Old = type("Old", (Storage,), {"__init__": start, **{name: forwarded(name) for name in METHODS.split()}})

    @hookimpl
    def puppi_storage(connection, environment):
        if connection.type == "old":
            return Old(ParquetStorage(Folder(connection.config["root"]), connection, environment))
"""


class OnInstalledStorage(PipelineTests):
    @pytest.fixture
    def puppi_project(self, installed):
        return installed.project()


@pytest.fixture(scope="module")
def port():
    with servers.mariadb() as url:
        yield int(url.rpartition(":")[2])


@pytest.mark.long
@pytest.mark.xdist_group("warehouse")
class TestAWarehouse(OnInstalledStorage):
    @pytest.fixture
    def puppi_connection(self, installed, port):
        installed.add("adapters", "warehouse", (Path(servers.__file__).parent / "warehouse.py").read_text())
        return Connection("warehouse", "warehouse", {"host": servers.HOST, "port": port})


@pytest.mark.long
class TestAStorageFromBeforeDialects(OnInstalledStorage):
    @pytest.fixture
    def puppi_connection(self, installed, tmp_path):
        installed.add("adapters", "old", OLD_STORAGE)
        return Connection("old", "old", {"root": str(tmp_path / "data")})


@pytest.fixture
def open_as(tmp_path):
    with contextlib.ExitStack() as stack:
        given = Folder(str(tmp_path)), Connection("c", "filesystem"), Environment("e", "e")
        yield lambda kind: stack.enter_context(contextlib.closing(kind(*given)))


def test_what_a_storage_overrides_comes_before_its_dialect(open_as):
    class Own(ParquetStorage):
        def sql_type(self, column):
            return "int8" if column.type == "integer" else super().sql_type(column)

        def fingerprint(self, columns):
            return f"own({super().fingerprint(columns)})"

    storage = open_as(Own)
    assert projection(storage, [], [NUMBER, BLOB]) == 'cast(null as int8) as "n", cast(null as blob) as "b"'
    assert storage.null(NUMBER) == "cast(null as int8)"
    assert "own(md5_number(" in dialect_of(storage).checksum([NUMBER])
    assert open_as(ParquetStorage).null(NUMBER) == "cast(null as bigint)"


def test_a_storage_may_use_the_name_dialect_for_something_else(open_as):
    storage = open_as(ParquetStorage)
    storage.dialect = "duckdb"
    assert storage.select(Table((BLOB,))) == 'select cast(null as blob) as "b" where false'


def test_a_storage_with_no_way_to_hash_rows_says_what_it_lacks():
    lacking = type("Lacking", (Storage,), dict.fromkeys(Storage.__abstractmethods__))()
    assert type(dialect_of(lacking)) is Dialect
    with pytest.raises(NotImplementedError, match="`dialect` that implements `checksum`"):
        lacking.checksum([NUMBER])
