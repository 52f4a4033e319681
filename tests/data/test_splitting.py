"""Splitting a query in two models keeps its answer."""

from decimal import Decimal

import pytest

from support.column_types import use_types
from support.projects import mentions

ROWS = "(values (9, 199), (20, 50)) t(k, n)"
UUID = "00000000-0000-4000-8000-00000000000a"
# What the first model makes of the rows, and what the second makes of that, as `@`.
NUMBERS = [
    ("sum(n) over ()", "max(@ / 100)"),
    ("sum(cast(n as bigint)) over ()", "max(@ / 100)"),
    ("sum(cast(n as bigint)) over ()", "max(@ * 1000000000000000000)"),
    ("avg(k + 0 * n) over (partition by k)", "max(@ / 7)"),
    ("cast(n as numeric)", "min(@ / 100)"),
    ("cast(n as decimal(10, 2))", "sum(@ / 3)"),
    ("(cast(n as numeric) / 7000) * (1.0 / 3)", "sum(@)"),
    ("round(n / 2.0)", "max(@ / 3)"),
]
NATIVE = [
    ("k * interval '1 day'", "max(@) = interval '20 days'"),
    ("interval '1 month -2 days 0.000003 seconds' * k", "max(timestamp '2026-01-31' + @)"),
    ("time '01:00' + k * interval '1 hour'", "max(@ + interval '1 second')"),
    (f"cast('{UUID}' as uuid)", f"bool_and(@ = cast('{UUID.upper()}' as uuid))"),
    ("array[k, n]", "max(@[1])"),
    ("array[k, null]", "bool_or(20 = any(@))"),
    ("array['a,\"b\\', '', 'NULL', null]", "max(concat(@[1], '|', @[2], '|', @[3], '|', @[4]))"),
    ("array[date '2026-01-01' + k]", "max(@[1] + 1)"),
    ("array[cast(n as decimal(10, 2))]", "sum(@[1])"),
    ("array[k * interval '1 day']", "max(@[1]) = interval '20 days'"),
]
ONLY = {
    "postgres": [("cast(n as numeric) / 10", "max(cast(@ as text))"), ("array[n / 3.0]", "sum(@[1])")],
    "files": [
        ("{'a b': k, 'took': to_days(k), 'j': cast('[1]' as json)}", 'max(@."a b" + day(@.took) + len(@.j))'),
        ("map {k: [to_days(n)]}", "max(@[20][1])"),
        ("[[k], [], null]", "max(@[1][1] + len(@))"),
        ("[]", "max(len(@))"),
        ("hash(k)", "max(@ % 1000)"),
    ],
}
FIRST = {
    "table": "",
    "view": 'mode="view"',
    "split": 'partitioning={"by": "key", "column": "k"}',
    "emitted": None,
}


def answers(project, cases, kinds):
    """Run each pair of expressions as one query, and as two models with each kind of first model."""
    first = f"select k, {', '.join(f'{inner} as x{n}' for n, (inner, _) in enumerate(cases))} from {ROWS}"
    second = ", ".join(f"{outer.replace('@', f'x{n}')} as y{n}" for n, (_, outer) in enumerate(cases))
    lines = [f"model('whole/a', sql={f'select {second} from ({first}) q'!r})"]
    for name in kinds:
        # Once it has been read, a result goes through Arrow.
        made = (
            "run=lambda ctx: (found := ctx.query(FIRST), found.rows)[0]"
            if name == "emitted"
            else f"sql=FIRST, {FIRST[name]}"
        )
        lines += [f"model('first/{name}', {made})"]
        lines += [f"""model('second/{name}', sql={f'select {second} from {{{{ input("first/{name}") }}}}'!r})"""]
    project.declare(f"FIRST = {first!r}", *lines)
    project.run()
    return project.rows("whole/a"), {name: project.rows(f"second/{name}") for name in kinds}


def test_numbers_with_any_setting(stored):
    whole, split = answers(stored, NUMBERS, FIRST)
    assert split == dict.fromkeys(FIRST, whole)
    assert float(whole[0]["y1"]) == 2.49


def test_native_types(stored):
    use_types(stored, "native")
    whole, split = answers(stored, NATIVE + ONLY[stored.kind], FIRST)
    assert split == dict.fromkeys(FIRST, whole)
    assert [whole[0][f"y{n}"] for n in (0, 3, 4, 5, 6)] == [True, True, 20, True, 'a,"b\\||NULL|']
    assert set(stored.run("--force", "first/table", "first/emitted").values()) <= {"materialized", "unchanged"}


def test_what_the_docs_say_that_a_split_does_not_keep(stored):
    use_types(stored, "native")
    only = {
        "files": [("'A' collate nocase", "min(@ = 'a')"), ("[sum(k) over ()]", "max(@[1] // 2)")],
        "postgres": [("cast('a' as char(3))", "bool_and(@ = 'a')"), ("cast('a' as char(3))", "max(length(@))")],
    }
    whole, split = answers(stored, [("cast(0.1 as real)", "max(cast(@ as text))"), *only[stored.kind]], ["table"])
    assert list(whole[0].values()) == ["0.1", True, 14 if stored.kind == "files" else 1]
    assert list(split["table"][0].values()) == ["0.10000000149011612", False, 14.5 if stored.kind == "files" else 3]


def test_whole_numbers_still_reach_python_and_json_as_integers(stored):
    stored.declare("""
        model("m/sums", sql="select sum(cast(n as bigint)) as total from (values (1), (2)) t(n)")
        model("m/more", sql='select total + 1 as total from {{ input("m/sums") }}', schema=cols(total="integer"))
        model("m/decimal", sql='select total from {{ input("m/sums") }}', schema=cols(total="decimal"))
        model("m/view", mode="view", sql='select total from {{ input("m/sums") }}', schema=cols(total="integer"))

        @model("m/seen")
        def seen(ctx):
            found = ctx.query(f"select total from {ctx.input('m/sums')}")
            forms = (found.rows[0]["total"], found.arrow()["total"].type, found.df()["total"].dtype)
            return {"forms": repr(forms[0]) + f" {forms[1]} {forms[2]} {found.polars()['total'].dtype}"}

        model("m/keys", sql='select total from {{ input("m/sums") }}', partitioning={"by": "key", "column": "total"},
              checks=[check("accepted_values", column="total", values=[3])])
        destination("out/sums", from_="m/sums", connection="out", write="replace", path="sums.jsonl")
    """)
    stored.connect("out", "filesystem", {"root": "out"})
    assert ("m/keys", "3") in stored.run()
    assert repr([stored.tuples(f"m/{key}") for key in ("sums", "more", "decimal", "view")]) == repr(
        [[(3,)], [(4,)], [("3",)], [(3,)]]
    )
    assert stored.tuples("m/seen") == [("3 int64 int64[pyarrow] Int64",)]
    assert (stored.root / "out/sums.jsonl").read_text() == '{"total":3}\n'
    assert stored.assets()["m/sums"]["latest"]["columns"][0]["type"] == "numeric"


def test_a_numeric_column_is_copied_as_numbers_whatever_its_values(stored, connect, db):
    connect("app", "postgres")
    connect("out", "files")
    db.sql("create table pay (id numeric primary key, amount numeric); insert into pay values (1, 199)")
    stored.declare("""
        import puppi_adapter_postgres as postgres
        postgres.table("s/whole", "pay", connection="app")
        postgres.table("s/added", "pay", connection="app", cursor="id")
        model("m/cents", sql='select max(amount / 100) as most, sum(amount) as total from {{ input("s/added") }}')
        model("m/live", storage="app", mode="view", sql="select * from public.pay")
        model("m/across", sql='select sum(amount) as total from {{ input("m/live") }}')
        destination("out/pay", from_="s/added", connection="app", write="append", table="copied")
        destination("out/file", from_="s/added", connection="out", write="replace", path="pay.jsonl")
    """)
    stored.run()
    assert [(float(most), total) for most, total in stored.tuples("m/cents")] == [(1.99, 199)]
    db.sql("create view bi as select * from dev_m.live; insert into pay values (2, 0.6)")
    assert db.sql("select amount from bi where id = 2") == [(Decimal("0.6"),)]
    stored.run()
    assert stored.tuples("s/added") == stored.tuples("s/whole") == [(1, "199.0"), (2, "0.6")]

    third = "0." + "3" * 45
    db.sql(f"insert into pay values (3, {third})")
    said = str(stored.puppi("run", "--force", "m/across", "s/added+"))
    assert mentions(said, "'amount'", "stored exactly", "as floats") == (stored.kind == "files")
    total = f"199.9{third[3:]}" if stored.kind == "postgres" else pytest.approx(199.6 + 1 / 3)
    assert (stored.rows("m/cents")[0]["total"], stored.rows("m/across")[0]["total"]) == (total, total)
    assert stored.tuples("s/added") == [(1, 199), (2, "0.6"), (3, third)]
    assert f'{{"id":3,"amount":{third}}}' in (stored.root / "out/pay.jsonl").read_text().splitlines()
    assert stored.run("s/added") == {"s/added": "unchanged"}
    assert db.sql("select amount from copied order by id") == [(199,), (Decimal("0.6"),), (Decimal(third),)]


@pytest.mark.parametrize("kind", ["files", "postgres"])
def test_sql_runs_in_utc(project, connect, db, kind):
    connect("warehouse", kind)
    connect("app", "postgres")
    db.sql(f"alter database {db.config['database']} set timezone = 'Asia/Tokyo'")
    project.processes = True
    project.variables |= {"TZ": "America/Lima", "PGTZ": "America/Lima"}
    sql = "select cast(cast('2026-01-01 23:30Z' as timestamptz) as timestamp) as clock"
    project.declare(f"""
        model("m/a", sql="{sql}")
        source("s/a", run=lambda ctx: ctx.connection("app").query("{sql}"))
    """)
    project.run()
    found = project.json("query", f"select * from m.a union all select * from s.a union all {sql}")
    assert found == [{"clock": "2026-01-01T23:30:00"}] * 3


def test_a_pivot_is_stored(project):
    project.declare("""
        for total in ("count(*)", "sum(n)"):
            rows = "from (values (1, 'a', 1), (2, 'a', 1)) t(o, m, n)"
            model(f"m/{total[:3]}", sql=f"pivot ({rows}) on m using {total} group by o")
    """)
    assert [attempt["row_count"] for attempt in project.attempts().values()] == [2, 2]
    assert project.tuples("m/cou") == project.tuples("m/sum") == [(1, 1), (2, 1)]


def test_a_long_number_inside_json_is_delivered_whole(project):
    project.connect("out", "filesystem", {"root": "out"})
    project.declare("""
        model("m/a", run=lambda ctx: ctx.query("select $1::json as j, $2 as b, null as n, 0.50 as d", fed()))
        destination("d/a", from_="m/a", connection="out", write="replace", path="a.jsonl")
    """)
    project.load(['{"k":\n[0.12345678901234567890123]}', 'x,"y"\n\x01'])
    line = r'{"j":{"k": [0.12345678901234567890123]},"b":"x,\"y\"\n\u0001","n":null,"d":"0.50"}'
    assert (project.root / "out/a.jsonl").read_text() == line + "\n"
