"""A state that a storage has moved on from leaves the data that it does not know alone."""

import shutil

import pytest

from support.projects import Pipeline, mentions

PIPELINE = """
    KEEP = {"versions": 1}
    source("s/log", mode="append", cursor="t", retention=KEEP, run=lambda ctx: [{"t": fed()}])
    source("s/copy", retention=KEEP, run=lambda ctx: [{"k": "same", "t": 0}, {"k": "moves", "t": fed()}])
    model("m/split", partitioning={"by": "key", "column": "k"}, retention=KEEP,
          sql='select * from {{ input("s/copy") }}')
"""


@pytest.fixture(params=["files", "postgres", pytest.param("moto", marks=pytest.mark.long)])
def shared(project, connect, request, tmp_path):
    """A project whose storage is outside its folder, and has had one load."""
    if request.param == "files":
        project.connect("warehouse", "filesystem", {"root": str(tmp_path / "shared")})
    else:
        connect("warehouse", request.param)
    project.declare(PIPELINE)
    project.load(1)
    return project


def copy_of(project, name):
    other = Pipeline(project.root.with_name(name))
    shutil.copytree(project.root, other.root, dirs_exist_ok=True)
    other.variables = project.variables
    return other


def held(project):
    return [[row["t"] for row in project.rows(key)] for key in ("s/log", "s/copy", "m/split")]


def test_a_copy_beside_the_original_changes_nothing_until_it_replaces_it(shared):
    copy = copy_of(shared, "copy")
    copy.feed(9)
    for command in ("run", "gc"):
        assert mentions(str(copy.puppi(command)), "is a copy of", str(shared.root), "remove or rename")
    assert held(shared) == [[1], [1, 0], [1, 0]]

    shutil.rmtree(shared.root)
    result = copy.puppi("run")
    assert (result.code, "does not know" in str(result), held(copy)) == (0, False, [[1, 9], [9, 0], [9, 0]])


def test_a_copy_with_data_of_its_own_is_a_project_of_its_own(project):
    project.declare(PIPELINE)
    project.load(1)
    copy = copy_of(project, "copy")
    project.load(2)
    copy.feed(9)
    assert "does not know" not in str(copy.puppi("run"))
    assert (held(project), held(copy)) == ([[1, 2], [2, 0], [2, 0]], [[1, 9], [9, 0], [9, 0]])


def test_two_states_that_take_turns_never_remove_each_others_rows(shared):
    """As on two machines, or after a restore, neither can see the other's file."""
    state, away = shared.root / ".puppi", shared.root / ".away"

    def swap():
        state.rename(shared.root / ".between")
        away.rename(state)
        (shared.root / ".between").rename(away)

    shutil.copytree(state, away)
    shared.load(2)
    shared.json("gc")
    swap()
    # Merging has dropped a commit that this state names, from a file whose name still spans it.
    assert "is missing" in shared.fails("query", "select * from m.split")
    assert mentions(str(shared.puppi("gc")), "s/log that this state does not know", "gc --reclaim")
    for t in (8, 9):
        shared.load(t)
    shared.json("gc")
    assert held(shared) == [[1, 8, 9], [9, 0], [9, 0]]

    swap()
    assert held(shared) == [[1, 2], [2, 0], [2, 0]]
    shared.feed(3)
    assert "does not know" not in str(shared.puppi("run"))
    shared.json("gc")
    swap()
    assert held(shared) == [[1, 8, 9], [9, 0], [9, 0]]

    # A run first, so that no stable name still reads the other state's data.
    shared.load(9)
    report = shared.json("gc", "--reclaim")
    assert report["datasets"] and not any(asset["left_alone"] for asset in shared.json("gc")["assets"])
    assert held(shared) == [[1, 8, 9], [9, 0], [9, 0]]


def test_with_no_marks_a_later_commit_is_the_sign(project):
    """That is how a storage that 0.1.0 wrote is found."""
    project.declare(PIPELINE)
    project.load(1)
    shutil.copytree(project.root / ".puppi", project.root / ".backup")
    project.load(2)
    files = set(project.root.glob("warehouse/dev/s_log*/*"))
    for folder in (".puppi", "warehouse/dev/.marks"):
        shutil.rmtree(project.root / folder)
    (project.root / ".backup").rename(project.root / ".puppi")
    project.feed(3)
    assert "s/log that this state does not know" in str(project.puppi("run"))
    project.json("gc")
    assert len(files) == 2 and all(file.exists() for file in files)


def test_a_mark_that_lags_or_is_empty_is_no_alarm(project):
    project.declare(PIPELINE)
    project.load(1)
    marks = {file: file.read_text() for file in project.root.glob("warehouse/dev/.marks/*")}
    for t, emptied in ((2, False), (3, True)):
        project.load(t)
        for file, text in marks.items():
            file.write_text("" if emptied else text)
        assert len(marks) == 3 and "does not know" not in str(project.puppi("run"))


def test_a_copy_delivers_nothing_and_builds_no_new_model(shared, tmp_path):
    shared.connect("out", "filesystem", {"root": str(tmp_path / "out")})
    delivery = 'destination("bi/log", from_="s/log", connection="out", write="append", path="log.csv")'
    shared.declare(PIPELINE, delivery)
    shared.run()
    copy = copy_of(shared, "copy")
    shared.load(2)
    copy.declare(PIPELINE, delivery, """model("m/new", sql='select * from {{ input("s/log") }}')""")
    for arguments in (["bi/log"], ["bi/log", "--full-refresh"], ["m/new"]):
        assert "is a copy of" in copy.fails("run", *arguments)
    assert (tmp_path / "out/log.csv").read_text().split()[1:] == ["1", "2"]
