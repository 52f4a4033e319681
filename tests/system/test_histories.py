"""The real engine and a naive model go through the same seeded history, and must agree after each step."""

from collections import Counter
from unittest import mock

import pytest

from puppi.engine.execution import windows
from support import naive, naive_declarations, naive_partitions
from support.histories import VALUES, History, Modes
from support.naive_partitions import ALIGNED, DAYS, KEYS
from support.naive_previews import Previews
from support.seeds import LONG_SEEDS


class Partitions(History):
    """A graph with partitions by day and by key, their aligned downstreams, and readers of them all.

    The daily source runs only for days that are named, since a plain run of it would depend on today's date.
    """

    MODEL, STORED = naive_partitions, tuple(key for key in naive_partitions.DEPS if key[0] != "d")

    def weights(self):
        changes = {self.change_days: 4, self.change_keys: 3, self.change_knob: 1, self.edit_code: 1}
        runs = {self.run_days: 2, self.run_keys: 1, self.run_some: 2}
        return changes | runs | {self.release: 2, self.rollback: 5, self.gc: 1}

    def begin(self):
        self.run(["s/knob"])
        self.run(["s/day+"], DAYS[:1], backfill=True)
        self.run(["s/key+"])

    def run(self, selection, labels=None, *, backfill=False, force=False):
        keys = {key for each in selection for key in (self.naive.downstream(each[:-1]) if "+" in each else [each])}
        flags = [word for label in labels or () for word in ("--partition", label)]
        flags = ["--from", labels[0], "--to", labels[-1]] if backfill else flags
        expected = self.naive.run(keys, labels, backfill=backfill, force=force)
        succeeds = not naive_partitions.BROKEN & set(expected.values())
        report = self.command("run", *selection, *flags, *["--force"] * force, succeeds=succeeds)
        self.expect_statuses(
            {(each["asset"], each["partition"]): each["status"] for each in report["attempts"]}, expected
        )

    def expect_statuses(self, found, expected):
        assert found == expected

    def ids(self, key):
        """Return the id of each version, once the engine's history is seen to be the model's."""
        # Partitions are built in parallel, so only the order within each is known.
        found = sorted(self.project.json("history", key), key=lambda each: (str(each["partition"]), int(each["id"])))
        versions = sorted(self.naive.history(key), key=lambda version: str(version.label))
        assert [(each["partition"], each["status"] == "published", each["latest"]) for each in found] == [
            (version.label, bool(version.order), version in self.naive.latest[key].values()) for version in versions
        ], key
        return {version: each["id"] for version, each in zip(versions, found, strict=True)}

    def change(self, name, values):
        """Give one or two partitions new rows, or none, and put the last change's bad rows right."""
        chosen = self.chance.sample(values, self.chance.randint(1, 2))
        rows = [(p, v) for p, v in self.naive.feeds[name] if p not in chosen and v >= 0]
        rows += [(p, v) for p in chosen for v in self.chance.choices(VALUES, k=self.chance.choice([0, 1, 1, 2]))]
        self.naive.feeds[name] = rows
        self.write()
        return chosen

    def change_days(self):
        days = self.change("s_day", DAYS)
        if self.maybe(0.8):
            self.run(["s/day+" if self.maybe(0.8) else "s/day"], days)

    def change_keys(self):
        self.change("s_key", [None if key == "<null>" else key for key in KEYS])
        if self.maybe(0.8):
            self.run(["s/key+" if self.maybe(0.8) else "s/key"])

    def change_knob(self):
        self.naive.feeds["s_knob"] = [("knob", self.chance.randint(0, 2))]
        self.write()
        self.run(["s/knob+" if self.maybe() else "s/knob"])

    def edit_code(self):
        key = self.chance.choice(list(self.naive.code))
        self.naive.code[key] = 3 - self.naive.code[key]
        self.write()

    def run_days(self):
        first, last = sorted(self.chance.choices(range(len(DAYS)), k=2))
        selection = self.chance.choice(["s/day+", "s/day+", "s/day", "m/day+", "m/day"])
        self.run([selection], DAYS[first : last + 1], backfill=self.maybe(0.7), force=self.maybe(0.2))

    def run_keys(self):
        keys = self.chance.sample(KEYS, self.chance.randint(1, 2))
        self.run([self.chance.choice(["s/key+", "m/key+", "m/key"])], keys, force=self.maybe(0.2))

    def run_some(self):
        keys = [key for key in naive_partitions.DEPS if key != "s/day"]
        self.run(keys if self.maybe() else [self.chance.choice(keys) + "+" * self.maybe()], force=self.maybe(0.2))

    def release(self):
        if waiting := [(key, found) for key in self.STORED for found in self.naive.history(key) if not found.order]:
            key, version = self.chance.choice(waiting)
            self.command("release", key, self.ids(key)[version])
            self.naive.release(key, version)
        return bool(waiting)

    def rollback(self):
        # Sources come up more often, since their walks are the longest.
        key = self.chance.choice([*self.STORED, "s/day", "s/day", "s/key", "s/key"])
        latest, how = self.naive.latest[key], self.chance.choice(["last run", "partition", "version"])
        firsts = [label for label in latest if label and not latest[label].parent]
        if how == "last run":
            flags, moves = [], {version.label: version.parent for version in self.naive.last_changed(key)}
            if moves == dict.fromkeys(latest) or any(to and to.expired for to in moves.values()):
                assert "error" in self.command("rollback", key, succeeds=False)
                return True
        elif how == "partition" and len(latest) > 1 and firsts and self.chance.random() < 0.5:
            # Never the last one, since the model has no asset without partitions.
            label = self.chance.choice(sorted(firsts))
            flags, moves = ["--partition", label], {label: None}
        else:
            published = [version for version in self.naive.history(key) if version.order and version.label in latest]
            older = [version for version in published if version.order < latest[version.label].order]
            if how == "partition":
                older = [to for to in older if to.label and to is latest[to.label].parent]
            if not older:
                return False
            to = self.chance.choice(older)
            flags = ["--partition", to.label] if how == "partition" else ["--to", self.ids(key)[to]]
            moves = {to.label: to}
        actions, reached = self.naive.rollback(key, moves)
        steps = self.command("rollback", key, *flags, succeeds=reached)["steps"]
        assert {step["asset"]: step["action"] for step in steps} == actions
        return True

    def gc(self):
        self.naive.gc(self.STORED)
        self.command("gc")
        for key in self.STORED:
            version, id = self.chance.choice(list(self.ids(key).items()))
            assert Counter(self.project.tuples(key, "--at", id)) == Counter(version.rows), (key, id)

    def expect_agreement(self):
        model = self.naive

        def merged(reasons):
            return {"input_moved" if each in ("input_newer", "rollback_unfinished") else each for each in reasons}

        for key, asset in self.project.assets().items():
            verdicts = {label: model.reasons(key, label) for label in model.labels(key)}
            expected = set().union(*verdicts.values()) or ({"input_moved"} if model.orphans(key) else set())
            assert merged(asset["reasons"]) == expected, key
            if asset["partitions"]:
                found, labels = asset["partitions"], sorted(model.latest[key])
                assert (found["count"], found["first"], found["last"]) == (len(labels), labels[0], labels[-1]), key
            if key in ALIGNED:
                assert asset["partitions"]["stale"] == sum(map(bool, verdicts.values())), key
            # This holds the model itself to the promise: what is current would not change if it were built again.
            current = [label for label in verdicts if key[0] != "s" and not model.reasons(key, label, named=True)]
            assert all(model.is_as_if_rebuilt(key, label) for label in current), key
        self.expect_rows("p, v", {key: model.rows(key) for key in self.STORED})
        assert Counter(self.target("d/keys")) == Counter(model.rows("d/keys"))


class Windows(Partitions):
    """The same, with each asset's turn taken as if it had thousands of partitions."""

    def play(self, steps):
        with mock.patch.object(windows, "WINDOW", 1):
            super().play(steps)

    def expect_statuses(self, found, expected):
        # Settled partitions are not reported one by one.
        found, expected = (
            {unit: status for unit, status in each.items() if status != "skipped"} for each in (found, expected)
        )
        assert found == expected


class Declarations(History):
    """A source and a model whose mode, key, partitioning and storage keep changing. No version may be lost."""

    MODEL = naive_declarations

    def weights(self):
        return {self.change_data: 3, self.change_source: 3, self.change_model: 2, self.run: 3, self.gc: 1}

    def begin(self):
        self.clock, self.versions = 1, {}
        self.run()

    def change_data(self):
        self.clock += 1
        feeds, row = self.naive.feeds, (self.chance.randint(1, 3), self.clock, self.chance.choice(VALUES))
        # The source forgets some rows, so that what was loaded is the only copy.
        feeds["rows"] = naive.upserted(feeds["rows"][self.maybe() :], [row])
        self.write()
        self.run()

    def change_source(self):
        model, before = self.naive, self.naive.stored
        if self.maybe(0.7):
            model.kind = self.chance.choice(list(naive_declarations.SOURCES))
        else:
            model.storage = self.chance.choice(naive_declarations.STORAGES)
        self.write()
        self.run()
        if (model.stored.kind, model.stored.storage) != (before.kind, before.storage) and self.maybe(0.4):
            self.expect_agreement()
            model.kind, model.storage, model.stored = before.kind, before.storage, before
            self.write()
            self.command("rollback", "s/a")
            self.follow()

    def change_model(self):
        self.naive.model_form = self.chance.choice(["table", "view", "partitioned"])
        self.naive.model_storage = self.chance.choice(naive_declarations.STORAGES)
        self.write()

    def run(self):
        model, days = self.naive, self.chance.sample(naive_declarations.DAYS, self.chance.randint(1, 2))
        refresh = self.maybe(0.6 if model.is_refused() else 0.1)
        flags = [
            *(word for label in model.labels(days) for word in ("--partition", label)),
            *["--full-refresh"] * refresh,
        ]
        if model.is_refused() and not refresh:
            attempts = self.command("run", "s/a+", *flags, succeeds=False)["attempts"]
            assert [each["status"] for each in attempts] == ["failed", "blocked", "blocked"]
            assert "--full-refresh" in attempts[0]["error"]
            return
        model.load(days, refresh)
        self.command("run", "s/a", *flags)
        self.follow()

    def follow(self):
        model = self.naive
        self.command("run", "m/b+")
        assert self.project.stale() == {}
        self.expect_rows("id, t, v", {"m/b": model.stored.rows})
        assert sorted(self.target("d/c")) == model.stored.rows

    def gc(self):
        self.command("gc")
        for (key, id), rows in self.chance.sample(list(self.versions.items()), min(len(self.versions), 5)):
            assert self.project.tuples(key, "--at", id) == rows, (key, id)

    def expect_agreement(self):
        self.expect_rows("id, t, v", {"s/a": self.naive.stored.rows})
        listed = {(key, found["id"]) for key in ("s/a", "m/b") for found in self.project.json("history", key)}
        assert listed >= self.versions.keys()
        self.versions |= {
            (key, id): self.project.tuples(key, "--at", id) for key, id in sorted(listed - self.versions.keys())
        }


GRAPHS = {
    "modes": Modes,
    "partitions": Partitions,
    "windows": Windows,
    "declarations": Declarations,
    "previews": Previews,
}
SHORT = [(0, 15)]
LONG = [pytest.param(seed, 50, marks=pytest.mark.long) for seed in range(100, 100 + LONG_SEEDS)]


@pytest.mark.parametrize(("seed", "steps"), SHORT + LONG)
@pytest.mark.parametrize("graph", GRAPHS.values(), ids=GRAPHS)
def test_the_engine_agrees_with_a_naive_model(stored, connect, request, graph, seed, steps):
    connect("out", stored.kind)
    connect("other", "files")
    db = request.getfixturevalue("db") if stored.kind == "postgres" else None
    graph(stored, db, f"{stored.kind} {seed}").play(steps)
