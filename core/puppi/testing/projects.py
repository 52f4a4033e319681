"""A project in a folder, driven through the real command line."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from puppi.sdk.bindings import BINDINGS_FILE
from puppi.sdk.config import CONFIG_FILE


@attrs.frozen
class CommandResult:
    """How a command of `Project.puppi` ended. `str()` of it gives all that it printed."""

    # The exit code.
    code: int
    # Standard output.
    out: str
    # Standard error.
    err: str

    def __str__(self) -> str:
        return self.out + self.err


class Project:
    """A test project in a folder, driven through the real command line.

    It starts with one connection, `warehouse`, which stores every asset in a folder of that name.
    """

    def __init__(self, root: Path) -> None:
        # The project's folder.
        self.root: Path = root
        # The environment variables that each command gets, beside this process's.
        self.variables: dict[str, str] = {}
        self._types: dict[str, dict[str, str]] = {}
        self._bindings: dict[str, Any] = {}
        self._secrets: dict[str, str] = {}
        self.connect("warehouse", "filesystem", {"root": "warehouse"})

    def write(self, name: str, text: str) -> Path:
        """Write a file in the project, such as `src/pipeline.py`, less the text's common indent. Return its path."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def connect(
        self,
        name: str,
        type: str,
        config: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str] | None = None,
        *,
        read_only: bool = False,
    ) -> None:
        """Add or replace a connection, by writing the config and the bindings file again.

        `config` and `secrets` give the values of its plain and its secret fields.
        """
        refs = {field: f"{name}_{field}" for field in secrets or {}}
        self._types[name] = {"type": type}
        self._bindings[name] = {"config": dict(config or {}), "secret_refs": refs, "read_only": read_only}
        self._secrets |= {refs[field]: value for field, value in (secrets or {}).items()}
        definition = f'define_config(default_storage="warehouse", connections={self._types!r})'
        self.write(CONFIG_FILE, f"from puppi import define_config\n\nconfig = {definition}\n")
        self.write(BINDINGS_FILE, json.dumps({"bindings": self._bindings, "secrets": self._secrets}, indent=2))

    def puppi(self, *arguments: str) -> CommandResult:
        """Run `puppi` with these arguments in the project, and return how it ended, whatever its exit code."""
        command = [sys.executable, "-P", "-m", "puppi_cli", "-C", str(self.root), *arguments]
        variables = {name: value for name, value in os.environ.items() if name not in ("PUPPI_ENV", "PUPPI_ENGINE_URL")}
        done = subprocess.run(
            command, env=variables | self.variables, capture_output=True, encoding="utf-8", check=False
        )
        return CommandResult(done.returncode, done.stdout, done.stderr)

    def json(self, *arguments: str, code: int = 0) -> Any:
        """Run a command with `--json`, and return its parsed output. It must exit with `code`."""
        result = self.puppi("--json", *arguments)
        if result.code != code:
            errors = [json.loads(text) for text in re.findall(r'"error": (".*")', result.out)]
            said = "\n".join([result.err, *errors])
            raise AssertionError(f"`puppi {' '.join(arguments)}` exited with {result.code}, and not {code}:\n{said}")
        return json.loads(result.out)
