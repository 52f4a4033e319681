import os
import subprocess
import sys

import pytest

from support.projects import mentions
from support.servers import PASSWORD

DRIVERS = {"alembic", "sqlalchemy", "psycopg", "httpx", "duckdb", "fsspec", "pyarrow", "s3fs"}


def init(project, *arguments):
    for name in ("puppi.config.py", "bindings.local.json"):
        (project.root / name).unlink()
    project.json("init", ".", *arguments)


@pytest.mark.parametrize("argument", ["--help", "connectors"])
def test_no_driver_is_imported_to_describe_things(argument):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "puppi_cli", argument], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported and not imported & DRIVERS


def test_a_new_project_and_the_commands_that_read_it(project):
    init(project)
    assert "already has" in project.fails("init", ".")
    assert mentions(project.puppi("run").out, "never materialized", "3 materialized")
    shown = {
        "show report/revenue": "north 2 1500",
        "assets report/revenue": "Reads: core/paid_order",
        "history shop/orders": "published 4",
        "lineage": "└─ report/revenue (model)",
        "runs": "3 materialized",
        "plan": "maybe if shop/orders changes",
        "try core/paid_order": "3 rows. Nothing was stored.",
        "connectors": "postgres puppi host, port",
        "doctor": "warehouse filesystem ok",
        "gc --dry-run": "Would remove 0 versions",
    }
    for command, words in shown.items():
        result = project.puppi(*command.split())
        assert (result.code, words in " ".join(result.out.split())) == (0, True), str(result)
    assert len(project.json("show", "shop/orders", "--limit", "2")) == 2
    assert "Did you mean" in project.json("show", "report/revenu", code=1)["error"]
    assert "No such option" in project.fails("run", "--nope", code=2)


def test_init_for_postgres_runs_on_the_usual_variables(project, db):
    init(project, "--adapter", "postgres")
    project.variables = {f"PG{name.upper()}": str(value) for name, value in db.config.items()} | {
        "PGPASSWORD": PASSWORD
    }
    project.run()
    assert db.sql("select customer, cents from dev_report.revenue order by 1") == [("north", 1500), ("south", 450)]


def test_init_for_s3_runs_on_the_usual_variables(project, moto):
    init(project, "--adapter", "s3")
    project.variables = {f"AWS_{name.upper()}": value for name, value in moto.secrets.items()}
    config = moto.new_config()
    project.variables |= {
        "S3_BUCKET": "lake",
        "S3_PREFIX": config["prefix"],
        "AWS_ENDPOINT_URL": config["endpoint_url"],
    }
    project.run()
    assert len(project.rows("report/revenue")) == 2


def test_the_shell_completes_commands_and_keys(project):
    init(project)

    def completed(words):
        variables = {"_PUPPI_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(len(words.split()) - 1)}
        command = [sys.executable, "-m", "puppi_cli"]
        return subprocess.run(
            command, cwd=project.root, env=os.environ | variables, capture_output=True, text=True, check=True
        ).stdout.split()

    assert (completed("puppi rol"), completed("puppi run +rep")) == (["plain,rollback"], ["plain,+report/revenue"])


def test_lineage_as_mermaid(project):
    project.declare("""
        source("s/_a_", run=print)
        source("s/apart", run=print)
        model("end", sql='select * from {{ input("s/_a_") }}')
        destination("d/big_one", from_="end", connection="warehouse", write="replace")
    """)
    assert project.puppi("lineage", "end", "--format", "mermaid").out.splitlines() == [
        "flowchart LR",
        '    n0(["s/#95;a#95;"])',
        '    n1["end"]',
        '    n2[/"d/big_one"/]',
        "    n0 --> n1",
        "    n1 --> n2",
    ]
