import os
import sys

import pexpect

from support.pipelines import WAITING


def test_a_terminal_gets_live_progress(project):
    project.declare(WAITING)
    project.feed(True)
    arguments = ["-m", "puppi_cli", "-C", str(project.root), "run"]
    with pexpect.spawn(
        sys.executable, arguments, env=os.environ | {"TERM": "xterm"}, encoding="utf-8", timeout=60
    ) as child:
        child.expect("s/slow.*0:00:0")
        project.feed(False)
        child.expect("never materialized")
        child.expect(pexpect.EOF)
    assert child.exitstatus == 0
