"""The record that a lake's table keeps of its last delivery."""

from __future__ import annotations

from typing import Any

import attrs

from puppi.plugin import Column, Owner, refuse_newer

FORMAT = 1


@attrs.frozen(kw_only=True)
class Record:
    """A receipt and its owner, and what was delivered. The names of its fields are stored."""

    owner: Owner
    attempt: int
    # None if the table was created and its first rows never came.
    content: dict[str, Any] | None
    created: bool = False
    columns: dict[str, Column] = attrs.field(factory=dict)
    # Whether `partition_by` was given.
    partitions: bool = False
    # Whether the delivery is known to have left rows in the table.
    filled: bool = False

    def to_json(self) -> dict[str, Any]:
        columns = {name: [column.type, column.scale] for name, column in self.columns.items()}
        return {"format": FORMAT, **attrs.asdict(self), "columns": columns, "content": self.content}

    @classmethod
    def from_json(cls, found: dict[str, Any], table: object) -> Record:
        refuse_newer(f"The receipt of {table}", found.get("format"), FORMAT)
        columns = {name: Column(name, *kind) for name, kind in found["columns"].items()}
        known: dict[str, Any] = found | {"owner": Owner(**found["owner"]), "columns": columns}
        return cls(**{name: known[name] for name in attrs.fields_dict(cls)})
