"""Points an asset's stable name at its rows. Only `Publisher` and previews may import this."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Collection, Mapping

import attrs

from puppi.data.tables import StableName, union
from puppi.data.versions import Version
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.project.manifest import stable_name
from puppi.spi.sessions import Storages
from puppi.spi.storage import Storage
from puppi.state.records import AssetState, storages_of

# By partition label: the version that becomes latest, or None to remove that latest.
Changes = Mapping[str | None, Version | None]
_log = logging.getLogger("puppi")


def remove_name(storage: Storage, name: StableName) -> None:
    with storage.publish(name, None):
        pass


@attrs.frozen(eq=False)
class NameSwitch:
    """A change of a stable name. Entering `context` may refuse it, and a clean exit makes it."""

    context: contextlib.AbstractContextManager[object] = attrs.field(factory=contextlib.nullcontext)
    # The connection that the name is on.
    storage: str | None = None
    # Whether the name must stay as it is for now, since the partitions are part of the way to another storage.
    waits: bool = False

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

    def switch(self, versions: Mapping[str | None, Version], storage: str | None) -> NameSwitch:
        """Prepare to point the name at these versions together. If there are none, it is removed from `storage`."""
        names = storages_of(versions.values()) or [*filter(None, [storage])]
        if self.role is Role.DESTINATION or not names:
            return NameSwitch()
        if len(names) > 1:
            return NameSwitch(waits=True)
        session = self.storages.get(names[0], self.role)
        # Joining thousands of partitions takes time, which a storage that keeps no names would waste.
        if getattr(session.publish, "__func__", None) is Storage.publish:
            return NameSwitch(storage=names[0])
        tables = [found.table for found in versions.values() if found.table]
        table = (tables[0] if None in versions else union(tables)) if tables else None
        return NameSwitch(session.publish(stable_name(self.key), table), names[0])

    def remove_former(self, state: AssetState, in_use: Collection[StableName]) -> None:
        """Remove the names that a renamed asset had, but for those that are `in_use`. Raise if a storage refuses."""
        names = {stable_name(key) for key in state.metadata.former_names}.difference(in_use)
        for storage in storages_of(each.version for each in state.samples) if self.role is not Role.DESTINATION else ():
            for name in sorted(names):
                remove_name(self.storages.get(storage, self.role), name)

    def remove_from(self, storage: str | None) -> None:
        """Remove the name from a storage that the asset has left, where it would go on showing old rows."""
        try:
            remove_name(self.storages.get(storage, self.role), stable_name(self.key))
        except PuppiError as error:
            _log.warning("The old stable name of %s on %r was left in place: %s", self.key, storage, error)
