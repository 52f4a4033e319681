"""What the engine should do, with every version a list in memory. It shares no code with the engine."""

import itertools
from collections import Counter
from dataclasses import dataclass, field

KEPT, QUARANTINED_KEPT = 3, 3
DEPS = {
    "s/whole": [],
    "s/log": [],
    "s/keyed": [],
    "m/keyed": ["s/keyed"],
    "m/log": ["s/log", "s/whole"],
    "m/view": ["m/keyed"],
    "m/table": ["m/view", "s/whole"],
    "d/replace": ["m/table"],
    "d/merge": ["m/keyed"],
    "d/mirror": ["s/whole"],
    "d/append": ["m/log"],
    "d/copies": ["s/whole"],
}
PIPELINE = """
    K = {factors}
    ROW, KEEP = cols(id="integer", t="integer", v="integer"), {{"versions": 3}}
    GOOD = [check("accepted_values", column="v", values=range(10))]
    ALLOWED = [check(lambda ctx: fed("allowed"))]

    def reading(name):
        return lambda ctx: [dict(zip(("id", "t", "v"), row)) for row in fed(name) if row[1] >= (ctx.cursor_from or 0)]

    def sql(key, text, **fields):
        text = text.replace("K", str(K[key])).replace("<", '{{{{ ').replace(">", ' }}}}')
        model(key, sql=text, retention=KEEP, **fields)

    source("s/whole", schema=ROW, retention=KEEP, checks=GOOD, run=reading("whole"))
    source("s/log", schema=ROW, retention=KEEP, mode="append", cursor="t", run=reading("log"))
    source("s/keyed", schema=ROW, retention=KEEP, mode="append", cursor="t", primary_key="id", checks=GOOD,
           run=reading("keyed"))
    sql("m/keyed", 'select id, 0 as t, v * K as v from <delta("s/keyed")>',
        mode="incremental", cursor="s/keyed", primary_key="id", checks=ALLOWED)
    sql("m/log", 'select id, t, v * K + (select count(*) from <input("s/whole")>) as v from <delta("s/log")>',
        mode="incremental", cursor="s/log")
    sql("m/view", 'select id, t, v + K as v from <input("m/keyed")>', mode="view")
    sql("m/table", 'select id, K as t, v % 2 as v from <input("m/view")> union all select * from <input("s/whole")>',
        checks=ALLOWED)
    destination("d/replace", from_="m/table", connection="out", write="replace")
    destination("d/merge", from_="m/keyed", connection="out", write="merge")
    destination("d/mirror", from_="s/whole", connection="out", write="merge", primary_key="id", delete_missing=True)
    destination("d/append", from_="m/log", connection="out", write="append")
    destination("d/copies", from_="s/whole", connection="out", write="append")
"""
_numbers = itertools.count(1)


@dataclass(eq=False)
class Version:
    rows: list
    code: int = 0
    # For tables of deltas: the stream's number, and then each delta's number and rows.
    deltas: tuple = ()
    is_delta: bool = False
    parent: "Version | None" = None
    made_from: list = field(default_factory=list)
    number: int = field(default_factory=lambda: next(_numbers))
    order: int | None = None
    rolled_back: bool = False
    undone: bool = False

    def extends(self, earlier):
        return self.deltas[: len(earlier.deltas)] == earlier.deltas

    def since(self, earlier):
        return [row for _, rows in self.deltas[len(earlier.deltas) if earlier else 1 :] for row in rows]


def upserted(rows, more):
    return sorted({row[0]: row for row in [*rows, *more]}.values())


class Naive:
    def __init__(self):
        self.feeds = {"whole": [], "log": [], "keyed": [], "allowed": True}
        self.code = {key: 1 for key in DEPS if key[0] == "m"}
        self.history = {key: [] for key in DEPS}
        self.latest, self.consumed, self.targets, self._delivered = {}, {}, {}, {}
        # The rows of each copy that d/copies has appended, and of those of them that were rolled back.
        self._copies, self._undone = [], []

    def downstream(self, key):
        found = [key]
        for each, deps in DEPS.items():
            found += [each] * bool(set(deps) & set(found))
        return found

    def reasons(self, key):
        if key not in self.consumed:
            return set() if key[0] == "s" else {"never_materialized"}
        found = set()
        if key in self.code and self.latest[key].code != self.code[key]:
            found.add("definition_changed")
        for dep, read in self.consumed[key].items():
            if self.latest[dep].order > read.order:
                found.add("input_newer")
            if self.latest[dep] is not read and (self.latest[dep].order < read.order or read.undone):
                found.add("rollback_unfinished")
        return found

    def run(self, keys, *, force=False, refresh=False):
        statuses = {}
        for key in (key for key in DEPS if key in keys):
            if self._is_blocked(key, statuses):
                statuses[key] = "blocked"
            elif force or refresh or key[0] == "s" or self.reasons(key):
                statuses[key] = self._build(key, force or refresh, refresh)
            else:
                statuses[key] = "skipped"
        self.gc(key for key, status in statuses.items() if status in ("materialized", "quarantined"))
        return statuses

    def release(self, key, version):
        if version.is_delta and version.parent is not self.latest.get(key):
            return False
        self._publish(key, version)
        return True

    def rollback(self, key, to):
        """Gives each asset's action, and whether the walk reached them all."""
        for version in self.history[key]:
            version.rolled_back = version is not to and (version.rolled_back or (version.order or 0) > to.order)
        self._go_back(key, to)
        walked, actions, statuses = self.downstream(key), {key: "repointed"}, {}
        for each in walked[1:]:
            actions[each], inputs = "kept", self._inputs(each)
            moved = [dep for dep, read in self.consumed.get(each, {}).items() if read is not inputs[dep]]
            if any(statuses.get(dep) in ("blocked", "quarantined") for dep in DEPS[each]):
                statuses[each] = "blocked"
            elif set(moved) & set(walked) and each not in ("d/append", "d/copies"):
                fitting = [found for found in self.history[each] if found.order and inputs in found.made_from]
                if fitting:
                    self._go_back(
                        each, min(fitting, key=lambda v: (v.code != self.code[each], v.rolled_back, -v.number))
                    )
                else:
                    statuses[each] = self._build(each, False, False)
                actions[each] = "repointed" if fitting and each != "m/view" else "rebuilt"
        self.gc(each for each, status in statuses.items() if status in ("materialized", "quarantined"))
        return actions, not {"blocked", "quarantined"} & set(statuses.values())

    def gc(self, keys):
        for key in keys:
            others = [found for found in self.history[key] if found is not self.latest.get(key)]
            published = [found for found in others if found.order]
            published.sort(key=lambda found: (found is not self.latest[key].parent, found.rolled_back, -found.order))
            doomed = published[KEPT - 1 :] + [found for found in others if not found.order][:-QUARANTINED_KEPT]
            self.history[key] = [found for found in self.history[key] if found not in doomed]

    def _inputs(self, key):
        return {dep: self.latest.get(dep) for dep in DEPS[key]}

    def _is_blocked(self, key, statuses):
        return any(
            statuses.get(dep) in ("failed", "blocked", "quarantined") or dep not in self.latest for dep in DEPS[key]
        )

    def _go_back(self, key, to):
        for version in self.history[key] + [read[key] for read in self.consumed.values() if key in read]:
            version.undone = version is not to and (version.undone or (version.order or 0) > to.order)
        inputs = self._inputs(key)
        self.latest[key], self.consumed[key] = to, inputs if inputs in to.made_from else to.made_from[-1]

    def _publish(self, key, version):
        version.order, version.parent = next(_numbers), self.latest.get(key)
        self.latest[key], self.consumed[key] = version, version.made_from[-1]

    def _build(self, key, forced, refresh):
        inputs, latest = self._inputs(key), self.latest.get(key)
        if key[0] == "d":
            return self._deliver(key, *inputs.values(), refresh)
        version, added = self._produce(key, inputs, None if refresh else latest)
        version.code, version.parent, version.made_from = self.code.get(key, 0), latest, [inputs]
        if latest and not forced and key != "m/view" and (latest.code, latest.rows) == (version.code, version.rows):
            latest.made_from = [*(each for each in latest.made_from if each != inputs), inputs]
            self.consumed[key] = inputs
            return "unchanged"
        self.history[key].append(version)
        if key in ("m/keyed", "m/table") and not self.feeds["allowed"]:
            return "quarantined"
        if key in ("s/whole", "s/keyed") and any(v < 0 for _, _, v in added):
            return "quarantined"
        self._publish(key, version)
        return "materialized"

    def _produce(self, key, inputs, base):
        k = self.code.get(key)
        if key in ("s/whole", "m/view", "m/table"):
            rows = self.feeds["whole"]
            if key == "m/view":
                rows = [(id, t, v + k) for id, t, v in inputs["m/keyed"].rows]
            elif key == "m/table":
                rows = [(id, k, abs(v) % 2 * (-1 if v < 0 else 1)) for id, _, v in inputs["m/view"].rows] + inputs[
                    "s/whole"
                ].rows
            return Version(sorted(rows)), rows
        if key[0] == "s":
            watermark = max((t for _, t, _ in base.rows), default=0) if base else 0
            rows = [row for row in self.feeds[key[2:]] if row[1] >= watermark]
            rows = list((Counter(rows) - Counter(base.rows if base else [])).elements())
        else:
            upstream, read = inputs[DEPS[key][0]], self.consumed.get(key, {}).get(DEPS[key][0])
            if base and (self.reasons(key) - {"input_newer"} or not upstream.extends(read)):
                base = None
            rows = upstream.since(read if base else None)
            if key == "m/log":
                rows = [(id, t, v * k + len(inputs["s/whole"].rows)) for id, t, v in rows]
            else:
                rows = [
                    (id, 0, v * k) for id, _, v in upserted([], rows) if not base or (id, 0, v * k) not in base.rows
                ]
        held, deltas = (base.rows, base.deltas) if base else ([], (next(_numbers),))
        whole = upserted(held, rows) if "keyed" in key else sorted(held + rows)
        return Version(whole, deltas=deltas + ((next(_numbers), rows),) * bool(rows), is_delta=bool(base)), rows

    def _is_new_copy(self, key, rows, last):
        if last and last.rows == rows:
            return False
        if last and (rows in self._undone or (rows in self._copies and "rollback_unfinished" in self.reasons(key))):
            since = self._copies[len(self._copies) - self._copies[::-1].index(rows) :]
            self._undone = [each for each in self._undone if each != rows] + since
            return False
        self._copies, self._undone = [*(self._copies if last else ()), rows], []
        return True

    def _deliver(self, key, upstream, refresh):
        last = None if refresh else self._delivered.get(key)
        held = self.targets[key] if last else []
        if key == "d/append":
            if last and not upstream.extends(last):
                return "failed"
            self.targets[key] = sorted(held + upstream.since(last))
        elif key == "d/copies":
            self.targets[key] = sorted(held + upstream.rows) if self._is_new_copy(key, upstream.rows, last) else held
        else:
            self.targets[key] = upserted(held, upstream.rows) if key == "d/merge" else upstream.rows
        self._delivered[key], self.consumed[key] = upstream, self._inputs(key)
        return "delivered"
