"""Outlines a partition's latest in a few columns, so that the database can sum up those that are alike."""

from __future__ import annotations

import hashlib
import json
from typing import Any


def outline(content: dict[str, Any]) -> dict[str, Any]:
    """Outline a stored `Content`. Two of one `shape` differ, for a reader, only in their commit and their row count."""
    version = content["version"]
    table = version["table"]
    # A partition is one commit of one dataset, or has no rows and so no part.
    part = next(iter(table["parts"]), None)
    declared = [content.get(name) for name in ("code_version", "role", "mode", "primary_key", "types")]
    stored = [version["storage"], table["columns"], part and part["dataset"], bool(version["row_count"])]
    return {
        "shape": hashlib.sha256(json.dumps([declared, stored], sort_keys=True).encode()).hexdigest()[:16],
        "commit_number": part["commits"][0][0] if part else None,
        "row_count": version["row_count"],
    }
