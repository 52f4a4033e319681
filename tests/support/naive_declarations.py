"""What the engine should do while declarations change. It shares no code with the engine.

A source is read by a model, which is delivered. A row is (id, t, v), and the same rows suit every declaration.
"""

from dataclasses import dataclass, field

DAYS = ["2020-02-28", "2020-02-29"]
SOURCES = {
    "whole": {},
    "log": {"mode": "append", "cursor": "t"},
    "keyed": {"mode": "append", "cursor": "t", "primary_key": "id"},
    "day": {"partitioning": {"by": "time", "grain": "day"}},
    "hour": {"partitioning": {"by": "time", "grain": "hour"}},
    "key": {"partitioning": {"by": "key", "column": "id"}},
}
DELTAS, PERIODS = ("log", "keyed"), ("day", "hour")
STORAGES = ["warehouse", "other"]
PIPELINE = """
    SOURCE, MODEL = {factors}
    KEEP = {{"versions": 1000}}

    @source("s/a", schema=cols(id="integer", t="integer", v="integer"), retention=KEEP, **SOURCE)
    def a(ctx):
        start = getattr(ctx.partition, "start", None)
        rows = [row for row in fed() if not start or row[0] % 2 == start.day % 2]
        return [dict(zip(("id", "t", "v"), row)) for row in rows if row[1] >= (ctx.cursor_from or 0)]

    model("m/b", sql='select * from {{{{ input("s/a") }}}}', retention=KEEP, **MODEL)
    destination("d/c", from_="m/b", connection="out", write="replace")
"""


@dataclass
class Stored:
    """The source's rows by period, or under None, and the declaration that they were loaded under."""

    kind: str
    storage: str
    parts: dict = field(default_factory=dict)

    @property
    def rows(self):
        return sorted(row for rows in self.parts.values() for row in rows)


class Naive:
    def __init__(self):
        self.feeds = {"rows": [(1, 1, 1), (2, 1, 1)]}
        self.kind, self.storage, self.model_form, self.model_storage = "log", "warehouse", "table", "warehouse"
        self.stored = None

    @property
    def code(self):
        source, model = {**SOURCES[self.kind], "storage": self.storage}, {"storage": self.model_storage}
        if self.model_form == "view":
            model = {"mode": "view", "storage": self.storage}
        elif self.model_form == "partitioned":
            model["partitioning"] = source.get("partitioning", SOURCES["key"]["partitioning"])
        return source, model

    def labels(self, days):
        return [day + "T00" * (self.kind == "hour") for day in days] if self.kind in PERIODS else []

    def is_refused(self):
        was = self.stored
        if was is None or (was.kind, was.storage) == (self.kind, self.storage):
            return False
        return was.kind in DELTAS + PERIODS or self.kind in DELTAS

    def load(self, days, refresh):
        was, feed = self.stored, self.feeds["rows"]
        held = was.parts if was and was.kind == self.kind else {}
        if self.kind in PERIODS:
            # A move to another storage takes every period.
            days = {*days, *(held if held and was.storage != self.storage else ())}
            parts = held | {day: [row for row in feed if row[0] % 2 == int(day[-2:]) % 2] for day in days}
        elif self.kind in DELTAS and held and not refresh:
            watermark = max(t for _, t, _ in held[None])
            rows = held[None] + [row for row in feed if row[1] >= watermark and row not in held[None]]
            parts = {None: list({row[0]: row for row in rows}.values()) if self.kind == "keyed" else rows}
        else:
            parts = {None: list(feed)}
        self.stored = Stored(self.kind, self.storage, parts)
