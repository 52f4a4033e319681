"""What a producer has asked to remove from its table."""

from __future__ import annotations

from puppi.runtime.ingest.keys import Keys
from puppi.runtime.session import Session


class Removals:
    """The calls of `ctx.delete`, `ctx.keep_only` and `ctx.truncate` in one attempt."""

    def __init__(self, session: Session) -> None:
        self.deleted, self.kept = Keys(session, "ctx.delete"), Keys(session, "ctx.keep_only")
        self.truncated = bool(session.task.checkpoint and session.task.checkpoint.truncated)

    @property
    def names_keys(self) -> bool:
        return self.deleted.called or self.kept.called

    def truncate(self) -> None:
        self.truncated = True
        self.deleted.clear()
        self.kept.clear()
