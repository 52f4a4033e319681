"""Runs that follow a first one, and copies of a Postgres table to Postgres."""

import functools

from loads import DICTS, MILLION, TABLE, database, filled, in_postgres, run_puppi, run_script, stored

_RUNS = ("first run", "the same again", "the same a third time", "one row changed")
_KEYED = TABLE.replace('connection="db"', 'connection="db", mode="append", cursor="created", primary_key="id"')
_DELIVERED = f"""{TABLE}
    from puppi import destination, model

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
        for run in _RUNS:
            changed = rows // 2 if run == _RUNS[-1] else -1
            yield f"{rows:,} dicts to {kind}, {run}", run_puppi(tools, place, DICTS, rows, changed, **storage)

    return {"Puppi": _landing(kind, admin, load)}


def table_again(kind, tools, admin):
    rows = 2 * tools.scale * MILLION
    source = filled(admin, rows)

    def load(place, storage):
        for run in _RUNS:
            status = "lost" if run == _RUNS[-1] else "new"
            source.sql(f"update events set status = '{status}' where id = 0 and status <> '{status}'")
            yield f"{rows:,} Postgres rows to {kind}, {run}", run_puppi(tools, place, TABLE, db=source, **storage)

    return {"Puppi": _landing(kind, admin, load)}


def keyed(kind, tools, admin):
    rows = 2 * tools.scale * MILLION
    source = filled(admin, rows)

    def load(pipeline, place, storage):
        yield f"{rows:,} Postgres rows to {kind}", run_puppi(tools, place, pipeline, db=source, **storage)

    return {
        name: _landing(kind, admin, functools.partial(load, pipeline))
        for name, pipeline in (("Puppi", TABLE), ("Puppi, cursor and key", _KEYED))
    }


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
    """A stored table goes on to another Postgres, as a model's input and as a destination's."""
    rows = 2 * tools.scale * MILLION
    source = filled(admin, rows)

    def puppi(place):
        with database(admin) as db, database(admin) as other:
            for key, table in (("events", "dev_shop.events"), ("copy", "dev_shop.copy"), ("out", "public.out")):
                bound = {"db": source, "warehouse": db, "other": other}
                measure = run_puppi(tools, place, _DELIVERED, select=f"shop/{key}", **bound)
                yield f"{rows:,} rows, shop/{key}", measure, in_postgres(db if key == "events" else other, table)

    return {"Puppi": puppi}
