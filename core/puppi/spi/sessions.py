"""Keeps the open sessions on storages, so that each is opened once."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence

from puppi.data.versions import Version
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.spi.removals import may_have_lost_rows
from puppi.spi.storage import Storage


class Storages(contextlib.ExitStack):
    """The storage sessions of one thread, by connection and role. Each is opened on demand, and closed on exit.

    `differs_by_role(name)` says whether the plugin of a connection is told the role. If not, all roles share a session.
    """

    def __init__(self, open_storage: Callable[[str, Role], Storage], differs_by_role: Callable[[str], bool]) -> None:
        super().__init__()
        self.open, self._differs_by_role = open_storage, functools.cache(differs_by_role)
        self._sessions: dict[tuple[str, Role | None], Storage] = {}

    def get(self, name: str | None, role: Role) -> Storage:
        """Return the session that writes assets of `role` on the connection `name`."""
        assert name
        key = name, role if self._differs_by_role(name) else None
        if key not in self._sessions:
            self._sessions[key] = self.open(name, role)
            self.callback(self._sessions[key].close)
        return self._sessions[key]

    def find(self, versions: Sequence[Version], roles: Sequence[Role]) -> Storage | None:
        """Return one session that can read all these versions, if any can. Those of `roles` are tried first."""
        name, *others = {version.storage for version in versions}
        if others:
            return None
        if not self._differs_by_role(name):
            return self.get(name, roles[0])
        # A plugin that is told the role may still keep all roles in one place, so only the data can tell.
        parts = [part for version in versions if version.table for part in version.table.stored_parts()]
        sessions = (self.get(name, role) for role in dict.fromkeys([*roles, *Role]))
        return next((session for session in sessions if session.exists(parts)), None)

    def reader(self, version: Version, *roles: Role) -> Storage:
        """Return the session to read a version with. If its data is gone, that is the session of the last role."""
        storage = self.find([version], roles) or self.get(version.storage, roles[-1])
        expect_commits(storage, version)
        return storage


def expect_commits(storage: Storage, version: Version) -> None:
    """Raise if a shared dataset lacks some of a version's commits, since reading it would then give a short table."""
    shared = [part for part in version.table.stored_parts() if part.commits] if version.table else []
    short = shared and version.table and may_have_lost_rows(storage, version.table)
    if lacking := next((part for part in shared if short or not storage.exists([part])), None):
        raise PuppiError(
            f"The stored data in {lacking.dataset} on {version.storage!r} is missing, in whole or in part. "
            "Run the asset that it belongs to, to build it again."
        )
