"""Gives an attempt its variables and its environment's name, and notes which of them it reads."""

from __future__ import annotations

import copy
from typing import Any

import attrs

from puppi.data.versions import Version
from puppi.project.variables import sql_literal
from puppi.protocol.assignments import AttemptTask, Checkpoint
from puppi.sql.dialect import Dialect


class VariableReads:
    """What an attempt's producer and checks have read, since before its checkpoint if it resumes from one."""

    def __init__(self, task: AttemptTask, environment: str) -> None:
        self._variables, self._environment = task.variables, environment
        resumed = task.checkpoint or Checkpoint(None)
        self.names, self.read_environment = set(resumed.vars), resumed.read_environment

    def var(self, name: str) -> Any:
        try:
            return copy.deepcopy(self._variables.value(name))
        finally:
            # Even one that is missing, since the code may go on without it.
            self.names.add(str(name))

    def literal(self, name: str, dialect: Dialect) -> str:
        return sql_literal(name, self.var(name), dialect.literal)

    def environment(self) -> str:
        self.read_environment = True
        return self._environment

    def hashes(self) -> dict[str, str]:
        return {name: self._variables.hash(name) for name in sorted(self.names)}

    def noted_in(self, version: Version, earlier: Version | None) -> Version:
        """Record the reads in a version, with those of an `earlier` one whose rows it keeps."""
        kept = {name: self._variables.hash(name) for name in (earlier.vars if earlier else ())}
        read_environment = self.read_environment or bool(earlier and earlier.read_environment)
        return attrs.evolve(version, vars=kept | self.hashes(), read_environment=read_environment)
