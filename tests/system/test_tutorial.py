"""Follows the tutorial step by step, and compares what each command prints with what the page shows.

A block that follows "`FILE`:" is that file, or its end if the line says so. A diff edits the file that was named last.
With RECORD_DOCS=1, the page is given the output in place of being compared with it.
"""

import contextlib
import os
import re
import shlex

import pytest

from support import commands
from support.checkout import CHECKOUT
from support.engines import Server
from support.projects import Pipeline
from support.servers import wait_for

PAGE = CHECKOUT / "docs/tutorial.md"
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FILE = re.compile(r"`(\S+\.(?:csv|py))`")
# Durations, times and the ids of deployments.
VARYING = re.compile(r"\d+\.\ds|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|\b[0-9a-f]{12}\b")


def edit(path, diff):
    old, new = ("".join(line[1:] for line in diff.splitlines(True) if line[0] in f" {sign}") for sign in "-+")
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


def follow(folder, serve):
    """Carry out the page's steps, and yield each block of commands with the text that it should have."""
    text, end = PAGE.read_text(), 0
    for block in BLOCK.finditer(text):
        (kind, code), lead, end = block.groups(), text[end : block.start()].strip().rpartition("\n\n")[2], block.end()
        if kind == "diff":
            edit(folder / FILE.findall(lead)[-1], code)
        elif kind in ("csv", "python"):
            (path := folder / FILE.findall(lead)[-1]).parent.mkdir(parents=True, exist_ok=True)
            path.write_text((path.read_text() if "to the end" in lead else "") + code)
        elif kind == "console":
            said = ""
            for line in re.findall(r"^\$ (.*)", code, re.MULTILINE):
                program, *arguments = shlex.split(line)
                said += f"$ {line}\n"
                if program == "cd":
                    folder /= arguments[0]
                elif arguments == ["dev"]:
                    serve(folder)
                else:
                    said += commands.call(["-C", str(folder), *arguments], {}).out.replace(f"{folder}/", "")
            yield block, said


@pytest.mark.parametrize("clock", ["by_hand", pytest.param("real_ticks", marks=pytest.mark.long)])
def test_each_command_prints_what_the_page_shows(tmp_path, clock):
    with contextlib.ExitStack() as stack:

        def serve(folder):
            project = Pipeline(tmp_path / "unused")
            project.root, project.variables = folder, {"XDG_STATE_HOME": str(tmp_path / "state")}
            if clock == "by_hand":
                assert project.assets()["shop/orders"]["next_fire_at"]
                project.run()
            else:
                stack.enter_context(contextlib.closing(Server(project, "dev")))
                wait_for(
                    lambda: (
                        [project.json("status")[name] for name in ("trigger", "status")] == ["schedule", "succeeded"]
                    )
                )

        blocks = list(follow(tmp_path, serve))
    if os.environ.get("RECORD_DOCS"):
        text = PAGE.read_text()
        for block, said in reversed(blocks):
            text = text[: block.start(2)] + said + text[block.end(2) :]
        PAGE.write_text(text)
    else:
        assert [VARYING.sub("_", said) for _, said in blocks] == [VARYING.sub("_", block[2]) for block, _ in blocks]
