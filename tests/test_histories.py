"""The real engine and a naive model go through the same random history, and must agree after each step."""

import tempfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from support.naive import DEPS, PIPELINE, Naive, upserted
from support.projects import Pipeline

IDS, VALUES = st.integers(1, 3), st.sampled_from([1, 2, 3, 4, 5, 6, -1])
KEYS = st.sampled_from(list(DEPS))
STORED = [key for key in DEPS if key[0] != "d"]


class History(RuleBasedStateMachine):
    def __init__(self, folder, postgres):
        super().__init__()
        self.project, self.naive = Pipeline(Path(tempfile.mkdtemp(dir=folder))), Naive()
        self.db, self.clock, self.checked = postgres and postgres.sibling(), 1, False
        for name in ("warehouse", "out"):
            self.project.connect(
                name, *(("postgres", self.db.config, self.db.secrets) if self.db else ("filesystem", {"root": name}))
            )
        self.write()

    def write(self):
        self.project.declare(PIPELINE.format(factors=self.naive.code))
        self.project.feed(**self.naive.feeds)

    def command(self, *arguments, succeeds):
        self.checked = False
        return self.project.json(*arguments, code=int(not succeeds))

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

    @initialize(empty=st.booleans())
    def first_runs(self, empty):
        if empty:
            self.run(DEPS)
        for id in (1, 2):
            self.change_data(["whole", "log", "keyed"], id, id, 1, True)

    @rule(
        names=st.lists(st.sampled_from(["whole", "log", "keyed"]), min_size=1, unique=True),
        id=IDS,
        v=VALUES,
        later=st.integers(0, 1),
        run=st.booleans(),
    )
    def change_data(self, names, id, v, later, run):
        self.clock += later
        feeds = self.naive.feeds
        for name in names:
            # The last change's bad rows are put right, and an even value takes a row out of the whole copy.
            rows = [row for row in feeds[name] if row[2] >= 0]
            row = (id, self.clock, v)
            feeds[name] = [*rows, row] if name == "log" else upserted(rows[name == "whole" and v % 2 == 0 :], [row])
        self.write()
        if run:
            self.run(DEPS)

    @rule(
        key=st.sampled_from(["m/keyed", "m/log", "m/view", "m/table"]), factor=st.integers(1, 2), allowed=st.booleans()
    )
    def edit_code_and_checks(self, key, factor, allowed):
        self.naive.code[key], self.naive.feeds["allowed"], self.checked = factor, allowed, False
        self.write()

    @rule(force=st.booleans())
    def run_all(self, force):
        self.run(DEPS, *["--force"] * force, force=force)

    @rule(key=KEYS, onward=st.booleans(), refresh=st.booleans())
    def run_some(self, key, onward, refresh):
        keys = self.naive.downstream(key) if onward else [key]
        self.run(keys, key + "+" * onward, *["--full-refresh"] * refresh, refresh=refresh)

    @rule(choice=st.integers(0, 20))
    def release(self, choice):
        if waiting := [(key, found) for key in STORED for found in self.naive.history[key] if not found.order]:
            key, version = waiting[choice % len(waiting)]
            self.command("release", key, self.id_of(key, version), succeeds=self.naive.release(key, version))

    @rule(choice=st.integers(0, 40))
    def rollback(self, choice):
        naive = self.naive
        keys = [key for key in naive.latest if key != "m/view"]
        if older := [(k, v) for k in keys for v in naive.history[k] if v.order and v.order < naive.latest[k].order]:
            key, version = older[choice % len(older)]
            to = [] if version is naive.latest[key].parent else ["--to", self.id_of(key, version)]
            actions, reached = naive.rollback(key, version)
            steps = self.command("rollback", key, *to, succeeds=reached)["steps"]
            assert {step["asset"]: step["action"] for step in steps} == actions

    @rule()
    def gc(self):
        self.naive.gc(STORED)
        self.command("gc", succeeds=True)

    @invariant()
    def tables_and_verdicts_agree(self):
        if self.checked:
            return
        self.checked, naive = True, self.naive
        for key, asset in self.project.assets().items():
            # The model does not trace a rollback through rebuilt models. Their readers are stale either way.
            vague = {"rollback_unfinished"} if "input_newer" in asset["reasons"] and DEPS[key][0][0] == "m" else set()
            assert set(asset["reasons"]) - vague == naive.reasons(key) - vague, key
        sql = " union all ".join(f"select '{key}' as k, id, t, v from {key.replace('/', '.')}" for key in naive.latest)
        rows = [tuple(row.values()) for row in self.project.json("query", sql)]
        assert sorted(rows) == sorted((key, *row) for key, found in naive.latest.items() for row in found.rows)
        for key, expected in naive.targets.items():
            if self.db:
                found = self.db.sql(f"select id, t, v from dev_d.{key[2:]}")
            else:
                found = [
                    tuple(row.values())
                    for row in pq.read_table(self.project.root / f"out/dev_d/{key[2:]}.parquet").to_pylist()
                ]
            assert sorted(found) == expected, key


@pytest.mark.parametrize("kind", ["files", "postgres"])
def test_the_engine_agrees_with_a_naive_model(tmp_path, request, kind):
    postgres = request.getfixturevalue("postgres") if kind == "postgres" else None
    examples, steps = 2, 8
    chosen = settings(
        max_examples=examples,
        stateful_step_count=steps,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: History(tmp_path, postgres), settings=chosen)
