"""Each of the Publisher's verbs is a compare-and-swap under the lock, on a real state."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import puppi
from puppi import PuppiError
from puppi.discovery import Plugins
from puppi.engine.hosting.host import Host
from puppi.engine.versions.candidates import Candidate, Confirmation
from puppi.engine.versions.publisher import Publisher
from puppi.project.enums import Role
from puppi.spi.sessions import Storages
from puppi.state.records import partition_set_of, scheme_of
from support.records import BY_KEY, content, source
from support.servers import wait_for

A, SPLIT = source(), source(partitioning=BY_KEY)
SCHEME = scheme_of(SPLIT)


class Names:
    """A storage that keeps only a mark, and the datasets that a stable name reads. That can fail at either end."""

    def __init__(self):
        self.reads, self.fails, self.mark = None, None, None

    @contextlib.contextmanager
    def publish(self, name, table):
        if self.fails == "entry":
            raise PuppiError("The name is in use.")
        yield
        if self.fails == "exit":
            raise PuppiError("The connection was cut.")
        self.reads = table and sorted(part.dataset for part in table.parts)

    def read_mark(self, name):
        return self.mark

    def write_mark(self, name, text):
        self.mark = text

    def close(self):
        pass


class LockedAsset:
    def __init__(self, workspace, lock):
        self.workspace, self.lock, self.names = workspace, lock, Names()

    @property
    def state(self):
        return self.workspace.store.states(["s/a"])["s/a"]

    def latests(self):
        return {label: latest.materialization.id for label, latest in self.state.latests.items()}

    def publisher(self):
        return Publisher(
            self.workspace, self.lock, Storages(lambda *_: self.names, lambda _: False), self.state, Role.SOURCE
        )

    def kept(self, number):
        return next(found for found in self.workspace.history("s/a") if found.id == number), {}


def candidate(number, label=None, **fields):
    return Candidate(label=label, content=content(A, number), consumed={}, run=1, checked_at=number, **fields)


@pytest.fixture(params=["sqlite", "postgres"])
def asset(tmp_path, request):
    url = request.getfixturevalue("db").url if request.param == "postgres" else None
    with contextlib.closing(Host(home=tmp_path, folder=tmp_path, plugins=Plugins(), state=url)) as host:
        host.create_environment("dev")
        workspace = host.workspace("dev")
        with workspace.lock("s/a") as lock:
            found = LockedAsset(workspace, lock)
            found.publisher().publish(SCHEME, [candidate(1, "x"), candidate(2, "y")])
            found.publisher().publish(SCHEME, [candidate(3, "x")])
            yield found


SAME = Confirmation(label="x", consumed={}, checked_at=9, version=content(A).version)
VERBS = {
    "publish": lambda publisher, asset: publisher.publish(SCHEME, [candidate(9, "x")]),
    "publish unchanged": lambda publisher, asset: publisher.publish(SCHEME, [], unchanged=[SAME]),
    "publish another scheme": lambda publisher, asset: publisher.publish("", [candidate(9)]),
    "confirm": lambda publisher, asset: publisher.confirm(["x"], 9, lambda state: None),
    "repoint": lambda publisher, asset: publisher.repoint({"x": asset.kept(1)}, rolled_back=True),
    "remove": lambda publisher, asset: publisher.remove(["x"], partition_set_of(SPLIT, {})),
}


def test_no_verb_acts_on_a_latest_that_has_moved_or_without_the_lock(asset):
    late = asset.publisher()
    asset.publisher().publish(SCHEME, [candidate(4, "x")])
    before = asset.state, asset.workspace.history("s/a"), asset.names.reads
    for verb in VERBS.values():
        with pytest.raises(PuppiError, match="latest moved"):
            verb(late, asset)
    with asset.workspace.lock("s/other") as released:
        released.key = "s/a"
    asset.lock = released
    for verb in VERBS.values():
        with pytest.raises(RuntimeError, match="was released"):
            verb(asset.publisher(), asset)
    assert (asset.state, asset.workspace.history("s/a"), asset.names.reads) == before


def test_a_first_version_does_not_replace_one_that_came_meanwhile(asset):
    late = asset.publisher()
    asset.publisher().publish(SCHEME, [candidate(4, "z")])
    with pytest.raises(PuppiError, match="latest moved"):
        late.publish(SCHEME, [candidate(5, "z")])
    late.publish(SCHEME, [candidate(5, "y")])
    assert asset.latests() == {"x": 3, "y": 5, "z": 4}


def test_the_stable_name_and_the_undone_range_follow_each_verb(asset):
    assert asset.names.reads == ["data_2", "data_3"]
    VERBS["repoint"](asset.publisher(), asset)
    assert (asset.latests(), asset.names.reads, asset.state.metadata.undone) == (
        {"x": 1, "y": 2},
        ["data_1", "data_2"],
        ((2, 3),),
    )
    assert [found.id for found in asset.workspace.history("s/a") if found.rolled_back] == [3]
    VERBS["confirm"](asset.publisher(), asset)
    assert (asset.latests(), asset.state.latests["x"].checked_at) == ({"x": 1, "y": 2}, 9)
    VERBS["remove"](asset.publisher(), asset)
    assert (asset.latests(), asset.names.reads) == ({"y": 2}, ["data_2"])
    VERBS["publish another scheme"](asset.publisher(), asset)
    assert (asset.latests(), asset.names.reads, asset.state.metadata.partition_set) == ({None: 4}, ["data_9"], None)


def test_a_quarantined_partition_is_recorded_and_leaves_the_set_incomplete(asset):
    candidates = [candidate(4, "x", quarantined=True), candidate(5, "y")]
    asset.publisher().publish(SCHEME, candidates, partition_set=partition_set_of(SPLIT, {}))
    assert (asset.latests(), asset.kept(4)[0].published, asset.state.metadata.partition_set) == (
        {"x": 3, "y": 5},
        False,
        None,
    )
    asset.publisher().publish(SCHEME, [candidate(4, "x", recorded_as=4)])
    assert (asset.state.newest.id, asset.state.newest.parent, len(asset.workspace.history("s/a"))) == (4, 3, 5)


def test_nothing_moves_if_the_storage_or_the_caller_refuses(asset):
    def refuse(state, ids):
        raise PuppiError("The run has ended.")

    with pytest.raises(PuppiError, match="has ended"):
        asset.publisher().publish(SCHEME, [candidate(4, "x")], also=refuse)
    asset.names.fails = "entry"
    with pytest.raises(PuppiError, match="in use"):
        VERBS["publish"](asset.publisher(), asset)
    assert (asset.latests(), asset.names.reads, len(asset.workspace.history("s/a"))) == (
        {"x": 3, "y": 2},
        ["data_2", "data_3"],
        3,
    )


def test_a_name_that_could_not_follow_is_repaired_later(asset):
    asset.names.fails = "exit"
    VERBS["publish"](asset.publisher(), asset)
    assert (asset.latests()["x"], asset.names.reads, asset.state.metadata.name_pending) == (
        4,
        ["data_2", "data_3"],
        True,
    )
    asset.names.fails = None
    asset.publisher().repair_name()
    assert (asset.names.reads, asset.state.metadata.name_pending) == (["data_2", "data_9"], False)


def test_no_other_module_moves_a_stable_name_or_writes_the_table_of_latests():
    """import-linter keeps these two modules for the Publisher. This finds a way around them."""
    core = Path(puppi.__file__).parent
    texts = {file.relative_to(core).as_posix(): file.read_text() for file in core.rglob("*.py")}

    exempt = ("testing/", "state/migrations/")

    def matching(pattern):
        return [name for name, text in texts.items() if re.search(pattern, text) and not name.startswith(exempt)]

    assert matching(r"\.publish\([^()]*(\([^()]*\))?, (table|None)\)|\.publish\(\w*\.?stable_name") == [
        "engine/versions/names.py"
    ]
    writers = matching(r"_(add|set|delete|insert)\(\s*latests\b|latests\.(insert|update|delete)\(")
    # A rename changes the keys in the table, and points no latest at another version.
    assert sorted(writers) == ["state/latests.py", "state/renames.py"]


@pytest.mark.parametrize("refused", [None, "q"])
def test_partitions_that_wait_are_published_together_and_fail_apart(asset, refused):
    publisher, before = asset.publisher(), asset.state.metadata.mark.count

    def publish(number, label):
        def also(state, ids):
            if label == refused:
                raise PuppiError("Not this one.")

        publisher.publish(SCHEME, [candidate(number, label)], also=also)

    with ThreadPoolExecutor(3) as pool, publisher.mutex:
        futures = {label: pool.submit(publish, number, label) for number, label in enumerate("pqr", 10)}
        wait_for(lambda: len(publisher._publications._waiting) == 3)
    assert [label for label, future in futures.items() if future.exception()] == [refused] * bool(refused)
    assert set(asset.latests()) == set("pqrxy") - {refused}
    assert len(asset.workspace.history("s/a")) == 6 - bool(refused)
    assert asset.state.metadata.mark.count - before == (2 if refused else 1)
    assert len(asset.names.reads) == len(asset.latests())
