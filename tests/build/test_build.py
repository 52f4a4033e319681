import json
import shutil
import zipfile

import pytest

from support.projects import mentions

RUN = "run=lambda ctx: []"
PROBLEMS = {
    f'source("a/x", {RUN}); source("a/x", {RUN})': "duplicate key",
    """model("a/typo", sql='select * from {{ input("a/xx") }}')""": "Did you mean 'a/x'",
    f'model("c/a", deps=["c/b"], {RUN}); model("c/b", deps=["c/a"], {RUN})': "c/a -> c/b -> c/a",
    f'source("v/a", group=group("g", "group"), {RUN}); model("v/b", deps=["v/a"], {RUN})': "limited to the group",
    f'source("v/c", visibility="group", {RUN})': "narrower",
    f'source("p/a", partitioning={{"by": "time", "grain": "day"}}, {RUN}); '
    f'model("p/b", deps=["p/a"], partitioning={{"by": "key", "column": "k"}}, {RUN})': "Partition them alike",
    f'source("s/append", mode="append", lookback=1, {RUN})': "needs `cursor`",
    f'model("s/inc", mode="incremental", {RUN})': "needs `cursor`",
    f'source("k/a", mode="append", cursor="t", primary_key="id", {RUN}); '
    f'model("k/b", mode="incremental", cursor="k/a", {RUN})': "`primary_key` too",
    f'source("n/a-b", {RUN}); source("n/A_b", {RUN})': "collides",
    f'source("n/{"x" * 64}", {RUN})': "too long",
    f'source("../x", {RUN})': "The key must be",
    'source("s/bare")': "no producer",
    f'source("s/field", scheme=1, {RUN})': "Did you mean 'schema'",
    f'source("s/store", storage="warehous", {RUN})': "Did you mean 'warehouse'",
    f'source("s/type", schema=cols(a="int"), {RUN})': "unknown type",
    f'source("s/check", checks=[check("uniq")], {RUN})': "Did you mean 'unique'",
    f'source("s/time", timeout="soon", {RUN})': "not a duration",
    f'model("m/view", mode="view", {RUN})': "needs `sql`",
    'model("m/file", sql=Path("nowhere.sql"))': "no file nowhere.sql",
    'model("m/form", sql="select {{ ref(1) }}")': "not a template form",
    'destination("d/a", from_="a/x")': "needs `connection` and `write`",
    'destination("d/b", from_="a/x", connection="warehouse", write="replace", path="../x")': "leaves the connection",
    **{
        f'source("t/s{n}", schedule={schedule}, {RUN})': "`schedule`"
        for n, schedule in enumerate(
            [
                {"every": "60m"},
                {"every": "0h"},
                *({"cron": c} for c in ("* * * * * *", "@daily", "5-1 * * * *", "0 0 31 2 *", "0 0 31-31 2 *")),
            ]
        )
    },
}


def manifest(project):
    project.json("build")
    return json.loads((project.root / "dist/manifest.json").read_text())


def versions(project):
    return {asset["key"]: asset["code_version"] for asset in manifest(project)["assets"]}


def test_every_problem_is_reported_at_once_with_its_line(project):
    project.declare("\n".join(PROBLEMS))
    lines = (project.root / "src/pipeline.py").read_text().splitlines()
    report = project.fails("build").splitlines()
    for code, words in PROBLEMS.items():
        place = f"src/pipeline.py:{lines.index(code) + 1}:"
        assert any(mentions(line, place, words) for line in report), code


def test_the_scan_follows_ctx(project):
    project.write("src/helpers.py", 'def read(c, key="s/b"):\n    return c.input(key), c.connection("warehouse")')
    project.declare("""
        import helpers
        for name in "abcd":
            made = source(f"s/{name}", run=lambda ctx: [], schedule={"cron": "0 6 * jan 7", "timezone": "Mars/X"})

        @model("m/a")
        def a(anything):
            # anything.input("s/nothing")
            return f"{anything.input('s/a')} {anything.input(made)}", helpers.read(anything)

        model("m/computed", run=lambda ctx: ctx.input(fed()))
        model("m/client", run=lambda ctx: ctx.connection(fed()))
    """)
    found = next(asset for asset in manifest(project)["assets"] if asset["key"] == "m/a")
    assert (found["deps"], found["connections"]) == (["s/a", "s/b", "s/d"], ["warehouse"])
    assert "no time zone 'Mars/X'" in project.fails("run")
    project.edit("Mars/X", "UTC")
    project.feed("s/c")
    assert mentions(project.fails("run", "m/c*"), "deps=['s/c']", "connections=['s/c']")


@pytest.fixture
def reaching(project):
    project.write(
        "src/helpers.py",
        "LIMIT = 5\n\ndef double(n):\n    return n * 2\n\nclass Box:\n    def size(self):\n        return 7\n",
    )
    project.write("sql/q.sql", "select 11 as n")
    project.declare('''
        import helpers
        from helpers import Box
        NAMES = {"x", "y", "z", "w"}

        @source("s/helper", description="one", retries=1)
        def helper(ctx):
            """Doubles."""
            return [{"n": helpers.double(1), "text": f"{1!r:>3} {'a'}"}]

        source("s/constant", run=lambda ctx: [{"n": helpers.LIMIT, "s": sorted(NAMES)}])
        source("s/class", run=lambda ctx: [{"n": Box().size() for _ in "a"}])
        source("s/check", run=lambda ctx: [], checks=[check(lambda ctx: 13 > 1)])
        source("s/closure", run=(lambda n: lambda ctx: [{"n": n}])(17))
        model("m/file", sql=Path("sql/q.sql"))
    ''')
    return project


def test_an_edit_changes_only_the_assets_that_reach_it(reaching):
    edits = [
        ("n * 2", "n * 3", "src/helpers.py", "s/helper"),
        ("LIMIT = 5", "LIMIT = 6", "src/helpers.py", "s/constant"),
        ("return 7", "return 8", "src/helpers.py", "s/class"),
        ("11", "12", "sql/q.sql", "m/file"),
        ("13 >", "14 >", "src/pipeline.py", "s/check"),
        ("(17)", "(18)", "src/pipeline.py", "s/closure"),
        ("retries=1", 'retries=1, primary_key="n"', "src/pipeline.py", "s/helper"),
        ('"one", retries=1', '"two", schedule={"every": "5m"}, timeout="1m", retries=3', "src/pipeline.py", None),
        ('"""Doubles."""', "# A comment.\n\n", "src/pipeline.py", None),
        ("return n * 3", "return (\n n*3\n )", "src/helpers.py", None),
        ("select 12", "-- Twelve.\nselect\n  12", "sql/q.sql", None),
    ]
    before = versions(reaching)
    for old, new, file, key in edits:
        reaching.edit(old, new, file)
        after = versions(reaching)
        assert {each for each in after if after[each] != before[each]} == {key} - {None}, new
        before = after


def test_the_same_sources_give_the_same_bytes(reaching, tmp_path):
    from puppi.testing import Project

    for name in (".env", "data/rows.csv", "src/.env"):
        reaching.write(name, "not code")
    built = []
    for seed in ("1", "2"):
        copy = Project(tmp_path / f"copy {seed}")
        shutil.copytree(reaching.root, copy.root, dirs_exist_ok=True, copy_function=shutil.copy)
        copy.variables["PYTHONHASHSEED"] = seed
        copy.json("build")
        built.append(
            [(copy.root / name).read_bytes() for name in ("dist/bundle.zip", "dist/manifest.json", "puppi_env.pyi")]
        )
    assert built[0] == built[1]
    assert zipfile.ZipFile(copy.root / "dist/bundle.zip").namelist() == [
        "sql/q.sql",
        "src/helpers.py",
        "src/pipeline.py",
    ]


def test_connections_are_described_by_what_is_nearest(project):
    project.write(
        "puppi.config.py",
        """
        import puppi_adapter_postgres
        from puppi import adapter, define_config

        adapter(type="thrown_away", client=dict, config_schema={}, secret_fields=[])
        config = define_config(connections={
            "module": puppi_adapter_postgres,
            "replaced": {"type": "filesystem", "secret_fields": ["key"]},
            "mine": {"type": "mine"},
            "unknown": {"type": "thrown_away"},
        })
        """,
    )
    project.declare('adapter(type="mine", client=dict, config_schema={"n": "integer"}, secret_fields=["token"])')
    assert "puppi-adapter-thrown_away" in project.puppi("build").err
    found = {name: (c["type"], c["secret_fields"]) for name, c in manifest(project)["connections"].items()}
    assert found == {
        "module": ("postgres", ["password", "url"]),
        "replaced": ("filesystem", ["key"]),
        "mine": ("mine", ["token"]),
        "unknown": ("thrown_away", None),
    }


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("x = 1", "must set `config`"),
        ("config = define_config(", "puppi.config.py:2: SyntaxError"),
        ("config = define_config()", "It needs storage"),
        ('config = define_config(entry="gone.py")', "gone.py is not a Python file"),
        ('config = define_config(default_storage={"models": "x"})', "Did you mean 'model'"),
        ('config = define_config(connections={"db": {"type": "postgres", "host": "x"}})', "values go in the bindings"),
        ("config = define_config(notify=None)", "Write each `notify` entry"),
        ('config = define_config(notify=[{"connection": "x", "on": None}])', "cannot be sent on None"),
        (None, "puppi.config.json is never read"),
    ],
)
def test_a_bad_config_says_what_to_do(project, config, words):
    project.declare(f'source("s/a", {RUN})')
    file = project.write("puppi.config.py", f"from puppi import define_config\n{config}")
    if config is None:
        file.rename(file.with_suffix(".json"))
    assert words in project.fails("build")
