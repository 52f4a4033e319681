"""Points an asset's stable name at its rows. Only `Publisher` may import this."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Mapping

import attrs

from puppi.data.tables import union
from puppi.data.versions import Version
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.project.manifest import stable_name
from puppi.spi.sessions import Storages
from puppi.state.records import Latest

# By partition label: the version that becomes latest, or None to remove that latest.
Changes = Mapping[str | None, Version | None]
_log = logging.getLogger("puppi")


@attrs.frozen(eq=False)
class NameSwitch:
    """A change of a stable name. Entering `context` may refuse it, and a clean exit makes it."""

    context: contextlib.AbstractContextManager[object] = attrs.field(factory=contextlib.nullcontext)
    # The connection that the name is on.
    storage: str | None = None

    @property
    def is_stored(self) -> bool:
        """Whether the storage keeps the name, so that a crash could leave it behind the latest."""
        return not isinstance(self.context, contextlib.nullcontext)


@attrs.frozen(eq=False)
class StableNameOf:
    """The stable name of one asset. A destination has none."""

    key: str
    role: Role
    storages: Storages

    def switch(self, latests: Mapping[str | None, Latest], changes: Changes) -> NameSwitch:
        """Prepare to point the name at what these latests will be after the changes."""
        if self.role is Role.DESTINATION:
            return NameSwitch()
        ordered = sorted(latests.items(), key=lambda item: item[1].materialization.sequence or 0)
        versions = {label: latest.materialization.version for label, latest in ordered}
        newest = next(filter(None, [*changes.values(), *reversed(versions.values())]), None)
        if newest is None:
            return NameSwitch()
        after = {label: found for label, found in {**versions, **changes}.items() if found}
        tables = [found.table for found in after.values() if found.table and found.storage == newest.storage]
        table = (tables[0] if None in after else union(tables)) if tables else None
        storage = self.storages.get(newest.storage, self.role)
        return NameSwitch(storage.publish(stable_name(self.key), table), newest.storage)

    def remove_from(self, storage: str | None) -> None:
        """Remove the name from a storage that the asset has left, where it would go on showing old rows."""
        try:
            with self.storages.get(storage, self.role).publish(stable_name(self.key), None):
                pass
        except PuppiError as error:
            _log.warning("The old stable name of %s on %r was left in place: %s", self.key, storage, error)
