"""Sets of commits, and tables that are made of them."""

import contextlib
import itertools
import sqlite3

from hypothesis import given, settings
from hypothesis import strategies as st

from puppi.data.columns import PLACEHOLDER, Column
from puppi.data.tables import History, Part, Table, add_commits, commits_after, commits_through, union
from puppi.sql.relations import in_ranges

SETS = st.sets(st.integers(0, 20))
N, TEXT = (Column("n", "integer"),), (Column("n", "string"),)
seeded = settings(max_examples=100, deadline=None, derandomize=True, database=None)


def ranges(numbers):
    return add_commits((), tuple((number, number) for number in numbers))


def members(commits):
    return {number for low, high in commits for number in range(low, high + 1)}


@seeded
@given(SETS, SETS, st.integers(0, 20))
def test_ranges_behave_as_sets(some, more, cut):
    both = add_commits(ranges(some), ranges(more))
    assert members(both) == some | more
    assert all(before[1] + 1 < after[0] for before, after in itertools.pairwise(both))
    assert members(commits_after(both, cut)) == {number for number in some | more if number > cut}
    assert members(commits_through(both, cut)) == {number for number in some | more if number <= cut}


@seeded
@given(SETS)
def test_the_sql_condition_picks_exactly_those_commits(numbers):
    rows = " union all ".join(f"select {number} as n" for number in range(-1, 23))
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        assert {n for (n,) in db.execute(f"select n from ({rows}) where {in_ranges('n', ranges(numbers))}")} == numbers


@seeded
@given(SETS, SETS)
def test_a_history_extends_exactly_its_beginnings(now, earlier):
    history = History("a", ranges(now - {0}))
    assert history.extends(History("a", ranges(earlier - {0}))) is (
        sorted(now - {0})[: len(earlier - {0})] == sorted(earlier - {0})
    )
    assert not history.extends(History("b", history.commits))


def test_a_delta_has_only_the_later_commits():
    table = Table(N, (Part("a", N, ((1, 2),)), Part("b", N, ((4, 6),))), history=History("a", ((1, 2), (4, 6))))
    assert table.since(History("a", ((1, 2), (4, 4)))).parts == (Part("b", N, ((5, 6),)),)


def test_partitions_share_a_scan_and_read_as_text_while_their_types_differ():
    one, two, text = (
        Table(c, (Part(name, c, ((n, n),)),)) for name, c, n in (("a", N, 1), ("a", N, 2), ("b", TEXT, 3))
    )
    assert union([one, two, Table((PLACEHOLDER,))]) == Table(N, (Part("a", N, ((1, 2),)),))
    assert (union([one, text]).columns, union([]).columns) == (TEXT, (PLACEHOLDER,))
