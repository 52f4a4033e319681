"""State machines that take the real engine and a naive model through the same seeded history."""

import random
from collections import Counter

import pyarrow.parquet as pq

from support import naive

VALUES = [1, 2, 3, 4, 5, 6, -1]


class History:
    """A state machine. `weights` gives the methods that are its steps, with how likely each is."""

    def __init__(self, project, db, seed):
        self.project, self.db, self.chance, self.naive = project, db, random.Random(seed), self.MODEL.Naive()

    def play(self, steps):
        self.write()
        self.begin()
        self.expect_agreement()
        while steps:
            (step,) = self.chance.choices(list(self.weights()), self.weights().values())
            # A step gives False if it has nothing to act on.
            if step() is not False:
                self.expect_agreement()
                steps -= 1

    def maybe(self, likelihood=0.5):
        return self.chance.random() < likelihood

    def write(self):
        # What is printed is the history so far, which pytest shows on a failure.
        print("code", self.naive.code, "feeds", self.naive.feeds)
        self.project.declare(self.MODEL.PIPELINE.format(factors=self.naive.code))
        self.project.feed(**self.naive.feeds)

    def command(self, *arguments, succeeds=True):
        print("puppi", *arguments)
        return self.project.json(*arguments, code=int(not succeeds))

    def expect_rows(self, columns, expected, *flags):
        sql = " union all ".join(f"select '{key}' as k, {columns} from {key.replace('/', '.')}" for key in expected)
        rows = [tuple(row.values()) for row in self.project.json("query", sql, *flags)]
        assert Counter(rows) == Counter((key, *row) for key in expected for row in expected[key])

    def target(self, key):
        if self.db:
            return self.db.sql(f"select * from dev_d.{key[2:]}")
        table = pq.read_table(self.project.root / f"out/dev_d/{key[2:]}.parquet")
        return [tuple(row.values()) for row in table.to_pylist()]


class Modes(History):
    """A graph with every mode, and every kind of destination."""

    MODEL, STORED, FEEDS = naive, tuple(key for key in naive.DEPS if key[0] != "d"), ("whole", "log", "keyed")

    def weights(self):
        changes = {self.change_data: 4, self.edit_code_and_checks: 2}
        return changes | {self.run_all: 2, self.run_some: 3, self.release: 2, self.rollback: 3, self.gc: 1}

    def begin(self):
        self.clock = 1
        if self.maybe():
            self.run(naive.DEPS)
        for id in (1, 2):
            self.put(self.FEEDS, id, id, 1)
            self.run(naive.DEPS)

    def put(self, names, id, v, later):
        self.clock += later
        feeds = self.naive.feeds
        for name in names:
            # The last change's bad rows are put right, and an even value takes a row out of the whole copy.
            rows = [row for row in feeds[name] if row[2] >= 0]
            row, first = (id, self.clock, v), name == "whole" and v % 2 == 0
            feeds[name] = [*rows, row] if name == "log" else naive.upserted(rows[first:], [row])
        self.write()

    def run(self, keys, *arguments, **how):
        expected = self.naive.run(keys, **how)
        report = self.command(
            "run", *arguments, succeeds=not {"failed", "blocked", "quarantined"} & set(expected.values())
        )
        for attempt in report["attempts"]:
            status = expected.pop(attempt["asset"])
            assert attempt["status"] in (("materialized", "unchanged") if status == "delivered" else (status,)), attempt
        assert not expected

    def id_of(self, key, version):
        return self.project.json("history", key)[::-1][self.naive.history[key].index(version)]["id"]

    def change_data(self):
        names = self.chance.sample(self.FEEDS, self.chance.randint(1, 3))
        self.put(names, self.chance.randint(1, 3), self.chance.choice(VALUES), self.chance.randint(0, 1))
        if self.maybe():
            self.run(naive.DEPS)

    def edit_code_and_checks(self):
        self.naive.code[self.chance.choice(list(self.naive.code))] = self.chance.randint(1, 2)
        self.naive.feeds["allowed"] = self.maybe(0.6)
        self.write()

    def run_all(self):
        force = self.maybe(0.4)
        self.run(naive.DEPS, *["--force"] * force, force=force)

    def run_some(self):
        key, onward, refresh = self.chance.choice(list(naive.DEPS)), self.maybe(), self.maybe()
        keys = self.naive.downstream(key) if onward else [key]
        self.run(keys, key + "+" * onward, *["--full-refresh"] * refresh, refresh=refresh)

    def release(self):
        if waiting := [(key, found) for key in self.STORED for found in self.naive.history[key] if not found.order]:
            key, version = self.chance.choice(waiting)
            self.command("release", key, self.id_of(key, version), succeeds=self.naive.release(key, version))
        return bool(waiting)

    def rollback(self):
        model = self.naive
        keys = [key for key in self.STORED if key in model.latest and key != "m/view"]
        if older := [(k, v) for k in keys for v in model.history[k] if v.order and v.order < model.latest[k].order]:
            key, version = self.chance.choice(older)
            to = [] if version is model.latest[key].parent else ["--to", self.id_of(key, version)]
            actions, reached = model.rollback(key, version)
            steps = self.command("rollback", key, *to, succeeds=reached)["steps"]
            assert {step["asset"]: step["action"] for step in steps} == actions
        return bool(older)

    def gc(self):
        self.naive.gc(self.STORED)
        self.command("gc")

    def expect_agreement(self):
        for key, asset in self.project.assets().items():
            # The model does not trace a rollback through rebuilt models. Their readers are stale either way.
            traced = "input_newer" not in asset["reasons"] or naive.DEPS[key][0][0] != "m"
            vague = set() if traced else {"rollback_unfinished"}
            assert set(asset["reasons"]) - vague == self.naive.reasons(key) - vague, key
        self.expect_rows("id, t, v", {key: found.rows for key, found in self.naive.latest.items()})
        for key, expected in self.naive.targets.items():
            assert sorted(self.target(key)) == expected, key
