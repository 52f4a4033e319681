"""Finds one SQL session in which several versions can be read together."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from puppi.data.tables import Dataset, Table
from puppi.engine.versions.workspace import Workspace
from puppi.protocol.assignments import Input
from puppi.spi.sessions import Storages, expect_commits
from puppi.spi.storage import Storage, share_machine

# A query or a diff may run beside others, and beside runs.
_READERS = 4


def shared_session(storages: Storages, inputs: Sequence[Input]) -> Storage | None:
    """Return a session that can read all these versions in place, if there is one."""
    storage = storages.find([found.version for found in inputs], [found.role for found in inputs]) if inputs else None
    for found in inputs:
        if storage:
            expect_commits(storage, found.version)
            share_machine(storage, _READERS)
    return storage


def copy_to_scratch(workspace: Workspace, storages: Storages, inputs: Sequence[Input]) -> tuple[Storage, list[Table]]:
    """Copy versions to a scratch storage, which closes with `storages`, and return it with the copies."""
    from puppi.spi.queries import copy_table

    scratch = storages.enter_context(contextlib.closing(workspace.plugins.scratch_storage()))
    share_machine(scratch, _READERS)
    copies = []
    for index, found in enumerate(inputs):
        assert found.version.table
        source = storages.reader(found.version, found.role)
        copies.append(copy_table(found.version.table, source, scratch, Dataset(f"copy_{index}", temporary=True)))
    return scratch, copies
