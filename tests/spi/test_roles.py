"""`puppi_storage` is told the role, so a session that was opened for one role must never serve another."""

import pytest

from puppi.data.tables import Part, Table
from puppi.data.versions import Version
from puppi.project.enums import Role
from puppi.spi.sessions import Storages

STORAGE = """
    from puppi import hookimpl
    from puppi_adapter_filesystem import Folder, ParquetStorage

    @hookimpl
    def puppi_storage(connection, role, environment):
        if connection.type == "roles":
            assert type(role) is str
            return ParquetStorage(Folder(connection.config["root"].format(role=role)), connection, environment)
"""
PIPELINE = """
    from pathlib import Path
    from puppi import check, destination, model, source

    source("s/a", retention={"versions": 1}, run=lambda ctx: [{"n": int(Path("n").read_text())}])
    model("m/b", retention={"versions": 1}, sql='select n + 1 as n from {{ input("s/a") }}')
    model("m/view", mode="view", retention={"versions": 1}, sql='select * from {{ input("s/a") }}')
    destination("d/b", from_="m/b", connection="out", write="replace", path="b.csv",
                checks=[check("volume", min_rows=1)])
"""


@pytest.fixture
def project(installed):
    installed.add("adapters", "roles", STORAGE)
    project = installed.project()
    project.connect("out", "filesystem", {"root": "out"})
    project.write("src/pipeline.py", PIPELINE)
    return project


def load(project, number, code):
    project.write("n", str(number))
    return {attempt["asset"]: attempt for attempt in project.json("run", code=code)["attempts"]}


def test_a_storage_that_keeps_roles_apart(project, tmp_path):
    project.connect("warehouse", "roles", {"root": f"{tmp_path}/{{role}}"})
    load(project, 1, code=1)
    assert "not stored where models on 'warehouse' can read it" in load(project, 2, code=1)["m/view"]["error"]
    assert project.json("query", "select a.n as a, b.n as b from s.a a, m.b b") == [{"a": 2, "b": 3}]
    assert (project.json("show", "d/b"), (project.root / "out/b.csv").read_text().split()) == ([{"n": 3}], ["n", "3"])
    # Each role's folder holds its own asset, and only the version that retention keeps.
    assert sorted(f"{path.parts[-3]} {path.name[:3]}" for path in tmp_path.glob("*/dev/?_*")) == [
        "model m_b",
        "source s_a",
    ]


def test_a_storage_that_is_told_the_role_and_ignores_it(project, tmp_path):
    project.connect("warehouse", "roles", {"root": f"{tmp_path}/all"})
    load(project, 1, code=0)
    assert project.json("query", "select v.n as v, b.n as b from m.view v, m.b b") == [{"v": 1, "b": 2}]


class Session:
    """A stand-in that holds the datasets of one role."""

    def __init__(self, name, role):
        self.role, self.closed = role, False

    def exists(self, parts):
        return all(part.dataset == self.role for part in parts)

    def close(self):
        self.closed = True


def version_of(role, storage="a"):
    return Version(table=Table((), (Part(role, ()),)), storage=storage, row_count=0)


def test_sessions_are_kept_by_connection_and_role():
    with Storages(Session, lambda name: name == "a") as storages:
        source = storages.get("a", Role.SOURCE)
        assert storages.get("a", Role.SOURCE) is source is not storages.get("a", Role.MODEL)
        assert storages.get("b", Role.SOURCE) is storages.get("b", Role.MODEL) is not source
        assert storages.reader(version_of("source"), Role.MODEL) is source
        assert storages.reader(version_of("gone"), Role.MODEL, Role.RAW).role is Role.RAW
        assert storages.find([version_of("source"), version_of("model")], [Role.MODEL]) is None
        assert storages.find([version_of("model"), version_of("model", "b")], [Role.MODEL]) is None
    assert source.closed
