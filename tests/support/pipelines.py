"""Pipeline code that several test files declare."""

LOG = 'ctx.log(f"from {ctx.cursor_from!r}")'


def appending(fields=""):
    return f"""
        @source("s/e", mode="append", cursor="t", {fields})
        def events(ctx):
            {LOG}
            return fed()
    """


def events(*rows):
    return [dict(zip(("id", "t", "v"), row, strict=False)) for row in rows]


def resumed_from(project):
    return next(line["message"][5:] for line in project.json("logs") if line["message"].startswith("from "))


WAITING = """
    @source("s/slow")
    def slow(ctx):
        Path("pid.new").write_text(str(os.getpid()))
        Path("pid.new").rename("pid")
        while fed():
            time.sleep(0.05)
        return [{"n": 1}]

    model("m/after", sql='select * from {{ input("s/slow") }}')
"""
