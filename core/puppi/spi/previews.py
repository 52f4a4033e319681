"""Opens a preview's storage sessions, which read its base's datasets and write only its own."""

from __future__ import annotations

import types
from collections.abc import Callable

import attrs

from puppi.spi.connector import Environment
from puppi.spi.storage import Storage

# These would act on the base's stable names, and on its place as a whole.
_BASE_METHODS = ("publish", "read_comments", "write_comments", "query_names", "abandon")


def dataset_tag(preview: Environment) -> str:
    """Return the text that starts the name of each of a preview's own datasets."""
    return f"p{preview.id[:8]}_"


def open_for_preview(open_storage: Callable[[Environment], Storage], preview: Environment) -> Storage:
    """Open a session in the preview's own place, or beside the base's datasets if the storage cannot `borrow`."""
    assert preview.base
    base, tag = attrs.evolve(preview.base, scratch=preview.scratch), dataset_tag(preview)
    storage = open_storage(preview)
    if borrow(storage, base, lambda dataset: not dataset.startswith(tag)):
        return storage
    storage.close()
    storage = open_storage(base)
    vars(storage).update({name: types.MethodType(getattr(Storage, name), storage) for name in _BASE_METHODS})
    return storage


def borrow(storage: Storage, lender: Environment, is_lent: Callable[[str], bool]) -> bool:
    """Call `Storage.borrow`, which a storage that is no subclass may lack."""
    return isinstance(storage, Storage) and storage.borrow(lender, is_lent)
