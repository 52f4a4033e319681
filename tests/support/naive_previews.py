"""Previews in the naive model, and the state machine that opens, promotes and drops them while their base goes on."""

import copy
import types

from support import naive
from support.histories import Modes


class Base(naive.Naive):
    # The versions that an open preview began with.
    held = ()

    def gc(self, keys):
        for key in keys:
            before = self.history[key]
            super().gc([key])
            self.history[key] = [found for found in before if found in self.history[key] or found in self.held]


class Preview(naive.Naive):
    """It shares its base's versions, and changes none."""

    def __init__(self, base, code):
        self.base, self.code, self.feeds = base, code, copy.deepcopy(base.feeds)
        self.latest, self.consumed = dict(base.latest), dict(base.consumed)
        self.history = {key: [] for key in naive.DEPS}
        self.origin, self.origin_consumed = dict(base.latest), dict(base.consumed)
        # What the base has moved since, and the sources that it has read since.
        self.moved, self.read = set(), set()
        base.held = list(base.latest.values())

    def build(self, sources):
        roots = [*sources, *(key for key, code in self.code.items() if self.latest[key].code != code)]
        keys = {key for root in roots for key in self.downstream(root) if key[0] != "d"}
        made_from = {version: version.made_from for version in self.origin.values()}
        self.statuses = self.run(keys)
        for version, before in made_from.items():
            version.made_from = before
        return self.statuses

    def gc(self, keys):
        pass

    def promote(self):
        base, adopted = self.base, []
        own = {key for key in self.latest if self.latest[key] is not self.origin[key]}
        for key in (key for key in naive.DEPS if key in own or self.consumed.get(key) != self.origin_consumed.get(key)):
            deps = set(naive.DEPS[key])
            if not ({key, *deps} & self.moved or key in self.read or (deps & own) - set(adopted) or self.reasons(key)):
                adopted.append(key)
                version, inputs = self.latest[key], self.consumed[key]
                version.made_from = [*(each for each in version.made_from if each != inputs), inputs]
                base.history[key] = sorted({*base.history[key], version}, key=lambda each: each.number)
                base.latest[key], base.consumed[key] = version, inputs
        base.code = self.code
        return adopted


class Previews(Modes):
    MODEL = types.SimpleNamespace(Naive=Base, PIPELINE=naive.PIPELINE)
    preview = None

    def weights(self):
        if self.preview is None:
            return super().weights() | {self.open: 15}
        steps = {self.change_data: 2, self.run_some: 2, self.release: 1, self.rollback: 2, self.gc: 1}
        return steps | {self.promote: 6, self.drop: 1}

    def run(self, keys, *arguments, **how):
        history = {key: list(versions) for key, versions in self.naive.history.items()}
        super().run(keys, *arguments, **how)
        if self.preview:
            held = {key for key in keys for v in self.naive.history[key] if not v.order and v not in history[key]}
            self.preview.read |= {key for key in keys if key[0] == "s"} - held

    def in_preview(self, *arguments, succeeds=True):
        self.project.declare(naive.PIPELINE.format(factors=self.preview.code))
        report = self.command(*arguments, succeeds=succeeds)
        self.write()
        return report

    def open(self):
        # The model does not trace a rollback into a preview.
        if any("rollback_unfinished" in reasons for key, reasons in self.project.stale().items() if key[0] == "m"):
            return False
        self.naive.feeds["allowed"] = self.maybe(0.85)
        self.write()
        # A run of nothing makes the base's present code its deployment.
        self.run([], "--exclude", "*")
        edits = {key: self.chance.randint(1, 3) for key in self.chance.sample(list(self.naive.code), 2)}
        self.preview, sources = (
            Preview(self.naive, self.naive.code | edits),
            self.chance.sample(self.STORED[:3], self.maybe()),
        )
        expected = self.preview.build(sources)
        report = self.in_preview("preview", "fix", *sources, succeeds="quarantined" not in expected.values())
        assert {each["asset"]: each["status"] for each in report["run"]["attempts"]} == expected
        differing = {key for key, found in self.preview.latest.items() if found.rows != self.preview.origin[key].rows}
        assert {each["asset"] for each in report["diffs"]} == differing
        return True

    def promote(self):
        is_good = "quarantined" not in self.preview.statuses.values()
        report = self.in_preview("env", "promote", "fix", succeeds=is_good)
        if is_good:
            assert set(report["adopted"]) == set(self.preview.promote()), report
            self.write()
        self.drop()

    def drop(self):
        self.command("env", "drop", "fix", "--yes")
        self.preview, self.naive.held = None, ()

    def expect_agreement(self):
        super().expect_agreement()
        if preview := self.preview:
            preview.moved |= {key for key, found in self.naive.latest.items() if found is not preview.origin[key]}
            self.expect_rows("id, t, v", {key: found.rows for key, found in preview.latest.items()}, "--env", "fix")
