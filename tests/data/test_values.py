"""No value changes silently."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from puppi import PuppiError, source
from puppi.testing import run_asset
from support.projects import mentions

DAY, NAIVE = dt.date(2026, 1, 2), dt.datetime(2026, 1, 2, 3)
AWARE = NAIVE.replace(tzinfo=dt.timezone(dt.timedelta(hours=2)))
# The values of a column; the type that they get; and how `show` gives them back.
INFERRED = [
    ([None, 1], "integer", [None, 1]),
    ([1, 1.5], "float", [1.0, 1.5]),
    ([2**63], "decimal", [str(2**63)]),
    ([2**53 + 1, 0.5], "json", [2**53 + 1, 0.5]),
    ([Decimal("1.5"), Decimal("12345.678"), 7], "decimal", ["1.500", "12345.678", "7.000"]),
    ([10**40], "json", [10**40]),
    ([True, 0.5], "json", [True, 0.5]),
    ([1, "1"], "json", [1, "1"]),
    ([DAY, NAIVE], "json", ["2026-01-02", "2026-01-02T03:00:00"]),
    ([NAIVE, NAIVE.replace(tzinfo=dt.UTC)], "json", ["2026-01-02T03:00:00", "2026-01-02T03:00:00+00:00"]),
    ([NAIVE, 5], "json", ["2026-01-02T03:00:00", 5]),
    ([AWARE], "timestamptz", ["2026-01-02T01:00:00+00:00"]),
    ([[], None, {"a": None}], "json", [[], None, {"a": None}]),
    (["007", "NA", ""], "string", ["007", "NA", ""]),
]
CONVERTED = [
    ("float", 1, 1.0),
    ("decimal", 3, "3"),
    ("date", "2026-01-02", "2026-01-02"),
    ("timestamptz", "2026-01-02T03:00+02:00", "2026-01-02T01:00:00+00:00"),
]
BROKEN = [
    ("integer", 1.5, "observed float"),
    ("integer", "12", "observed string"),
    ("integer", True, "observed boolean"),
    ("integer", None, "observed null"),
    ("float", 2**53 + 1, "observed integer"),
    ("string", 5, "observed integer"),
    ("date", "01/02/2026", "observed string"),
    ("timestamptz", NAIVE, "no time zone"),
]


def test_types_widen_and_values_stay(stored):
    stored.declare("""
        import pyarrow as pa

        def all_of(apart):
            def run(ctx):
                for n in range(3):
                    ctx.emit({"n": n, **{f"v{c}": values[n] for c, values in enumerate(fed()) if n < len(values)}})
                    if apart:
                        ctx.emit(pa.table({"n": pa.array([], pa.int64())}))
            return run

        source("s/together", run=all_of(False))
        source("s/apart", run=all_of(True))
        model("m/copy", sql='select * from {{ input("s/apart") }}')
    """)
    stored.load([values for values, _, _ in INFERRED])
    for key, asset in stored.assets().items():
        assert [column["type"] for column in asset["latest"]["columns"][1:]] == [kind for _, kind, _ in INFERRED]
        rows = sorted(stored.rows(key), key=lambda row: row["n"])
        for index, (_, _, shown) in enumerate(INFERRED):
            assert repr([row[f"v{index}"] for row in rows][: len(shown)]) == repr(shown)


def test_a_contract_converts_only_what_is_exact(stored):
    stored.declare(f"""
        for n, kind in enumerate({[kind for kind, _, _ in CONVERTED + BROKEN]}):
            source(f"s/c{{n}}", schema=cols(v=kind), run=lambda ctx, n=n: [{{"v": fed()[n]}}])
    """)
    stored.feed([value for _, value, _ in CONVERTED + BROKEN])
    attempts = stored.attempts(code=1)
    for n, (_, _, shown) in enumerate(CONVERTED):
        assert repr(stored.rows(f"s/c{n}")) == repr([{"v": shown}])
    for n, (kind, _, words) in enumerate(BROKEN, len(CONVERTED)):
        assert attempts[f"s/c{n}"]["status"] == "quarantined"
        assert mentions(attempts[f"s/c{n}"]["error"], "Column 'v'", f"expected {kind}", words, "Example")
    first = f"s/c{len(CONVERTED)}"
    assert stored.rows(first, "--at", attempts[first]["materialization"]) == [{"v": 1.5}]


def test_missing_and_extra_columns(project):
    project.declare("""
        rows = [{"a": 1}, {"a": 2, "late": "kept"}]
        source("s/extra", schema=cols(a="integer"), run=lambda ctx: rows)
        source("s/allowed", schema=cols(a="integer"), allow_extra=True, run=lambda ctx: rows)
        source("s/missing", schema=cols(a="integer", b="string|null"), allow_extra=True, run=lambda ctx: rows)
    """)
    attempts = project.attempts(code=1)
    assert mentions(attempts["s/extra"]["error"], "'late' (string) is extra", "kept")
    assert "'b' is missing" in attempts["s/missing"]["error"]
    assert project.tuples("s/allowed") == [(1, None), (2, "kept")]


def test_sql_results_are_exact_or_fail_by_name(stored):
    stored.declare("""
        source("s/a", run=lambda ctx: [{"n": 2**62, "d": Decimal("0.10")}] * 4 + [{"n": 1, "d": None}])
        for mode in ("table", "view"):
            model(f"m/{mode}", mode=mode, sql='''
                select sum(n) as wide, sum(n % 2) as narrow, sum(d) as d, array[array[1, 2], array[3, 4]] as grid
                from {{ input("s/a") }}''')
            model(f"bad/{mode}", mode=mode, sql="select cast('infinity' as date) as ends")
        model("bad/twice", sql="select 1 as a, 2 as a")
        model("bad/case", run=lambda ctx: [{"a": 1, "A": 2}])
    """)
    attempts = stored.attempts(code=1)
    for mode in ("table", "view"):
        assert stored.rows(f"m/{mode}") == [
            {"wide": str(2**64 + 1), "narrow": 1, "d": "0.40", "grid": [[1, 2], [3, 4]]}
        ]
        assert "Column 'ends' holds infinity" in attempts[f"bad/{mode}"]["error"]
    assert "Two columns are named 'a'" in attempts["bad/twice"]["error"]
    assert "differ only in case" in attempts["bad/case"]["error"]


def test_odd_names_are_plain_data(stored):
    names = ["order", 'a"b', "x; drop", "../x", "größe", "$1"]
    stored.declare(f"""
        names = {names}
        source("select/größe", mode="append", cursor="order", primary_key=names[1:3], run=lambda ctx: fed(),
               checks=[check("unique", columns=names), check("accepted_values", column="$1", values=[1, 2])])
        model("temp/order", sql='select * from {{{{ input("select/größe") }}}}',
              partitioning={{"by": "key", "column": "../x"}})
    """)
    rows = [dict.fromkeys(names, n) for n in (1, 2)]
    stored.load(rows[:1])
    stored.load(rows)
    assert stored.json("query", 'select * from temp.order order by "$1"') == rows


def test_the_hash_tells_near_values_apart(stored):
    stored.declare('source("s/a", schema=cols(v="json|null"), run=lambda ctx: [{"v": fed()}])')
    assert [stored.load(value)["s/a"] for value in (None, [], "null", {"a": 1, "b": 2}, {"b": 2, "a": 1})] == [
        "materialized"
    ] * 4 + ["unchanged"]


def test_what_postgres_cannot_hold_fails_by_name(project, connect):
    connect("warehouse", "postgres")
    project.declare("""
        long = "c" * 63
        source("s/nul", run=lambda ctx: [{"note": "fine"}, {"note": "a\\x00b"}])
        source("s/json", run=lambda ctx: [{"note": {"k": "a\\x00b"}}])
        source("s/long", run=lambda ctx: [{long + "a": 1, long + "b": 2}])
        model("m/long", sql=f"select 1 as {long}a")
    """)
    errors = {key: attempt["error"] for key, attempt in project.attempts(code=1).items()}
    assert "Column 'note' holds a NUL character in row 2" in errors["s/nul"]
    assert "Column 'note' holds a NUL character in row 1" in errors["s/json"]
    assert "63 bytes" in errors["s/long"] and "63 bytes" in errors["m/long"]


@pytest.mark.parametrize("how", ["storage", "client"])
def test_postgres_types_arrive_exactly(project, connect, how):
    connect("db", "postgres")
    cases = {
        "1.10::numeric": "1.10",
        f"'0.{'3' * 50}'::numeric": f"0.{'3' * 50}",
        "'NaN'::numeric": "NaN",
        "'-Infinity'::float8": "-Infinity",
        "'{{1,2},{3,NULL}}'::int[]": [[1, 2], [3, None]],
        "'10.0.0.1'::inet": "10.0.0.1",
        "'[1,5)'::int4range": "[1,5)",
        "'1 mon 2 days'::interval": "1 mon 2 days",
        "'a'::char(3)": "a  ",
        "0.5::real": 0.5,
        "row(1, 'x')": {"f1": 1, "f2": "x"},
        "'2026-01-02 03:00+02'::timestamptz": "2026-01-02T01:00:00+00:00",
    }
    project.declare(
        """source("s/a", run=lambda ctx: ctx.connection("db").query(fed()))"""
        if how == "client"
        else """source("s/a", storage="db", run=lambda ctx: ctx.query(fed()))"""
    )
    listed = [f"{sql} as c{n}" for n, sql in enumerate(cases)]
    for chosen in (range(len(cases)), [0, *range(3, len(cases))]):
        project.load("select " + ", ".join(listed[n] for n in chosen))
        assert project.rows("s/a") == [{f"c{n}": list(cases.values())[n] for n in chosen}]
    project.feed("select 'infinity'::timestamptz as ends")
    assert "Column 'ends' holds infinity" in project.fails("run")


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("text", "not a row"),
        ([1], "not a row"),
        ([{"v": object()}], "Column 'v'"),
        ([{"v": "\ud800"}], "not valid Unicode"),
        ([{"_puppi_commit": 1}], "reserved"),
        ([{2007: 1}], "since it is not text"),
        ([{f"c{n}": 1 for n in range(1501)}], "limit"),
        (pa.table({"v": pa.array([1], pa.timestamp("ns"))}), "nanoseconds"),
    ],
)
def test_what_cannot_be_stored_is_named(rows, words):
    with pytest.raises(PuppiError, match=words):
        run_asset(source("s/a", run=lambda ctx: rows))


def test_times_with_a_zone_and_without_are_named_as_the_cause_of_json(project):
    project.declare('source("s/a", run=lambda ctx: [{"at": at} for at in fed()])')
    project.feed([NAIVE, AWARE])
    assert "Column 'at' has times with a zone and without" in str(project.puppi("run"))


_KINDS = [
    st.integers(),
    st.floats(allow_nan=False),
    st.text(),
    st.binary(),
    st.dates(),
    st.datetimes(timezones=st.just(dt.UTC)),
    st.decimals(Decimal("-1e20"), Decimal("1e20"), places=6),
    st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.booleans(),
    st.recursive(
        st.text() | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=5
    ),
]


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.one_of([st.lists(kind | st.none(), min_size=1, max_size=6) for kind in _KINDS]))
def test_any_column_comes_back_equal(values):
    result = run_asset(source("s/a", run=lambda ctx: [{"v": value} for value in values]))
    assert [row["v"] for row in result.rows] == values
