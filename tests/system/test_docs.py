"""Follows each page in a new project.

A Python, SQL or YAML block whose first line names a file is written there. Other Python is added to the pipeline. JSON
follows a line that names its file. Each `puppi` or `pytest` command must succeed, unless its comment says it exits 1.
"""

import importlib
import re
import runpy
import shlex
import subprocess
import sys
import types
from pathlib import Path

import pytest

from support import surface

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
BLOCK = re.compile(r"(?:`([\w./]+\.json)`:\n\n)?^```(python|sql|yaml|json|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)
CATALOG = [page for page in sorted(CHECKOUT.glob("adapters/*/README.md")) if "```python" in page.read_text()]
# The tutorial has a test of its own.
WITH_CODE = [page for page in PAGES if "```python" in page.read_text() and page.name != "tutorial.md"]


@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.name)
def test_examples(project, request, page):
    text = page.read_text()
    if page.name == "dbt.md" and sys.version_info >= (3, 14):
        pytest.skip("dbt-core 1.11 does not run on this Python.")
    if "PGHOST" in text:
        db = request.getfixturevalue("db")
        project.variables = {f"PG{name.upper()}": str(value) for name, value in (db.config | db.secrets).items()}
    pipeline, commands = project.write("src/pipeline.py", ""), 0
    for json_name, language, code in BLOCK.findall(text):
        if name := json_name or "".join(re.findall(r"\A(?:#|--) (\S+\.(?:py|sql|yml))\n", code)):
            project.write(name, code)
        elif language == "python":
            pipeline.write_text(f"{pipeline.read_text()}\n{code}")
        for line in code.splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line, comments=True)
            if program == "puppi" and arguments[0] != "init":
                result = project.puppi(*arguments)
                assert result.code == ("exits 1" in line), f"{line}\n{result}"
            elif program == "pytest":
                subprocess.run([sys.executable, "-m", "pytest", "-q", *arguments], cwd=project.root, check=True)
            commands += 1
    assert commands


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())]
    assert [link for page, link in links if not (page.parent / link).exists()] == []
    first = CHECKOUT / "docs/index.md"
    assert {first.parent / link for page, link in links if page == first} >= set(PAGES[1:]) - {first}


def test_the_site_builds_with_no_broken_link_or_table(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "-d", tmp_path], cwd=CHECKOUT, check=True)
    pages = {page: page.read_text() for page in tmp_path.rglob("index.html")}
    assert len(pages) > len(PAGES)
    assert [page for page, text in pages.items() if re.search(r"\|---|```|\n- \w", text.partition("<article")[2])] == []


def test_the_reference_is_current_and_has_every_public_name():
    reference = types.SimpleNamespace(**runpy.run_path(str(CHECKOUT / "docs/tools/reference.py")))
    pages = reference.pages()
    assert {path: path.read_text() for path in reference.FOLDER.iterdir()} == pages, "Run docs/tools/reference.py."
    for module in surface.MODULES:
        names = reference.public_names(module)
        assert set(names) == set(importlib.import_module(module).__all__)
        assert [name for name, found in names.items() if not reference.text_of(found)] == []


def test_each_connectors_fields_are_as_its_schema_says(project):
    pages = [*PAGES, *CHECKOUT.glob("adapters/*/README.md")]
    tables = dict(
        found
        for page in pages
        for found in re.findall(r"<!-- puppi connectors (\w+) -->\n((?:\|.*\n)+)", page.read_text())
    )
    assert tables == {
        each["type"]: project.puppi("connectors", each["type"]).out for each in project.json("connectors")
    }


@pytest.mark.parametrize("page", CATALOG, ids=lambda page: page.parent.name)
def test_a_catalog_example_builds(project, page):
    project.connect(page.parent.name, page.parent.name)
    project.write("src/pipeline.py", "".join(code for *_, code in BLOCK.findall(page.read_text())))
    report = project.json("build")
    assert (bool(report["assets"]), report["warnings"]) == (True, [])


def test_every_command_and_option_is_documented():
    from puppi_cli.main import cli

    page = (CHECKOUT / "docs/commands.md").read_text()
    names = {f"`{name}" for name in cli.commands}
    names |= {
        option.opts[0] for command in cli.commands.values() for option in command.params if option.opts[0][0] == "-"
    }
    assert {name for name in names if name not in page} == set()
