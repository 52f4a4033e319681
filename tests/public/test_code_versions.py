"""An upgrade alone rebuilds nothing: a project keeps the `code_version`s that 0.1.0 gave it."""

import json
from pathlib import Path

PIPELINE = """
    import attrs
    import puppi.plugin
    import puppi_adapter_filesystem as filesystem, puppi_adapter_github as github, puppi_adapter_http as http
    import puppi_adapter_postgres as postgres, puppi_adapter_s3 as s3, puppi_adapter_singer as singer
    import puppi_adapter_sql as sql, puppi_adapter_stripe as stripe
    from puppi.plugin import Column, Field, StableName, Table, quote

    @attrs.define
    class Order:
        id: int
        at: dt.datetime | None

    DAY, BY_KEY = {"by": "time", "grain": "day"}, {"by": "key", "column": "id"}
    RECORDS = [Column("a", "decimal", 2), Field("a", "integer"), StableName("a", "b"), Table(()), CheckResult(True)]
    CHECKS = [check("unique", columns=["id"]), check("freshness", column="at", max_age="1d", severity="warn"),
              check("volume", min_rows=1), check(lambda ctx: CheckResult(True), name="own")]

    whole = source("s/whole", schema=Order, checks=CHECKS, primary_key="id", run=lambda ctx: [])
    ROLE = whole.role
    source("s/names", run=lambda ctx: [RECORDS, ROLE, quote("a"), puppi.plugin.in_commits(()), PuppiError])
    source("s/append", mode="append", cursor="at", cursor_start=dt.date(2026, 1, 1), lookback="1h", run=lambda ctx: [])
    source("s/day", partitioning=DAY, storage="postgres", run=lambda ctx: [])
    raw("s/raw", run=lambda ctx: [])
    raw("s/raw_append", mode="append", cursor="n", lookback=5, run=lambda ctx: [])
    model("m/table", sql='select 1 + 1 from {{ input("s/whole") }} -- two')
    model("m/view", mode="view", sql='select * from {{ input("m/table") }}')
    model("m/split", partitioning=BY_KEY, run=lambda ctx: ctx.query(f"from {ctx.input(whole)}"))
    model("m/delta", mode="incremental", cursor="s/append", sql='select * from {{ delta("s/append") }}')
    destination("d/replace", from_="m/table", connection="warehouse", write="replace", path="a.csv", format="csv")
    destination("d/append", from_="m/delta", connection="postgres", write="append", table="a.b", checks=CHECKS)
    destination("d/merge", from_=whole, connection="postgres", write="merge", delete_missing=True)

    filesystem.files("ready/files", "*.csv", connection="warehouse", schema=Order, delimiter=";")
    s3.files("ready/s3", "*.json", connection="s3")
    postgres.table("ready/postgres", "a.b", connection="postgres", cursor="at", columns=["at"], where="true")
    sql.table("ready/sql", "b", connection="sql", cursor="at", primary_key="id")
    http.resource("ready/http", "b", connection="http", paging={"style": "page"}, cursor="at", since="since")
    github.resource("ready/github", "issues", connection="github", repo="a/b")
    singer.stream("ready/singer", "b", connection="singer", cursor="at")
    stripe.resource("ready/stripe", "customers", connection="stripe")
"""


def test_every_kind_of_declaration_keeps_its_code_version(project):
    for name in ("postgres", "s3", "sql", "http", "github", "singer", "stripe"):
        project.connect(name, name)
    project.declare(PIPELINE)
    project.json("build")
    manifest = json.loads(next(project.root.rglob("manifest.json")).read_text())
    found = {asset["key"]: asset["code_version"] for asset in manifest["assets"]}
    assert found == json.loads(Path(__file__).with_name("code_versions.json").read_text())
