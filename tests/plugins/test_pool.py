import sys

import pytest


@pytest.mark.processes
def test_the_executor_can_be_another_python(project):
    project.declare('source("s/a", run=lambda ctx: [{"by": os.environ.get("BY")}])')
    python = project.write("python", f'#!/bin/sh\nBY=other exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    project.variables["PUPPI_EXECUTOR"] = str(python)
    project.run()
    assert project.rows("s/a") == [{"by": "other"}]
    project.variables["PUPPI_EXECUTOR"] = "/no/python"
    assert "Check PUPPI_EXECUTOR" in project.fails("run")


@pytest.mark.processes
def test_a_worker_that_started_early_has_what_the_config_sets(project):
    project.edit("config =", 'import os\nos.environ["LATE"] = "set"\nconfig =', "puppi.config.py")
    project.declare('source("s/a", run=lambda ctx: [{"late": os.environ.get("LATE")}])')
    project.run()
    assert project.tuples("s/a") == [("set",)]
