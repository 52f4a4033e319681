"""Puppi and a stranger's plugin, installed outside the checkout. No index is asked: dependencies are borrowed."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from puppi.testing import Project
from support.checkout import CHECKOUT, LIBRARIES, call
from support.projects import mentions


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


@pytest.mark.long
@pytest.mark.parametrize("name", ["deltalake", "iceberg", "dlt"])
def test_a_catalog_package_installs_from_git_with_its_example(tmp_path, name):
    shutil.copytree(CHECKOUT / "adapters" / name, tmp_path / "clone/adapters" / name)
    for command in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m test"):
        call("git", *command.split(), cwd=tmp_path / "clone")
    pip_install(f"git+{tmp_path.as_uri()}/clone#subdirectory=adapters/{name}", "--target", tmp_path / "site")
    env, puppi = os.environ | {"PYTHONPATH": str(tmp_path / "site")}, [sys.executable, "-P", "-m", "puppi_cli"]
    assert str(tmp_path) in call(sys.executable, "-P", "-c", f"import puppi_adapter_{name} as m; print(m)", env=env)
    call(*puppi, "init", tmp_path / "demo", "--adapter", name, env=env)
    assert "materialized" in call(*puppi, "-C", tmp_path / "demo", "run", env=env)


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


@pytest.mark.long
def test_a_new_connector_installs_and_passes_the_suite(project, tmp_path):
    package = Path(project.json("connector", "new", "acme-crm")["package"])
    assert "is taken" in project.fails("connector", "new", "postgres")
    pip_install(package, "--target", tmp_path / "site")
    env, puppi = os.environ | {"PYTHONPATH": str(tmp_path / "site")}, [sys.executable, "-m", "puppi_cli"]
    assert "| `api_key` | secret |" in call(*puppi, "connectors", "acme-crm", env=env)
    call(*puppi, "init", tmp_path / "demo", "--adapter", "acme-crm", env=env)
    assert "3 materialized" in call(*puppi, "-C", tmp_path / "demo", "run", env=env)
    assert " passed" in call(sys.executable, "-m", "pytest", cwd=package, env=env)
