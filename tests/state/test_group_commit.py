"""Writers that wait share one commit, and each still succeeds or fails by itself."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from puppi import PuppiError
from puppi.state.database import Database
from support.servers import wait_for


@pytest.fixture(params=["sqlite", "postgres"])
def database(tmp_path, request):
    place = request.getfixturevalue("db").url if request.param == "postgres" else tmp_path / "state.db"
    with contextlib.closing(Database(place)) as found:
        with found.writing() as connection:
            connection.exec_driver_sql("create table t (n integer primary key)")
            connection.exec_driver_sql("create table u (n integer references t deferrable initially deferred)")
        yield found


def stored(database):
    with database.reading() as connection:
        return sorted(connection.exec_driver_sql("select n from t").scalars())


def together(database, *changes):
    """Queues the writers in this order, and gives for each its fault, or the rows that were durable as it went on."""
    go, transactions = threading.Event(), []

    def write(statements):
        with database.writing() as connection:
            go.wait()
            transactions.append(connection.get_transaction())
            for statement in statements.split(";"):
                if statement == "raise":
                    raise KeyError
                connection.execute(sa.text(statement))
        return stored(database)

    with ThreadPoolExecutor(len(changes)) as pool:
        futures = []
        for change in changes:
            futures.append(pool.submit(write, change))
            wait_for(lambda: len(database._writers._queue._tickets) == len(futures))
        go.set()
    return [type(each.exception()) if each.exception() else each.result() for each in futures], len(set(transactions))


def add(number):
    return f"insert into t values ({number})"


def test_none_goes_on_before_the_commit(database):
    assert together(database, add(1), add(2), add(3)) == ([[1, 2, 3]] * 3, 1)


def test_a_fault_takes_back_only_its_own_changes(database):
    found = together(database, add(1), f"{add(2)};raise", f"{add(3)};{add(1)}", add(4))
    assert found == ([[1, 4], KeyError, PuppiError, [1, 4]], 1)


def test_a_fault_of_the_first(database):
    assert together(database, f"{add(1)};raise", add(2), add(3)) == ([KeyError, [2, 3], [2, 3]], 2)


def test_a_commit_that_fails_is_every_writer_s_fault(database):
    assert together(database, add(1), "insert into u values (9)")[0] == [PuppiError] * 2
    assert together(database, add(2))[0] == [[2]]


def test_a_transaction_that_the_database_has_ended_is_every_writer_s_fault(database):
    first, *rest = together(database, add(1), "rollback;raise", add(3))[0]
    assert (issubclass(first, PuppiError), rest) == (True, [KeyError, [3]])
