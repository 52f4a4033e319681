"""An erasure or a preview needs nothing of a storage but its required methods and its dialect."""

from pathlib import Path

import pytest

from support import servers
from support.erasures import ANN, BOB, CY, erase, people, versions, without


@pytest.mark.long
def test_on_a_plugins_storage(installed, project):
    installed.add("adapters", "warehouse", (Path(servers.__file__).parent / "warehouse.py").read_text())
    project.processes, project.variables = True, installed.project().variables
    with servers.mariadb() as url:
        project.connect("warehouse", "warehouse", {"host": servers.HOST, "port": int(url.rpartition(":")[2])})
        project.declare("""
            source("s/e", mode="append", cursor="t", primary_key="id", run=lambda ctx: fed())
            model("m/t", sql='select * from {{ input("s/e") }}')
        """)
        project.load(people((1, 1, CY), (2, 1, BOB)))
        project.load(people((1, 2, ANN), (3, 2, ANN)))
        before = versions(project, "s/e")
        erase(project)
        assert (versions(project, "s/e"), project.tuples("m/t")) == (without(before), [(2, 1, BOB)])
        assert erase(project)["status"] == "unmatched"

        project.edit("select * from", "select id + 10 as id from")
        (diff,) = project.json("preview", "fix")["diffs"]
        assert (diff["added"], diff["removed"], project.tuples("m/t")) == (1, 1, [(2, 1, BOB)])
        assert project.json("env", "promote", "fix")["adopted"] == ["m/t"]
        project.json("env", "drop", "fix", "--yes")
        assert project.tuples("m/t") == [(12,)]
