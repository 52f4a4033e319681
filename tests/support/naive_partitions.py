"""What the engine should do with partitions, with every version a list in memory. It shares no code with the engine.

An asset is a dict of partitions, and one that has no partitions is a dict with the single label None. A row is (p, v).
The days are long past, so each has closed by the time it runs.
"""

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, field

KEPT, QUARANTINED_KEPT = 3, 3
DAYS = ["2020-02-27", "2020-02-28", "2020-02-29", "2020-03-01"]
KEYS = ["a", "b", "c", "<null>"]
DEPS = {
    "s/knob": [],
    "s/day": [],
    "m/day": ["s/day", "s/knob"],
    "m/days": ["m/day"],
    "m/split": ["m/days"],
    "s/key": [],
    "m/key": ["s/key"],
    "m/keys": ["m/key", "s/knob"],
    "d/keys": ["m/key"],
}
ALIGNED = {"m/day": "s/day", "m/key": "s/key"}
SPLIT = ("s/key", "m/split")
CHECKED = ("s/day", "m/day", "s/key", "m/key")
PIPELINE = """
    K = {factors}
    DAY, KEY = {{"by": "time", "grain": "day"}}, {{"by": "key", "column": "p"}}
    ROW, KEEP = cols(p="string|null", v="integer"), {{"versions": 3}}
    GOOD = [check("accepted_values", column="v", values=range(10))]

    def reading(name):
        return lambda ctx: [{{"p": p, "v": v}} for p, v in fed(name) if name != "s_day" or p == ctx.partition.key]

    def sql(key, text, **fields):
        text = text.replace("K", str(K[key])).replace("<", '{{{{ input("').replace(">", '") }}}}')
        model(key, sql=text, retention=KEEP, **fields)

    source("s/knob", schema=ROW, retention=KEEP, run=reading("s_knob"))
    source("s/day", schema=ROW, retention=KEEP, partitioning=DAY, checks=GOOD, run=reading("s_day"))
    sql("m/day", "select d.p, d.v * K + k.v as v from <s/day> d, <s/knob> k", partitioning=DAY, checks=GOOD)
    sql("m/days", "select p, max(v) + K as v from <m/day> d group by p")
    sql("m/split", "select 'r' || abs(v) % 3 as p, v * K as v from <m/days> d", partitioning=KEY)
    source("s/key", schema=ROW, retention=KEEP, partitioning=KEY, checks=GOOD, run=reading("s_key"))
    sql("m/key", "select p, max(v) * K as v from <s/key> s group by p", partitioning=KEY, checks=GOOD)
    sql("m/keys", "select m.p, m.v + k.v * K as v from <m/key> m, <s/knob> k")
    destination("d/keys", from_="m/key", connection="out", write="replace")
"""
BROKEN = {"blocked", "quarantined"}
_numbers = itertools.count(1)


@dataclass(eq=False)
class Version:
    label: str | None
    rows: list
    code: int
    run: int
    # Each set of inputs that is known to give these rows. An input is the set of versions that was read.
    made_from: list
    parent: "Version | None" = None
    number: int = field(default_factory=lambda: next(_numbers))
    # Its place among publications. A quarantined version has none.
    order: int | None = None
    rolled_back: bool = False
    # Removed by retention.
    expired: bool = False


def label_of(row):
    return "<null>" if row[0] is None else row[0]


def _greatest(rows):
    return {p: max(v for other, v in rows if other == p) for p, _ in rows}.items()


class Naive:
    def __init__(self):
        self.feeds = {"s_knob": [("knob", 0)], "s_day": [(DAYS[0], 1)], "s_key": [("a", 1)]}
        self.code = {key: 1 for key in DEPS if key[0] == "m"}
        self.latest, self.consumed = defaultdict(dict), defaultdict(dict)
        self._versions, self._run = defaultdict(list), 0
        # For an asset that is split by key: the code and inputs of its last build, while no partition of it is missing.
        self._complete = {}

    def downstream(self, key):
        found = [key]
        for each, deps in DEPS.items():
            found += [each] * bool(set(deps) & set(found))
        return found

    def history(self, key):
        return [version for version in self._versions[key] if not version.expired]

    def rows(self, key):
        return [row for version in self.latest[key].values() for row in version.rows]

    def labels(self, key):
        """Return the partitions that a plain run judges."""
        return list(self.latest[ALIGNED[key]]) if key in ALIGNED else [None]

    def orphans(self, key):
        return set(self.latest[key]) - set(self.labels(key)) if key in ALIGNED else set()

    def reasons(self, key, label, *, named=False):
        """Return why it is stale. `input_moved` stands for both `input_newer` and `rollback_unfinished`."""
        if key[0] == "s":
            return set()
        found = {"input_moved"} if self._moved(key, label, named) else set()
        if any(code != self.code.get(key) for code, _ in self._builds(key, label)):
            found.add("definition_changed")
        built = key in self._complete if key in SPLIT else label in self.latest[key]
        return found or (set() if built else {"never_materialized"})

    def is_as_if_rebuilt(self, key, label):
        held = self.latest[key][label].rows if key in ALIGNED else self.rows(key)
        return Counter(held) == Counter(self._produce(key, label, self._inputs(key, label)))

    def run(self, keys, labels=None, *, backfill=False, force=False):
        """Return the status of each (asset, partition)."""
        self._run, statuses = next(_numbers), {}
        for key in (key for key in DEPS if key in keys):
            if self._is_blocked(key, statuses):
                statuses[key, None] = "blocked"
                continue
            self._remove(key, self.orphans(key))
            held = {label for (dep, label), status in statuses.items() if dep == ALIGNED.get(key) and status in BROKEN}
            chosen = labels if labels and key in ("s/day", *ALIGNED) else self.labels(key)
            for label in {*chosen, *held}:
                resumed = backfill and key == "s/day" and label in self.latest[key]
                if label in held or not all(self._inputs(key, label).values()):
                    statuses[key, label] = "blocked"
                elif force or (not resumed if key[0] == "s" else self.reasons(key, label, named=bool(labels))):
                    statuses |= self._build(key, label, force)
                else:
                    statuses |= {(key, each): "skipped" for each in (self.latest[key] if key in SPLIT else [label])}
        self._tidy(statuses)
        return statuses

    def release(self, key, version):
        version.order, version.parent = next(_numbers), self.latest[key].get(version.label)
        self._point(key, version, version.made_from[-1])

    def last_changed(self, key):
        """Return the latests that a rollback leaves if it is given no choice."""
        newest = max(self.latest[key].values(), key=lambda version: version.order)
        return [version for version in self.latest[key].values() if version.run == newest.run]

    def rollback(self, key, moves):
        """Move each label to a version, or remove it. Return each asset's action, and whether the walk reached all."""
        self._run, statuses = next(_numbers), {}
        for label, to in moves.items():
            for version in self._versions[key]:
                if version.label == label and version.order and (not to or version.order >= to.order):
                    version.rolled_back = version is not to
            if to:
                inputs = self._inputs(key, label)
                self._point(key, to, inputs if inputs in to.made_from else to.made_from[-1])
            else:
                self._remove(key, [label])
        walked, actions = self.downstream(key), {key: "repointed"}
        for each in walked[1:]:
            if self._is_blocked(each, statuses):
                actions[each], statuses[each, None] = "kept", "blocked"
            else:
                actions[each] = self._follow(each, set(walked), statuses)
        self._tidy(statuses)
        return actions, not BROKEN & set(statuses.values())

    def gc(self, keys):
        for key in keys:
            for label in {version.label for version in self.history(key)}:
                latest = self.latest[key].get(label)
                others = [found for found in self.history(key) if found.label == label and found is not latest]
                published = [found for found in others if found.order]
                published.sort(key=lambda v: (not latest or v is not latest.parent, v.rolled_back, -v.order))
                quarantined = [found for found in others if not found.order]
                for version in published[KEPT - bool(latest) :] + quarantined[:-QUARANTINED_KEPT]:
                    version.expired = True

    def _tidy(self, statuses):
        self.gc({key for (key, _), status in statuses.items() if status in ("materialized", "quarantined")})

    def _inputs(self, key, label):
        return {
            dep: frozenset(v for v in self.latest[dep].values() if dep != ALIGNED.get(key) or v.label == label)
            for dep in DEPS[key]
        }

    def _builds(self, key, label):
        """Return the code and the inputs behind each latest that one attempt would replace."""
        labels = [each for each in self.latest[key] if key in SPLIT or each == label]
        found = [(self.latest[key][each].code, self.consumed[key][each]) for each in labels]
        return found + ([self._complete[key]] if key in self._complete else [])

    def _moved(self, key, label, named=False):
        inputs, found = self._inputs(key, label), set()
        for _, consumed in self._builds(key, label):
            for dep in (dep for dep in inputs if inputs[dep] != consumed[dep]):
                # A closed day follows its unpartitioned input only when it is asked for, or to leave undone rows.
                if (key, dep) == ("m/day", "s/knob") and not named:
                    (now,), (read,) = inputs[dep], consumed[dep]
                    if now.order > read.order and not read.rolled_back:
                        continue
                found.add(dep)
        return found

    def _is_blocked(self, key, statuses):
        whole = set(DEPS[key]) - {ALIGNED.get(key)}
        return any(dep in whole and status in BROKEN for (dep, _), status in statuses.items())

    def _point(self, key, version, inputs):
        self.latest[key][version.label], self.consumed[key][version.label] = version, inputs

    def _remove(self, key, labels):
        for label in labels:
            del self.latest[key][label]
            self._complete.pop(key, None)

    def _follow(self, key, walked, statuses):
        """Take one asset through a rollback's walk, and return its action."""
        action = "repointed" if self.orphans(key) else "kept"
        self._remove(key, self.orphans(key))
        for label in [None] if key in SPLIT else list(self.latest[key]):
            if not self._moved(key, label) & walked:
                continue
            inputs = self._inputs(key, label)
            fitting = [found for found in self.history(key) if found.order and inputs in found.made_from]
            fitting.sort(key=lambda found: (found.code == self.code.get(key), not found.rolled_back, found.number))
            best = {found.label: found for found in fitting if key in SPLIT or found.label == label}
            if key[0] != "d" and set(best) == set(self.latest[key] if key in SPLIT else [label]):
                for found in best.values():
                    self._point(key, found, inputs)
                if key in self._complete:
                    self._complete[key] = self._complete[key][0], inputs
                action = "rebuilt" if action == "rebuilt" else "repointed"
            else:
                statuses |= self._build(key, label, False)
                action = "rebuilt"
        return action

    def _build(self, key, label, force):
        inputs = self._inputs(key, label)
        rows = self._produce(key, label, inputs)
        parts = {label: rows}
        if key in SPLIT:
            labels = {*self.latest[key], *map(label_of, rows)}
            parts = {each: [row for row in rows if label_of(row) == each] for each in labels}
            self._complete[key] = self.code.get(key), inputs
        return {(key, each): self._write(key, each, parts[each], inputs, force) for each in parts}

    def _write(self, key, label, rows, inputs, force):
        latest, code = self.latest[key].get(label), self.code.get(key)
        if latest and not force and (latest.code, Counter(latest.rows)) == (code, Counter(rows)):
            latest.made_from.append(inputs)
            self._point(key, latest, inputs)
            return "unchanged"
        self._versions[key].append(version := Version(label, rows, code, self._run, [inputs]))
        if key in CHECKED and any(v not in range(10) for _, v in rows):
            return "quarantined"
        self.release(key, version)
        return "materialized"

    def _produce(self, key, label, inputs):
        if key[0] == "s":
            return [row for row in self.feeds[key.replace("/", "_")] if key != "s/day" or row[0] == label]
        rows, *others = ([row for version in inputs[dep] for row in version.rows] for dep in DEPS[key])
        k, knob = self.code.get(key), others[0][0][1] if others else None
        return {
            "m/day": lambda: [(p, v * k + knob) for p, v in rows],
            "m/days": lambda: [(p, v + k) for p, v in _greatest(rows)],
            "m/split": lambda: [(f"r{abs(v) % 3}", v * k) for _, v in rows],
            "m/key": lambda: [(p, v * k) for p, v in _greatest(rows)],
            "m/keys": lambda: [(p, v + knob * k) for p, v in rows],
            "d/keys": lambda: rows,
        }[key]()
