"""Runs that follow a first one, and copies of a Postgres table to Postgres."""

import functools

from loads import DICTS, MILLION, TABLE, database, filled, in_postgres, run_puppi, run_script, stored

_RUNS = ("first run", "the same again", "one row changed")
_KEYED = TABLE.replace('connection="db"', 'connection="db", mode="append", cursor="created", primary_key="id"')
_REPEATED = """
    from puppi import source

    SQL = "select * from events union all select * from events where id = 0"
    rows = lambda ctx: ctx.connection("db").query(SQL)
    source("shop/events", mode="append", cursor="created", primary_key="id", run=rows)
"""
_DELIVERED = f"""{TABLE}
    from puppi import destination, model

    model("shop/near", sql='select * from {{{{ input("shop/events") }}}}')
    model("shop/copy", storage="other", sql='select * from {{{{ input("shop/events") }}}}')
    destination("shop/out", from_="shop/events", connection="other", write="replace", table="public.out")
"""


def _landing(kind, admin, load):
    """Give a contender that lands rows on one kind of storage. `load(place, storage)` yields each step and measure."""

    def contender(place):
        with database(admin) as db:
            for step, measure in load(place, {"warehouse": db} if kind == "Postgres" else {}):
                rows = in_postgres(db, "dev_shop.events") if kind == "Postgres" else stored(place)
                yield step, measure, rows

    return contender


def dicts_again(kind, tools, admin):
    rows = tools.scale * MILLION

    def load(place, storage):
        ways = [(), (), (rows // 2,), (rows // 2, -1)]
        for run, way in zip((*_RUNS, "those in another order"), ways, strict=True):
            yield f"{rows:,} dicts to {kind}, {run}", run_puppi(tools, place, DICTS, rows, *way, **storage)

    return {"Puppi": _landing(kind, admin, load)}


def table_again(kind, tools, admin):
    rows = 2 * tools.scale * MILLION
    source = filled(admin, rows)

    def load(place, storage):
        for run in _RUNS:
            _change(source, run)
            yield f"{rows:,} Postgres rows to {kind}, {run}", run_puppi(tools, place, TABLE, db=source, **storage)

    return {"Puppi": _landing(kind, admin, load)}


def keyed(kind, tools, admin):
    rows = 2 * tools.scale * MILLION
    source = filled(admin, rows)

    def load(pipeline, place, storage):
        yield f"{rows:,} Postgres rows to {kind}", run_puppi(tools, place, pipeline, db=source, **storage)

    pipelines = {"Puppi": TABLE, "cursor and key": _KEYED, "a repeated key": _REPEATED}
    return {name: _landing(kind, admin, functools.partial(load, each)) for name, each in pipelines.items()}


def between_postgres(tools, admin):
    """Each also copies a table of one row, which is its start-up."""
    rows = 2 * tools.scale * MILLION
    sources = {f"{rows:,} rows, Postgres to Postgres": filled(admin, rows), "Start-up": filled(admin, 1)}

    def contender(load, table, place):
        for index, (step, source) in enumerate(sources.items()):
            (folder := place / str(index)).mkdir()
            with database(admin) as db:
                yield step, load(folder, source, db), in_postgres(db, table)

    def script(tool):
        return lambda place, source, db: run_script(tools, tool, place, "copy", source.url, db.url)

    def puppi(place, source, db):
        return run_puppi(tools, place, TABLE, db=source, warehouse=db)

    return {
        "apitap": functools.partial(contender, script("apitap"), "events"),
        "Puppi": functools.partial(contender, puppi, "dev_shop.events"),
        "floor": functools.partial(contender, script("floor"), "events"),
    }


def onward(tools, admin):
    """A table that is stored on Postgres goes on to a model there, and to a model and a destination elsewhere."""
    rows = 2 * tools.scale * MILLION
    source = filled(admin, rows)

    def puppi(place):
        with database(admin) as db, database(admin) as other:
            run = functools.partial(run_puppi, tools, place, _DELIVERED, db=source, warehouse=db, other=other)
            ends = {"near": (db, "dev_shop.near"), "copy": (other, "dev_shop.copy"), "out": (other, "public.out")}
            for step in (_RUNS[0], _RUNS[-1]):
                _change(source, step)
                run()
                for key, end in ends.items():
                    yield f"{rows:,} rows, shop/{key}, {step}", run(select=f"shop/{key}"), in_postgres(*end)

    return {"Puppi": puppi}


def _change(source, run):
    status = "lost" if run == _RUNS[-1] else "new"
    source.sql(f"update events set status = '{status}' where id = 0 and status <> '{status}'")
