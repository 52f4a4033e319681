"""A project whose sources read what a test feeds them, so that data changes and code does not."""

import os
import pickle
import tempfile
import textwrap

from puppi.testing import CommandResult, Project
from support.forking import Forked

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


class Command(Forked):
    def __init__(self, project, arguments, variables):
        self._files = [tempfile.TemporaryFile() for _ in range(3)]  # noqa: SIM115 - closed by result()
        self._files[0].write(variables.pop("stdin", "").encode())
        self._files[0].seek(0)
        env = os.environ | project.variables | variables
        super().__init__("puppi_cli", ["-C", str(project.root), *arguments], cwd="/", env=env, files=self._files)

    def said(self):
        """Its output so far."""
        return "".join(os.pread(file.fileno(), 10**7, 0).decode() for file in self._files[1:])

    def result(self):
        try:
            code = self.wait(180)
        finally:
            self.kill()
        texts = []
        for file in self._files:
            with file:
                file.seek(0)
                texts.append(file.read().decode())
        assert code != 70, texts[2]
        return CommandResult(code, *texts[1:])


class Pipeline(Project):
    def start(self, *arguments, **variables):
        return Command(self, arguments, variables)

    def puppi(self, *arguments):
        return self.start(*arguments).result()

    def declare(self, *code):
        self.write("src/pipeline.py", PRELUDE + "\n".join(map(textwrap.dedent, code)))

    def edit(self, old, new, file="src/pipeline.py"):
        text = (self.root / file).read_text()
        assert old in text
        (self.root / file).write_text(text.replace(old, new))

    def feed(self, *rows, **feeds):
        (self.root / "feeds").mkdir(exist_ok=True)
        for name, value in (dict(zip(["rows"], rows, strict=False)) | feeds).items():
            (self.root / "feeds" / name).write_bytes(pickle.dumps(value))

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
