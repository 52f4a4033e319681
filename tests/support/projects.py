"""A project whose sources read what a test feeds them, so that data changes and code does not."""

import pickle
import re
import textwrap

from puppi.testing import Project
from support import commands

PRELUDE = """\
import datetime as dt, os, pickle, time
from decimal import Decimal
from pathlib import Path
from puppi import *

def fed(name="rows"):
    return pickle.loads(Path("feeds", name).read_bytes())

def cols(**types):
    return {"columns": [{"name": name, "type": kind} for name, kind in types.items()]}

"""


def in_order(rows):
    return sorted(rows, key=lambda row: ascii(sorted(row.items()) if isinstance(row, dict) else row))


class Pipeline(Project):
    # Whether `puppi`, and all that is built on it, starts a process as `start` does.
    processes = False

    def start(self, *arguments, stdin="", **variables):
        return commands.Command(["-C", str(self.root), *arguments], self.variables | variables, stdin)

    def puppi(self, *arguments):
        if self.processes:
            return self.start(*arguments).result()
        return commands.call(["-C", str(self.root), *arguments], self.variables)

    def declare(self, *code):
        self.write("src/pipeline.py", PRELUDE + "\n".join(map(textwrap.dedent, code)))

    def edit(self, old, new, file="src/pipeline.py"):
        text = (self.root / file).read_text()
        assert old in text
        (self.root / file).write_text(text.replace(old, new))

    def feed(self, *rows, **feeds):
        (self.root / "feeds").mkdir(exist_ok=True)
        for name, value in (dict(zip(["rows"], rows, strict=False)) | feeds).items():
            # A source may be reading it now, and must not find it empty.
            (draft := self.root / "feeds" / ".draft").write_bytes(pickle.dumps(value))
            draft.replace(self.root / "feeds" / name)

    def attempts(self, *arguments, code=0):
        """By key, or by key and partition."""
        found = self.json("run", *arguments, code=code)["attempts"]
        return {a["asset"] if a["partition"] is None else (a["asset"], a["partition"]): a for a in found}

    def run(self, *arguments, code=0):
        return {key: attempt["status"] for key, attempt in self.attempts(*arguments, code=code).items()}

    def load(self, rows, *arguments, code=0):
        self.feed(rows)
        return self.run(*arguments, code=code)

    def rows(self, key, *arguments):
        return in_order(self.json("show", key, *arguments))

    def tuples(self, key, *arguments):
        return in_order(tuple(row.values()) for row in self.json("show", key, *arguments))

    def assets(self):
        return {asset["key"]: asset for asset in self.json("assets")}

    def stale(self):
        return {key: asset["reasons"] for key, asset in self.assets().items() if asset["stale"]}

    def fails(self, *arguments, code=1):
        result = self.puppi(*arguments)
        assert result.code == code, str(result)
        assert "Traceback" not in str(result)
        return str(result)


def mentions(text, *parts):
    return all(part in text for part in parts)


def set_vars(project, **defaults):
    """Declare the project's variables, in place of those before. `connect` undoes it."""
    file = project.root / "puppi.config.py"
    text = re.sub(
        r"define_config\(.*default_storage",
        lambda _: f"define_config(vars={defaults!r}, default_storage",
        file.read_text(),
    )
    file.write_text(text)
