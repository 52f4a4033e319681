"""Every kind of edit changes `code_version`, and nothing else does."""

import json
from pathlib import Path

import pytest

from support.edits import EDITS, NON_EDITS, SEEN_EDITS, WIDE_EDITS, files_of
from support.projects import Pipeline

CASES = EDITS | SEEN_EDITS | {f"same_{name}": case for name, case in NON_EDITS.items()}


def built(project):
    project.json("build")
    return {asset["key"]: asset for asset in json.loads((project.root / "dist/manifest.json").read_text())["assets"]}


def before_and_after(cases, folder, *, processes):
    """Build the cases twice. Besides the edits, the folder, the hash seed and a variable differ."""
    found = []
    for edited in (False, True):
        project = Pipeline(folder / f"edited {edited}")
        project.processes = processes
        project.variables |= {"PYTHONHASHSEED": str(1 + edited), "PER_MACHINE": str(edited)}
        for file, text in files_of(cases, edited=edited).items():
            project.write(file, text)
        found.append(built(project))
    return {name: [assets[f"{name}/m"] for assets in found] for name in cases}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    # In processes of their own, since some cases change a library's settings.
    return before_and_after(CASES, tmp_path_factory.mktemp("edits"), processes=True)


def test_the_table(table):
    changed = {name for name, (old, new) in table.items() if old["code_version"] != new["code_version"]}
    assert changed == {*EDITS, *SEEN_EDITS}

    plain = [asset for name in SEEN_EDITS for asset in table[name]]
    assert [a["key"] for a in plain if a["code_note"] or a["code_version"] != a["former_code_version"]] == []

    released = json.loads(Path(__file__).with_name("former_code_versions.json").read_text())
    assert {name: table[name][0]["former_code_version"] for name in released} == released

    file = "src/case_globals/main.py"
    note = f"its code version covers all of {file}, since it calls globals() at {file}:6"
    assert table["globals"][0]["code_note"] == note
    assert table["polars_in_a_closure"][0]["code_note"].endswith(
        "an instance of polars.Expr, through f at src/case_polars_in_a_closure/main.py:6"
    )


@pytest.mark.parametrize("name", WIDE_EDITS)
def test_an_edit_that_may_be_in_any_module(name, tmp_path):
    old, new = before_and_after({name: WIDE_EDITS[name]}, tmp_path, processes=False)[name]
    assert old["code_version"] != new["code_version"]
    assert old["former_code_version"] == new["former_code_version"]
    assert ("the whole bundle" in old["code_note"]) == ("import" in name or name in ("exec", "sys_modules"))


def test_an_edit_to_the_projects_own_client_changes_its_models(project):
    project.connect("rates", "mine")
    project.declare("""
        adapter(type="mine", client=lambda config, secrets: 2, config_schema={}, secret_fields=[])
        source("a/source", run=lambda ctx: [{"n": ctx.connection("rates")}])
        model("a/model", run=lambda ctx: [{"n": ctx.connection("rates")}])
    """)
    old = built(project)
    project.edit("secrets: 2", "secrets: 3")
    assert [key for key, new in built(project).items() if new["code_version"] != old[key]["code_version"]] == [
        "a/model"
    ]


LIBRARY = """\
import os
from puppi import source

STATE, RULES = {"pid": os.getpid()}, []

def rate():
    return 2 if STATE else RULES

def declare(key):
    source(key, run=lambda ctx: [])
"""


@pytest.fixture
def with_library(project, tmp_path):
    def install(folder, *, recorded):
        library = tmp_path / folder / "shelf/__init__.py"
        library.parent.mkdir(parents=True)
        library.write_text(LIBRARY)
        if recorded:
            (info := library.parents[1] / "shelf-1.dist-info").mkdir()
            (info / "RECORD").write_text("shelf/__init__.py,,\n")
        project.processes = True
        project.variables["PYTHONPATH"] = str(library.parents[1])
        project.declare("""
            import shelf
            from shelf import rate
            shelf.declare("a/declared")
            shelf.RULES.append(lambda: 7)
            model("a/function", run=lambda ctx: [{"n": rate()}])
            model("a/module", run=lambda ctx: [{"n": shelf.rate()}])
            model("a/apart", run=lambda ctx: [])

            @model("a/late")
            def late(ctx):
                import shelf
                return [{"n": shelf.rate()}]
        """)
        return library

    return install


def changed_by(project, edit):
    old = built(project)
    edit()
    return {key for key, new in built(project).items() if new["code_version"] != old[key]["code_version"]}


@pytest.mark.parametrize("folder", ["target", "project/vendor"])
def test_a_library_is_not_project_code_wherever_it_is_installed(project, with_library, folder):
    library = with_library(folder, recorded=True)
    assert changed_by(project, lambda: library.write_text(LIBRARY.replace("return 2", "return 3"))) == set()
    assets = json.loads((project.root / "dist/manifest.json").read_text())["assets"]
    assert {(asset["location"].partition(":")[0], asset["code_note"]) for asset in assets} == {
        ("src/pipeline.py", None)
    }


def test_a_package_outside_the_project_counts_by_its_source(project, with_library):
    library = with_library("shared", recorded=False)
    assert changed_by(project, lambda: library.write_text(f"# A comment.\n{LIBRARY}")) == set()
    users = {"a/declared", "a/function", "a/module", "a/late"}
    assert changed_by(project, lambda: library.write_text(LIBRARY.replace("return 2", "return 3"))) == users
    assert changed_by(project, lambda: project.edit("lambda: 7", "lambda: 8")) == users
    assert "it uses shelf, which is outside the project folder" in built(project)["a/function"]["code_note"]
