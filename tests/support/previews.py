"""A small pipeline to preview changes on, and ways to see what a command has touched."""

SHOP = """
    @source("shop/orders", mode="append", cursor="id", primary_key="id")
    def orders(ctx):
        with open("reads", "a") as log:
            log.write(".")
        return [row for row in fed() if row["id"] > (ctx.cursor_from or 0)]

    model("core/order", sql='select id, who, amount * 2 as amount from {{ input("shop/orders") }}', primary_key="id",
          checks=[check("expression", sql="amount > 0")])
    model("core/total", sql='select sum(amount) as total from {{ input("core/order") }}')
    model("core/people", sql='select distinct who from {{ input("shop/orders") }}')
    destination("out/total", from_="core/total", connection="out", write="replace", path="total.csv")
"""


def orders(*ids):
    return [{"id": number, "who": f"person-{number}", "amount": 10 * number} for number in ids]


def preview(project, *arguments, name="fix", code=0):
    """Return the statuses of a preview's run, and its diffs, by key."""
    report = project.json("preview", name, "--base", "dev", *arguments, code=code)
    statuses = {attempt["asset"]: attempt["status"] for attempt in report["run"]["attempts"]}
    return statuses, {diff["asset"]: diff for diff in report["diffs"]}


def counts(diffs):
    return {key: (diff["added"], diff["removed"], diff["changed"]) for key, diff in diffs.items()}


def promote(project, *arguments, name="fix"):
    report = project.json("env", "promote", name, *arguments)
    return report["adopted"], {each["asset"]: each["why"] for each in report["left"]}


def stored_things(project, db=None):
    """List every stored file with its time, or every table and view."""
    if db:
        sql = "select relnamespace::regnamespace || '.' || relname from pg_class where oid >= 16384 and relkind in "
        return {name for (name,) in db.sql(sql + "('r', 'v') and relpersistence <> 't'")}
    files = (path for folder in ("warehouse", "out") for path in (project.root / folder).rglob("*") if path.is_file())
    return {(str(path.relative_to(project.root)), path.stat().st_mtime_ns) for path in files}
