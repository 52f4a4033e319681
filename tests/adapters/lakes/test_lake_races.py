"""Another writer, or a kill, at the moment of a commit."""

import attrs
import pyarrow as pa
import pytest

from puppi import TransientError
from puppi.discovery import Plugins
from puppi.plugin import Address, Batch, Column, Connection, Environment, Receipt, StableName
from support.lakes import APPEND, DELTAS, MERGE, REPLACE

# Kills the engine and the worker while the rows are being read, or just after their commit.
KILLER = """
    import os
    from pathlib import Path
    from puppi_adapter_filesystem import LakeTarget
    from puppi_adapter_filesystem.lake import change

    def die(moment):
        if (order := Path("kill")).exists() and order.read_text().startswith(moment):
            engine = int(order.read_text().split()[1])
            order.unlink()
            os.kill(engine, 9)
            os.kill(os.getpid(), 9)

    def pieces(*arguments, usual=change._checked):
        yield from usual(*arguments)
        die("before")

    def deliver(*arguments, usual=LakeTarget.deliver):
        usual(*arguments)
        die("after")

    change._checked, LakeTarget.deliver = pieces, deliver
"""


@pytest.mark.parametrize("lake", [None, "moto", "seaweedfs"], indirect=True)
@pytest.mark.parametrize("write", ["append", "merge", "replace"])
def test_a_commit_that_comes_while_the_rows_are_read_wins(lake, write, tmp_path):
    address = Address(asset="d/t", stable_name=StableName("d", "t"), **{lake.field: lake.place("t")})
    connection, plugins = Connection("lake", lake.type, lake.config, lake.secrets), Plugins()

    def deliver(number, meanwhile=lambda: None):
        def batches():
            meanwhile()
            yield from pa.table({"id": [number]}).to_batches()

        def rows():
            return pa.RecordBatchReader.from_batches(pa.schema({"id": pa.int64()}), batches())

        target = plugins.target(connection, address, Environment("dev", "id", str(tmp_path)))
        batch = Batch(write=write, columns=(Column("id", "integer"),), rows=rows, source=None, sql="")
        batch = attrs.evolve(batch, key=("id",) * (write == "merge"))
        target.deliver(batch, Receipt(number, {}), target.receipt())
        return target.receipt().attempt

    for number in (1, 2):
        with pytest.raises(TransientError, match="Another writer"):
            deliver(9, lambda number=number: deliver(number))
    with pytest.raises(TransientError, match="Another writer"):
        deliver(9, lambda: lake.write("t", {"id": [3]}))
    assert lake.tuples("t") == [(1,), (2,), (3,)][write == "replace" :]
    assert deliver(4) == 4


@pytest.mark.long
@pytest.mark.processes
@pytest.mark.parametrize("lake", [None, "seaweedfs"], indirect=True)
@pytest.mark.parametrize("write", [APPEND, MERGE, REPLACE], ids=["append", "merge", "replace"])
def test_a_kill_neither_loses_nor_doubles(project, lake, write):
    lake.declare(DELTAS, t=write)
    project.edit("from puppi import *", "from puppi import *\nimport killer")
    project.write("src/killer.py", KILLER)
    for n, moment in enumerate(["before", "after", "before"]):
        project.feed([{"id": n, "n": n, f"c{n}": n}])
        command = project.start("run")
        project.write("kill", f"{moment} {command.pid}")
        assert command.result().code == -9
        if moment == "after":
            lake.maintain("t")
        project.run()
        assert [row[:2] for row in sorted(lake.tuples("t"), key=lambda row: row[0])] == [(k, k) for k in range(n + 1)]
