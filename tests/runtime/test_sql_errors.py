"""A fault in SQL names the user's own file and line. Here the line to be named ends in `-- KEY`."""

from support.projects import mentions

ROWS = '{{ input("s/rows") }}'
FILES = {
    "syntax": "-- Leading.\n\nselect\n  1 as a\nfrom from -- KEY\n",
    "column": f"select id,\n  nope, -- KEY\n  'nope' as b\nfrom {ROWS};\n",
    "function": f"select\n  id\nfrom {ROWS} where nope(id) -- KEY",
    "repeated": f"with a as (\nselect id\nfrom {ROWS})\nselect id -- KEY\nfrom (select 1 as n) t",
    "spread": 'select *\nfrom {{\n  input("s/rows")\n}}\nwhere nope = 1 -- KEY',
    "long": f"select 'größe' as a,\n{'1 + ' * 60}nope{' + 1' * 60} as b -- KEY\nfrom {ROWS}",
    "unfinished": "select 1 as a\nwhere -- KEY\n",
    "windows": "select\r\n  1 as a,\r\n  nope -- KEY\r\n",
    "stable_name": "select *\nfrom s.rowz -- KEY",
}
PIPELINE = '''
    from queries import SHARED
    source("s/rows", mode="append", cursor="id", run=lambda ctx: [{"id": 1}])

    model("p/text", sql="""
        select id,
          nope -- p/text
        from {{ input("s/rows") }}
    """)
    model("p/joined", sql=(
        "select id "
        'from {{ input("s/rows") }} '
        "where missing_column > 1"  # -- p/joined
    ))
    model("p/backslash", mode="view", sql="""\\
        select 1 as a,
          nope(2) -- p/backslash
    """)
    model("p/imported", sql=SHARED)
    model("p/delta", mode="incremental", cursor="s/rows", sql="""select id
        from {{ delta("s/rows") }} order by nope -- p/delta
    """)
    model("p/function", sql=lambda ctx: f"""
        select id
        from {ctx.input("s/rows")} where unknown_one = {1 + 1} -- p/function
    """)

    @model("p/query")
    def query(ctx):
        return ctx.query(f"""
            select id, $1 as n,
              unknown_two as b -- p/query
            from {ctx.input("s/rows")}
        """, [1])

    model("p/late", sql="""select cast('x' || id as integer) as n from {{ input("s/rows") }}""")  # -- p/late
'''


def test_the_line_is_the_users(stored):
    declared = []
    for name, text in FILES.items():
        for mode in ("table", "view"):
            stored.write(f"sql/{mode}/{name}.sql", text.replace("KEY", f"{mode}/{name}"))
            declared.append(f'model("{mode}/{name}", mode="{mode}", sql=Path("sql/{mode}/{name}.sql"))')
    stored.write("src/queries.py", 'SHARED = """\nselect 1 as a,\n  nope -- p/imported\n"""')
    stored.declare(PIPELINE, "\n".join(declared))
    marked = {
        line.rpartition("-- ")[2]: f"{path.relative_to(stored.root)}:{number}"
        for path in [*stored.root.glob("sql/*/*"), *stored.root.glob("src/*.py")]
        for number, line in enumerate(path.read_text().splitlines(), 1)
    }
    errors = {key: attempt["error"] for key, attempt in stored.attempts(code=1).items() if key != "s/rows"}
    named = {key: error.partition("in the SQL at ")[2].partition("\n")[0] for key, error in errors.items()}
    assert named == {key: marked[key] for key in errors}
    assert not [error for error in errors.values() if "LINE" in error or '")"' in error or "describe" in error]
    assert mentions(errors["table/stable_name"], "no table s.rowz", ROWS)


def test_a_mistyped_table_is_named_with_the_nearest(stored):
    stored.declare('model("core/orders", sql="select 1 as id"); model("later", sql="select 1 as id")')
    stored.run("core/orders")
    for table in ("core.ordres", "cor.orders", "orders"):
        said = stored.fails("query", f"select aa.id from {table} aa")
        assert mentions(said, f"table {table} does not exist", "Did you mean 'core.orders'")
        assert "schema" not in said
    assert "later has nothing published" in stored.fails("query", "select * from later")
    assert "stable name" not in stored.fails("query", "select aa.nope from core.orders aa")


def test_jinja_fails_the_build_unless_it_is_text(project):
    project.write("sql/a.sql", "select 1 as a\n{# note #}")
    project.declare('''
        model("m/file", sql=Path("sql/a.sql"))
        model("m/text", sql="""select 1 as a
            {%- if x %}""")
    ''')
    line = len((project.root / "src/pipeline.py").read_text().rstrip().splitlines())
    assert mentions(project.fails("build"), "sql/a.sql:2", "a comment with --", f"src/pipeline.py:{line}: 'm/text'")
    project.declare('''model("m/a", sql="""select '{# a #}' as "{% b %}" /* {# c #} */ -- {% d %}""")''')
    project.run()
    assert project.rows("m/a") == [{"{% b %}": "{# a #}"}]


def test_a_long_list_of_signatures_is_cut(project):
    project.declare("""model("m/a", sql="select date '2026-01-01' + cast(1 as bigint) as d")""")
    error = project.attempts(code=1)["m/a"]["error"]
    assert (error.count(" -> "), "in the SQL at src/pipeline.py" in error) == (6, True)
