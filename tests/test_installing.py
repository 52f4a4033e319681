"""Puppi and a stranger's plugin, installed outside the checkout. No index is asked: dependencies are borrowed."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from puppi.testing import Project
from support.projects import mentions
from support.servers import missing

CHECKOUT = Path(__file__).parent.parent
LIBRARIES = sysconfig.get_path("purelib")


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip_install(what, *where):
    call(sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", *where, what)


@pytest.mark.parametrize("way", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_an_installed_puppi_starts_and_runs_a_project(tmp_path, way):
    clone, prefix = tmp_path / "clone", tmp_path / "installed"
    for name in ("core", "plugins", "adapters", "cli"):
        shutil.copytree(CHECKOUT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, clone)
    if way == "wheel":
        call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=clone)
        what = next(clone.glob("dist/*.whl"))
    else:
        for command in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m test"):
            call("git", *command.split(), cwd=clone)
        what = f"git+{clone.as_uri()}"
    pip_install(what, "--target", prefix)
    shutil.rmtree(clone)

    # With -S, the checkout's own editable install is out of reach.
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    python.chmod(0o755)
    env = os.environ | {"PYTHONPATH": f"{prefix}{os.pathsep}{LIBRARIES}", "PUPPI_EXECUTOR": str(python)}
    call(python, prefix / "bin/puppi", "init", "demo", cwd=tmp_path, env=env)
    assert "3 materialized" in call(python, prefix / "bin/puppi", "run", cwd=tmp_path / "demo", env=env)
    assert (prefix / "puppi/py.typed").exists()


def test_a_strangers_package_adds_each_kind_of_plugin(tmp_path):
    pip_install(CHECKOUT / "examples/plugin", "--target", tmp_path / "site")
    broken = tmp_path / "site/broken-1.dist-info"
    broken.mkdir()
    (broken / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (broken / "entry_points.txt").write_text("[puppi.plugins]\nbad = no_module\n[puppi.adapters]\nbad = no_module\n")

    project = Project(tmp_path / "project")
    project.variables["PYTHONPATH"] = str(tmp_path / "site")
    project.connect("warehouse", "shelf", {"folder": "here"})
    project.connect("bad", "bad")
    project.write(
        "src/pipeline.py",
        """
        from puppi import check, model, source

        for start in (0, 1):
            source(f"s/from{start}", producer="series", options={"start": start, "stop": 3},
                   checks=[check("positive", column="n")])
        model("m/label", run=lambda ctx: [{"label": ctx.connection("warehouse").label}])
        model("m/bad", run=lambda ctx: ctx.connection("bad"))
        """,
    )
    result = project.puppi("run", "--json")
    attempts = {attempt["asset"]: attempt for attempt in json.loads(result.out)["attempts"]}
    assert [attempts[key]["status"] for key in ("s/from0", "s/from1")] == ["quarantined", "materialized"]
    assert mentions(attempts["m/bad"]["error"], "'bad' adapter is broken", "no_module")
    assert "shelf saw run 1: failed" in result.err
    assert project.json("query", "select label, sum(n) as n from m.label, s.from1 group by 1") == [
        {"label": "books", "n": 3}
    ]
    assert (project.root / "here/shelved/dev").is_dir()


def test_the_example_runs(project):
    shutil.copytree(
        CHECKOUT / "examples/hello",
        project.root,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns(".puppi", "warehouse"),
    )
    project.run()
    assert project.tuples("report/kinds") == [("gas", 2), ("ice", 2)]


def another_python():
    version = "3.11" if sys.version_info[:2] == (3, 13) else "3.13"
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for python in filter(None, [shutil.which(f"python{version}"), *pyenv.glob(f"versions/{version}.*/bin/python")]):
        if subprocess.run([python, "-V"], capture_output=True, check=False).returncode == 0:
            return python
    return missing(f"There is no python{version} on PATH to compare with.")


def test_code_version_is_the_same_on_another_python(project):
    project.declare("""
        import attrs, dataclasses, enum, functools, re, typing

        class Kind(enum.Enum):
            A = "a"

        @dataclasses.dataclass(frozen=True)
        class Rule:
            pattern: re.Pattern = re.compile("a+")
            kinds: frozenset = frozenset({Kind.A, 1})

        @attrs.define
        class Row:
            id: int
            tags: list[str] | None = None

        class Page(typing.NamedTuple):
            n: int

        RULE, PLACE = Rule(), Path("data/x.csv")

        @functools.cache
        def helper(n, *, width=3):
            match n:
                case 0 | 1:
                    return f"{n:>{width}} {'x'!r} {n=}"
            return [m for m in range(n) if (half := m // 2)]

        @source("s/a", schema=Row, checks=[check(lambda ctx: all(row["id"] for row in ctx.rows))])
        async def a(ctx):
            try:
                yield Row(helper(1), [RULE.pattern, PLACE, Page(1), dt.UTC, Decimal("1.0")])
            except* ValueError:
                pass
    """)
    project.json("build")
    ours = (project.root / "dist/manifest.json").read_text()
    shutil.rmtree(project.root / "dist")
    # The build needs only pure-Python libraries, so the other Python can borrow them.
    path = os.pathsep.join(entry for entry in sys.path if entry == LIBRARIES or entry.startswith(str(CHECKOUT)))
    call(
        another_python(),
        "-B",
        "-m",
        "puppi_cli",
        "-C",
        project.root,
        "build",
        env=os.environ | {"PYTHONPATH": f"{LIBRARIES}{os.pathsep}{path}"},
    )
    assert (project.root / "dist/manifest.json").read_text() == ours


def test_the_shop_example_runs(project, db, web):
    shutil.copytree(
        CHECKOUT / "examples/shop",
        project.root,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns(".puppi", "warehouse"),
    )
    db.sql((project.root / "seed.sql").read_text())
    project.variables = {f"PG{name.upper()}": str(value) for name, value in (db.config | db.secrets).items()}
    project.variables["RATES_URL"] = web(lambda request: (project.root / f"api{request.path}").read_bytes()).url
    project.run()
    assert db.sql("select region, euros::text from dev_bi.revenue order by 1") == [
        ("north", "140.00"),
        ("south", "50.00"),
    ]
    assert set(project.run().values()) == {"unchanged", "skipped"}
    assert "2 passed" in call(sys.executable, "-m", "pytest", cwd=project.root)


def test_a_new_connector_installs_and_passes_the_suite(project, tmp_path):
    package = Path(project.json("connector", "new", "acme-crm")["package"])
    assert "is taken" in project.fails("connector", "new", "postgres")
    pip_install(package, "--target", tmp_path / "site")
    env, puppi = os.environ | {"PYTHONPATH": str(tmp_path / "site")}, [sys.executable, "-m", "puppi_cli"]
    assert "| `api_key` | secret |" in call(*puppi, "connectors", "acme-crm", env=env)
    call(*puppi, "init", tmp_path / "demo", "--adapter", "acme-crm", env=env)
    assert "3 materialized" in call(*puppi, "-C", tmp_path / "demo", "run", env=env)
    assert " passed" in call(sys.executable, "-m", "pytest", cwd=package, env=env)
