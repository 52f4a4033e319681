"""The behaviour that Puppi needs of a storage, as tests."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import attrs
import pyarrow as pa
import pytest

from puppi.data.arrow import conform_batch, rows_of
from puppi.data.columns import COMMIT, REPLACES, Column, arrow_schema
from puppi.data.native import native_array
from puppi.data.policy import TypePolicy, set_policy
from puppi.data.tables import Dataset, StableName, Table, View
from puppi.data.versions import Version
from puppi.discovery import Plugins
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.runtime.write.sameness import compare
from puppi.spi.connector import Connection, Environment
from puppi.spi.queries import all_rows, digest, first_row, read_rows
from puppi.spi.storage import Storage, dialect_of, hash_taken, supported_by
from puppi.testing.pipelines import PipelineTests
from puppi.testing.samples import FURTHER_SAMPLES, NAMES, SAMPLES
from puppi.testing.suites import (
    Values,
    connection_for,
    every_type,
    expect_equal,
    new_name,
    reader_of,
    sample_rows,
    spelled,
    store,
    table_named,
)

Opener = Callable[..., Storage]
_N, _TEXT = Column("n", "integer"), Column("text", "string")


def storage_suite(type: str, config: Values, secrets: Values | None = None) -> Any:
    """Make a test class for the installed storage of a connection type: `TestMine = storage_suite("mine", {...})`.

    It tests each method, and runs small pipelines on the storage. `config` and `secrets` may be functions of pytest's
    `request`, to reach fixtures. Each test uses a new environment.
    """

    class Suite(_Suite, PipelineTests):
        @pytest.fixture
        def puppi_connection(self, request: pytest.FixtureRequest) -> Connection:
            return connection_for(request, type, config, secrets)

    return Suite


def _read(storage: Storage, table: Table) -> list[list[Any]]:
    reader = read_rows(storage, f"select * from ({storage.select(table)}) t order by 1", table.columns)
    return [list(row.values()) for row in rows_of(reader)]


class _Suite:
    @pytest.fixture
    def open_storage(self, puppi_connection: Connection, tmp_path: Path) -> Iterator[Opener]:
        plugins, name = Plugins(), new_name()
        with contextlib.ExitStack() as stack:

            def open_one(owner: str = name, *, read_only: bool = False) -> Storage:
                connection = attrs.evolve(puppi_connection, read_only=read_only)
                storage = plugins.storage(connection, Role.MODEL, Environment(name, owner, str(tmp_path)))
                return stack.enter_context(contextlib.closing(storage))

            yield open_one

    @pytest.fixture
    def storage(self, open_storage: Opener) -> Storage:
        return open_storage()

    @every_type
    def test_values_come_back_exactly(self, storage: Storage, open_storage: Opener, column: Column) -> None:
        rows = sample_rows(column)
        self._expect_exact(storage, open_storage(), store(storage, [_N, column], rows), rows)

    @pytest.mark.parametrize("column", FURTHER_SAMPLES, ids=lambda column: column.type)
    def test_further_types_come_back_exactly(self, storage: Storage, open_storage: Opener, column: Column) -> None:
        if not supported_by(storage)(column):
            pytest.skip(f"The storage does not support {column.type}.")
        values = [*FURTHER_SAMPLES[column], None]
        found = pa.record_batch({"n": range(len(values)), "value": native_array("", values, column, records=True)})
        batch = conform_batch(found, [_N, column])
        storage.write(Dataset("written"), pa.RecordBatchReader.from_batches(batch.schema, [batch]))
        set_policy(storage, TypePolicy(native=True, supports=supported_by(storage)))
        written = table_named("written", [_N, column])
        rows = [[n, Decimal(value) if type(value) is int else value] for n, value in enumerate(values)]
        self._expect_exact(storage, open_storage(), written, rows)
        sql = f"select count(distinct {dialect_of(storage).fingerprint([column])}) from ({storage.select(written)}) t"
        expect_equal(first_row(storage, sql), [len(rows)], "the number of different fingerprints")

    def _expect_exact(self, storage: Storage, other: Storage, written: Table, rows: list[list[Any]]) -> None:
        tables, column = {"written": written}, written.columns[1]
        storage.copy(Dataset("copied"), storage.select(written), written.columns)
        tables["copied"] = table_named("copied", written.columns)
        if captured := storage.capture(Dataset("captured"), storage.select(written), ()):
            tables["captured"] = table_named("captured", captured[0])
        storage.expose("@input", storage.select(written))
        sql, columns = storage.normalize(f"select * from {dialect_of(storage).quote('@input')}")
        tables["viewed"] = Table(columns, view=View(sql, {"@input": written}))
        for how, table in tables.items():
            expect_equal(table.columns, written.columns, f"the columns once {how}")
            expect_equal(spelled(column, _read(other, table)), spelled(column, rows), f"the values once {how}")
            expect_equal(digest(other, table), digest(storage, written), f"the content hash once {how}")

    @every_type
    def test_fingerprints_tell_values_apart(self, storage: Storage, column: Column) -> None:
        rows = sample_rows(column)
        table = store(storage, [_N, column], rows * 2)
        sql = f"select count(distinct {dialect_of(storage).fingerprint([column])}) from ({storage.select(table)}) t"
        expect_equal(first_row(storage, sql), [len(rows)], "the number of different fingerprints")

    def test_the_content_hash_ignores_order_and_counts_duplicates(self, storage: Storage) -> None:
        def hashed(*rows: Sequence[str | None]) -> str:
            return digest(storage, store(storage, [Column("a", "string"), Column("b", "string")], rows))

        x, y = ("x", "y"), ("y", "x")
        expect_equal(hashed(x, y, y), hashed(y, x, y), "the hash of the same rows in another order")
        different = [(x, x, y), (x, y, y), (x, x), (y, y), [("xy", "")], [("", "xy")], [(None, "xy")], [x], []]
        hashes = [hashed(*rows) for rows in different]
        alike = [rows for rows, found in zip(different, hashes, strict=True) if hashes.count(found) > 1]
        expect_equal(alike, [], "the different tables that share a hash")

    @every_type
    def test_a_quick_comparison_is_never_wrong(self, storage: Storage, column: Column) -> None:
        def stored(rows: Sequence[Sequence[Any]]) -> Version:
            table = store(storage, [_N, column], rows)
            hashed = hash_taken(storage, table.parts[0].dataset)
            return Version(table=table, storage=None, row_count=len(rows), write_hash=hashed)

        rows = sample_rows(column)
        old = stored(rows)
        same = [compare(storage, old, stored(each))[0] for each in (rows, rows[::-1])]
        expect_equal(same, [True, True], "the verdicts on the same rows, in the same order and in another")
        for (n, a), (m, b) in itertools.pairwise(rows):
            swapped = stored([*rows[:n], [n, b], [m, a], *rows[m + 1 :]])
            expect_equal(compare(storage, old, swapped)[0], False, f"the verdict once rows {n} and {m} swap values")

    def test_names_are_plain_data(self, storage: Storage) -> None:
        table = store(storage, [Column(name, "integer") for name in NAMES], [range(len(NAMES))])
        expect_equal(all_rows(storage, storage.select(table)), [{name: n for n, name in enumerate(NAMES)}], "the row")

    def test_parameters_are_plain_data(self, storage: Storage) -> None:
        for column in (c for c in SAMPLES if c.type not in ("json", "float")):
            rows = sample_rows(column)
            relation = storage.select(store(storage, [_N, column], rows))
            for number, value in rows[:-1]:
                found = rows_of(
                    storage.query(
                        f"select n from ({relation}) t where {dialect_of(storage).quote(column.name)} = $1", [value]
                    )
                )
                expect_equal(list(found), [{"n": number}], f"the row that equals {value!r:.50}")

    def test_a_sum_of_integers_is_exact(self, storage: Storage) -> None:
        relation = storage.select(store(storage, [_N], [[2**63 - 1], [2**63 - 1], [3]]))
        expect_equal(first_row(storage, f"select sum(n) from ({relation}) t"), [2**64 + 1], "the sum")

    def test_many_batches_and_none(self, storage: Storage) -> None:
        batches = [pa.record_batch({"n": range(start, start + 7000)}) for start in range(0, 70_000, 7000)]
        storage.write(Dataset("many"), pa.RecordBatchReader.from_batches(arrow_schema([_N]), batches))
        expect_equal(_read(storage, table_named("many", [_N])), [[number] for number in range(70_000)], "the rows")
        empty = store(storage, [_N, _TEXT], [])
        expect_equal((storage.exists(empty.parts), _read(storage, empty)), (True, []), "an empty dataset")

    def test_a_failed_write_leaves_no_rows(self, storage: Storage) -> None:
        def batches() -> Iterator[pa.RecordBatch]:
            yield from reader_of([_N], [[1]])
            raise PuppiError("The rows ran out.")

        with pytest.raises(PuppiError, match="ran out"):
            storage.write(Dataset("half"), pa.RecordBatchReader.from_batches(arrow_schema([_N]), batches()))
        expect_equal(storage.exists(table_named("half", [_N]).parts), False, "whether it exists")

    def test_a_version_is_a_choice_of_commits(self, storage: Storage) -> None:
        columns = [_N, COMMIT]
        for commit in range(1, 7):
            storage.write(Dataset("shared", (commit, commit), (("n",),)), reader_of(columns, [[commit, commit]]))
        keep = ((1, 2), (4, 4), (6, 6))
        kept, rows = table_named("shared", columns, keep), [[1], [2], [4], [6]]
        storage.prune("shared", ((1, 1),), dry_run=True)
        for step in (storage.compact, storage.prune, storage.compact):
            expect_equal((storage.exists(kept.parts), _read(storage, kept)), (True, rows), "the kept commits")
            step("shared", keep)
        expect_equal(_read(storage, table_named("shared", columns, ((2, 2), (4, 4)))), [[2], [4]], "some of them")
        expect_equal(
            storage.exists(table_named("shared", columns, ((6, 7),)).parts), False, "whether an unwritten commit exists"
        )

    def test_a_later_commit_replaces_a_keyed_row(self, storage: Storage) -> None:
        columns = [_N, _TEXT, REPLACES, COMMIT]
        storage.write(Dataset("keyed", (1, 1), (("n",),)), reader_of(columns, [[1, "a", False, 1], [2, "b", False, 1]]))
        storage.write(Dataset("keyed", (2, 2), (("n",),)), reader_of(columns, [[1, "c", True, 2]]))
        table = attrs.evolve(table_named("keyed", columns, ((1, 2),)), key=("n",))
        expect_equal(_read(storage, table), [[1, "c"], [2, "b"]], "the current rows")

    def test_datasets_are_listed_and_dropped(self, storage: Storage, open_storage: Opener) -> None:
        table = store(storage, [_N], [[1]])
        storage.write(Dataset("passing", temporary=True), reader_of([_N], [[2]]))
        expect_equal(_read(storage, table_named("passing", [_N], temporary=True)), [[2]], "a temporary dataset")
        expect_equal(open_storage().datasets(), [table.parts[0].dataset], "the datasets")
        for _ in range(2):
            storage.drop(table.parts[0].dataset)
        expect_equal((storage.datasets(), storage.exists(table.parts)), ([], False), "what is left")

    def test_an_exposed_name_cannot_be_written(self, storage: Storage) -> None:
        storage.expose("@a/b", storage.select(table := store(storage, [_N], [[1]])))
        name = dialect_of(storage).quote("@a/b")
        statement = f"delete from {name}"
        expect_equal(
            (storage.is_select(statement), storage.is_select(f"select * from {name};")), (False, True), "`is_select`"
        )
        with pytest.raises(PuppiError):
            storage.query(statement).read_all()
        expect_equal(_read(storage, table), [[1]], "the stored rows")

    def test_bad_sql_is_a_puppi_error(self, storage: Storage) -> None:
        with pytest.raises(PuppiError, match="no_such_column"):
            storage.query("select no_such_column").read_all()
        expect_equal(first_row(storage, "select 1 as n"), [1], "the next query")

    def test_a_stable_name_follows_only_a_clean_publish(self, storage: Storage) -> None:
        name = StableName("core", "order")
        first, second = store(storage, [_N], [[1]]), store(storage, [_TEXT, _N], [["a", 2]])
        for table, number in ((first, 1), (second, 2), (first, 1)):
            with storage.publish(name, table):
                pass
            with pytest.raises(InterruptedError), storage.publish(name, None):
                raise InterruptedError
            if (reader := storage.query_names("select n from core.order", {name: table})) is not None:
                expect_equal(list(rows_of(reader)), [{"n": number}], "the rows under the name")

    def test_only_the_owner_writes(self, storage: Storage, open_storage: Opener) -> None:
        table = store(storage, [_N], [[1]])
        for other in (open_storage("another"), open_storage(read_only=True)):
            with pytest.raises(PuppiError):
                store(other, [_N], [[2]])
            with pytest.raises(PuppiError):
                other.drop(table.parts[0].dataset)
        expect_equal(_read(open_storage(read_only=True), table), [[1]], "the owner's rows")
