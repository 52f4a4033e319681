"""How the console spells partitions, names and values."""

import datetime as dt
from decimal import Decimal

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from puppi.project.manifest import Partitioning
from puppi_server.console.cells import cell, differ, marked
from puppi_server.console.labels import listed, read_partition, shortened, spell_partition
from puppi_server.console.wording import without_flags

TEXT = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]) | st.sampled_from(' "\\\n'))


@seed(1)
@given(TEXT)
def test_a_partition_survives_a_form(label):
    spelled = spell_partition(label)
    assert (spelled.isprintable(), spelled.strip() or None, read_partition(spelled)) == (True, spelled, label)


@seed(1)
@given(st.sets(st.text("ab", max_size=6).map(lambda middle: f"{'x' * 30}{middle}{'y' * 30}") | TEXT, max_size=8))
def test_no_two_names_are_shortened_alike(names):
    assert len(set(shortened(names, 20).values())) == len(names)


def test_periods_are_listed_as_ranges():
    days = ["2026-01-30", "2026-01-31", "2026-02-01", "2026-02-03"]
    assert listed(days, Partitioning("time", "day")) == "2026-01-30 to 2026-02-01, 2026-02-03"
    assert listed(["", *map(str, range(20))]).startswith('"", 0, 1') and listed(list("x" * 20)).endswith("x and 8 more")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a", "a "),
        (1, "1"),
        (1, True),
        (1, 1.0),
        (None, "null"),
        ("a b", "a\u00a0b"),
        ("ab", "a\u200bb"),
        ("\u00e9", "e\u0301"),
        ({"a": [1]}, {"a": ["1"]}),
        ("x" * 5000 + "a" + "x" * 5000, "x" * 5000 + "b" + "x" * 5000),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_values_that_differ_do_not_look_alike(old, new):
    was, now = "".join(marked(old, new)), "".join(marked(new, old))
    assert differ(old, new) and was != now and (was + now).replace("…", "").isascii() and len(now) < 100


def test_only_text_that_hides_something_is_quoted():
    values = ["a", "a ", "", "two\nlines", '"a"', Decimal("1.50"), dt.date(2026, 1, 2)]
    assert list(map(cell, values)) == ["a", '"a "', '""', "two\nlines", r'"\"a\""', "1.50", "2026-01-02"]


def test_flags_become_fields_but_for_commands_and_quoted_text():
    said = without_flags("Its 'a --to' isn't fit for --to. Use `puppi run a --full-refresh`, or --full-refresh.")
    assert said == "Its 'a --to' isn't fit for “To”. Use `puppi run a --full-refresh`, or “Full refresh”."
