"""Keeps a delivery's record so that it commits with the rows, and outlasts the log entry of that commit.

The record is a file, which is written first. The commit names it in an application transaction, which every checkpoint
carries on. Commit metadata would go when the log is cleaned.
"""

from __future__ import annotations

import contextlib
import io
import json
import secrets
from typing import TYPE_CHECKING, Any

from puppi_adapter_deltalake.store import Store

if TYPE_CHECKING:
    from deltalake import CommitProperties, DeltaTable

# Vacuum leaves alone a folder that starts with an underscore.
FOLDER = "_puppi"
_APP = "puppi"


def _number(table: DeltaTable | None) -> int:
    return (table.transaction_version(_APP) if table else None) or 0


def read_receipt(store: Store, table: DeltaTable) -> dict[str, Any] | None:
    """Return the last `record`, with the `version` of the table that it was committed in."""
    text = store.read(f"{FOLDER}/{number}.json") if (number := _number(table)) else None
    return json.loads(text) if text else None


def write_receipt(store: Store, table: DeltaTable | None, record: dict[str, Any]) -> CommitProperties:
    """Write the record for the table's next version, and return the properties with which to commit that."""
    from deltalake import CommitProperties, Transaction

    last = _number(table)
    for name in store.names(FOLDER):
        if name.removesuffix(".json").isdigit() and int(name.removesuffix(".json")) < last:
            with contextlib.suppress(FileNotFoundError):
                store.files.delete_file(f"{FOLDER}/{name}")
    # It grows, as the protocol expects, and two writers that race have files of their own.
    number = last + 1 + secrets.randbits(32)
    content = json.dumps({"version": table.version() + 1 if table else 0, "record": record})
    store.write(f"{FOLDER}/{number}.json", io.BytesIO(content.encode()))
    # With a retry, the library would commit on top of a delivery that this one has not seen.
    return CommitProperties(app_transactions=[Transaction(_APP, number)], max_commit_retries=0)
