"""The behaviour that Puppi needs of a storage, as tests."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import pyarrow as pa
import pytest

from puppi.data.arrow import conform_batch, conform_reader, rows_of
from puppi.data.columns import COMMIT, REPLACES, Column, arrow_schema
from puppi.data.json_text import to_json
from puppi.data.tables import Commits, Dataset, Part, StableName, Table, View
from puppi.data.values import array_of, json_array
from puppi.discovery import Plugins
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.spi.connector import Connection, Environment
from puppi.spi.queries import all_rows, digest, first_row
from puppi.spi.storage import Storage
from puppi.sql.dialect import quote
from puppi.testing.samples import NAMES, SAMPLES

Values = Mapping[str, Any] | Callable[[pytest.FixtureRequest], Mapping[str, Any]]
Opener = Callable[..., Storage]
_N, _TEXT = Column("n", "integer"), Column("text", "string")
_every_type = pytest.mark.parametrize("column", SAMPLES, ids=lambda column: f"{column.type}{column.scale or ''}")


def storage_suite(type: str, config: Values, secrets: Values | None = None) -> Any:
    """A test class for the installed storage of a connection type: `TestMine = storage_suite("mine", {...})`.

    `config` and `secrets` may be functions of pytest's `request`, to reach fixtures. Each test uses a new environment.
    """

    class Suite(_Suite):
        @pytest.fixture
        def puppi_connection(self, request: pytest.FixtureRequest) -> Connection:
            values = [dict(given(request) if callable(given) else given or {}) for given in (config, secrets)]
            return Connection("under_test", type, values[0], values[1])

    return Suite


def _reader(columns: Sequence[Column], rows: Sequence[Sequence[Any]]) -> pa.RecordBatchReader:
    arrays = [
        (json_array if c.type == "json" else array_of)(c.name, [r[n] for r in rows]) for n, c in enumerate(columns)
    ]
    batch = conform_batch(pa.RecordBatch.from_arrays(arrays, names=[column.name for column in columns]), columns)
    return pa.RecordBatchReader.from_batches(batch.schema, [batch])


def _table(name: str, columns: Sequence[Column], commits: Commits | None = None, temporary: bool = False) -> Table:
    return Table(tuple(c for c in columns if not c.hidden), (Part(name, tuple(columns), commits, temporary),))


def _stored(storage: Storage, columns: Sequence[Column], rows: Sequence[Sequence[Any]]) -> Table:
    name = f"d{uuid.uuid4().hex}"
    _same(storage.write(Dataset(name), _reader(columns, rows)), len(rows), "the count that `write` gives")
    return _table(name, columns)


def _read(storage: Storage, table: Table) -> list[list[Any]]:
    reader = conform_reader(storage.query(f"select * from ({storage.select(table)}) t order by 1"), table.columns)
    return [list(row.values()) for row in rows_of(reader)]


def _same(found: Any, expected: Any, what: str) -> None:
    if found != expected:
        raise AssertionError(f"{what}: expected {str(expected)[:1000]}, and got {str(found)[:1000]}")


def _spelled(column: Column, rows: Sequence[Sequence[Any]]) -> list[Any]:
    """So that NaN equals itself, and -0.0 is not 0.0, nor 1 True."""
    spell: Any = {"json": to_json, "decimal": lambda value: (type(value), value)}.get(column.type, ascii)
    return [(number, spell(value)) for number, value in rows]


def _samples(column: Column) -> list[list[Any]]:
    return [[number, value] for number, value in enumerate([*SAMPLES[column], None])]


class _Suite:
    @pytest.fixture
    def open_storage(self, puppi_connection: Connection, tmp_path: Path) -> Iterator[Opener]:
        plugins, name = Plugins(), f"t{uuid.uuid4().hex[:12]}"
        with contextlib.ExitStack() as stack:

            def open_one(owner: str = name, *, read_only: bool = False) -> Storage:
                connection = attrs.evolve(puppi_connection, read_only=read_only)
                storage = plugins.storage(connection, Role.MODEL, Environment(name, owner, str(tmp_path)))
                return stack.enter_context(contextlib.closing(storage))

            yield open_one

    @pytest.fixture
    def storage(self, open_storage: Opener) -> Storage:
        return open_storage()

    @_every_type
    def test_values_come_back_exactly(self, storage: Storage, open_storage: Opener, column: Column) -> None:
        rows = _samples(column)
        tables = {"written": (written := _stored(storage, [_N, column], rows))}
        storage.copy(Dataset("copied"), storage.select(written), written.columns)
        tables["copied"] = _table("copied", written.columns)
        if captured := storage.capture(Dataset("captured"), storage.select(written), ()):
            tables["captured"] = _table("captured", captured[0])
        storage.expose("@input", storage.select(written))
        sql, columns = storage.normalize('select * from "@input"')
        tables["viewed"] = Table(columns, view=View(sql, {"@input": written}))
        other = open_storage()
        for how, table in tables.items():
            _same(table.columns, written.columns, f"the columns once {how}")
            _same(_spelled(column, _read(other, table)), _spelled(column, rows), f"the values once {how}")
            _same(digest(other, table), digest(storage, written), f"the content hash once {how}")

    @_every_type
    def test_fingerprints_tell_values_apart(self, storage: Storage, column: Column) -> None:
        rows = _samples(column)
        table = _stored(storage, [_N, column], rows * 2)
        sql = f"select count(distinct {storage.fingerprint([column])}) from ({storage.select(table)}) t"
        _same(first_row(storage, sql), [len(rows)], "the number of different fingerprints")

    def test_the_content_hash_ignores_order_and_counts_duplicates(self, storage: Storage) -> None:
        def hashed(*rows: Sequence[str | None]) -> str:
            return digest(storage, _stored(storage, [Column("a", "string"), Column("b", "string")], rows))

        x, y = ("x", "y"), ("y", "x")
        _same(hashed(x, y, y), hashed(y, x, y), "the hash of the same rows in another order")
        different = [(x, x, y), (x, y, y), (x, x), (y, y), [("xy", "")], [("", "xy")], [(None, "xy")], [x], []]
        _same(len({hashed(*rows) for rows in different}), len(different), "the number of different hashes")

    def test_names_are_plain_data(self, storage: Storage) -> None:
        table = _stored(storage, [Column(name, "integer") for name in NAMES], [range(len(NAMES))])
        _same(all_rows(storage, storage.select(table)), [{name: n for n, name in enumerate(NAMES)}], "the row")

    def test_parameters_are_plain_data(self, storage: Storage) -> None:
        for column in (c for c in SAMPLES if c.type not in ("json", "float")):
            rows = _samples(column)
            relation = storage.select(_stored(storage, [_N, column], rows))
            for number, value in rows[:-1]:
                found = rows_of(storage.query(f"select n from ({relation}) t where value = $1", [value]))
                _same(list(found), [{"n": number}], f"the row that equals {value!r:.50}")

    def test_a_sum_of_integers_is_exact(self, storage: Storage) -> None:
        relation = storage.select(_stored(storage, [_N], [[2**63 - 1], [2**63 - 1], [3]]))
        _same(first_row(storage, f"select sum(n) from ({relation}) t"), [2**64 + 1], "the sum")

    def test_many_batches_and_none(self, storage: Storage) -> None:
        batches = [pa.record_batch({"n": range(start, start + 7000)}) for start in range(0, 70_000, 7000)]
        storage.write(Dataset("many"), pa.RecordBatchReader.from_batches(arrow_schema([_N]), batches))
        _same(_read(storage, _table("many", [_N])), [[number] for number in range(70_000)], "the rows")
        empty = _stored(storage, [_N, _TEXT], [])
        _same((storage.exists(empty.parts), _read(storage, empty)), (True, []), "an empty dataset")

    def test_a_failed_write_leaves_no_rows(self, storage: Storage) -> None:
        def batches() -> Iterator[pa.RecordBatch]:
            yield from _reader([_N], [[1]])
            raise PuppiError("The rows ran out.")

        with pytest.raises(PuppiError, match="ran out"):
            storage.write(Dataset("half"), pa.RecordBatchReader.from_batches(arrow_schema([_N]), batches()))
        _same(storage.exists(_table("half", [_N]).parts), False, "whether it exists")

    def test_a_version_is_a_choice_of_commits(self, storage: Storage) -> None:
        columns = [_N, COMMIT]
        for commit in range(1, 7):
            storage.write(Dataset("shared", (commit, commit), (("n",),)), _reader(columns, [[commit, commit]]))
        keep = ((1, 2), (4, 4), (6, 6))
        kept, rows = _table("shared", columns, keep), [[1], [2], [4], [6]]
        storage.prune("shared", ((1, 1),), dry_run=True)
        for step in (storage.compact, storage.prune, storage.compact):
            _same((storage.exists(kept.parts), _read(storage, kept)), (True, rows), "the kept commits")
            step("shared", keep)
        _same(_read(storage, _table("shared", columns, ((2, 2), (4, 4)))), [[2], [4]], "some of them")
        _same(storage.exists(_table("shared", columns, ((6, 7),)).parts), False, "whether an unwritten commit exists")

    def test_a_later_commit_replaces_a_keyed_row(self, storage: Storage) -> None:
        columns = [_N, _TEXT, REPLACES, COMMIT]
        storage.write(Dataset("keyed", (1, 1), (("n",),)), _reader(columns, [[1, "a", False, 1], [2, "b", False, 1]]))
        storage.write(Dataset("keyed", (2, 2), (("n",),)), _reader(columns, [[1, "c", True, 2]]))
        table = attrs.evolve(_table("keyed", columns, ((1, 2),)), key=("n",))
        _same(_read(storage, table), [[1, "c"], [2, "b"]], "the current rows")

    def test_datasets_are_listed_and_dropped(self, storage: Storage, open_storage: Opener) -> None:
        table = _stored(storage, [_N], [[1]])
        storage.write(Dataset("passing", temporary=True), _reader([_N], [[2]]))
        _same(_read(storage, _table("passing", [_N], temporary=True)), [[2]], "a temporary dataset")
        _same(open_storage().datasets(), [table.parts[0].dataset], "the datasets")
        for _ in range(2):
            storage.drop(table.parts[0].dataset)
        _same((storage.datasets(), storage.exists(table.parts)), ([], False), "what is left")

    def test_an_exposed_name_cannot_be_written(self, storage: Storage) -> None:
        storage.expose("@a/b", storage.select(table := _stored(storage, [_N], [[1]])))
        statement = f"delete from {quote('@a/b')}"
        _same((storage.is_select(statement), storage.is_select('select * from "@a/b";')), (False, True), "`is_select`")
        with pytest.raises(PuppiError):
            storage.query(statement).read_all()
        _same(_read(storage, table), [[1]], "the stored rows")

    def test_bad_sql_is_a_puppi_error(self, storage: Storage) -> None:
        with pytest.raises(PuppiError, match="no_such_column"):
            storage.query("select no_such_column").read_all()
        _same(first_row(storage, "select 1 as n"), [1], "the next query")

    def test_a_stable_name_follows_only_a_clean_publish(self, storage: Storage) -> None:
        name = StableName("core", "order")
        first, second = _stored(storage, [_N], [[1]]), _stored(storage, [_TEXT, _N], [["a", 2]])
        for table, number in ((first, 1), (second, 2), (first, 1)):
            with storage.publish(name, table):
                pass
            with pytest.raises(InterruptedError), storage.publish(name, None):
                raise InterruptedError
            if (reader := storage.query_names("select n from core.order", {name: table})) is not None:
                _same(list(rows_of(reader)), [{"n": number}], "the rows under the name")

    def test_only_the_owner_writes(self, storage: Storage, open_storage: Opener) -> None:
        table = _stored(storage, [_N], [[1]])
        for other in (open_storage("another"), open_storage(read_only=True)):
            with pytest.raises(PuppiError):
                _stored(other, [_N], [[2]])
            with pytest.raises(PuppiError):
                other.drop(table.parts[0].dataset)
        _same(_read(open_storage(read_only=True), table), [[1]], "the owner's rows")
