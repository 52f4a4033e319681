"""Takes an erasure of a base through to its previews.

A preview is not rewritten. It lets go of all that the erasure affects, and afterwards starts from the base again.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import attrs

from puppi.data.tables import Table
from puppi.engine.erasure.conditions import Condition, Match
from puppi.engine.erasure.holdings import count_rows
from puppi.engine.previews.places import clear_place
from puppi.engine.previews.preview import Preview
from puppi.errors import PuppiError, TransientError
from puppi.spi.previews import dataset_tag


@attrs.frozen
class ErasedPreviews:
    """The previews that an erasure reaches. They are listed afresh for each step."""

    _previews: Callable[[], Sequence[Preview]]

    def count(self, key: str, condition: Condition) -> int:
        return sum(_count_own_matches(preview, key, condition) for preview in self._previews())

    def release(self, keys: Sequence[str]) -> None:
        for preview in self._previews():
            _release(preview, keys)

    def resume(self) -> None:
        for preview in self._previews():
            preview.refresh(deployment=False)


def _count_own_matches(preview: Preview, base_key: str, condition: Condition) -> int:
    """Count the stored rows of an asset that meet a condition, and that only the preview has."""
    workspace, tag = preview.workspace, dataset_tag(preview.workspace.environment)
    key = next((new for new, old in preview.record().renames.items() if old == base_key), base_key)
    with preview.base.store.reading() as state:
        former_keys = state.versions.metadata(base_key).former_keys
    key = next((each for each in (key, *former_keys) if each in preview.manifest.by_key), key)
    own = {part: found for found in workspace.history(key) for part in found.table.parts}
    count = 0
    with workspace.pin([key]), workspace.storages(preview.manifest) as storages:
        for part, found in ((part, found) for part, found in own.items() if part.dataset.startswith(tag)):
            table, storage = (
                Table(found.table.columns, (part,)),
                storages.get(found.version.storage, found.content.role),
            )
            try:
                count += count_rows(storage, Match(condition, condition.reads(table.columns)).matching(storage, table))
            except TransientError:
                raise
            except PuppiError:
                # The preview's columns are others, so any row may be one of them.
                count += found.version.row_count
    return count


def _release(preview: Preview, base_keys: Collection[str]) -> None:
    """Remove from a preview all that it has of some of the base's assets, and all that it has made of them."""
    workspace, base = preview.workspace, preview.base
    with workspace.store.writing() as state:
        for run in state.journal.active_runs():
            state.journal.request_cancel(run["id"])
        versions, renames = preview.in_base(state).versions, preview.statements(state).record().renames
        prefixes = [base.data_prefix(key, versions.metadata(key)) for key in base_keys]
        released = {*base_keys, *(found.asset for prefix in prefixes for found, _ in versions.borrowers(prefix))}
        # The base may have renamed them since the preview began.
        released |= {old for key in released for old in versions.metadata(key).former_keys}
        retired = preview.statements(state).touched() - preview.manifest.by_key.keys()
    keys = preview.with_downstream({*released, *retired, *(new for new, old in renames.items() if old in released)})
    with preview.lock():
        with preview.putting_back(keys, clears=False) as state:
            preview.statements(state).release_origin({renames.get(key, key) for key in keys} | released)
            preview.inherit(state, keys)
            touched = preview.statements(state).touched() & keys
            for key in keys:
                state.quotes.clear(key, lambda row: False)
                state.quotes.forget_keys(key)
        held = clear_place(workspace, preview.manifest, touched, preview.cancel)
    if held:
        raise PuppiError(
            f"The data in {', '.join(held)}, of the preview {preview.name}, could not be dropped. Something is "
            "reading it, or depends on it. End or drop that."
        )
