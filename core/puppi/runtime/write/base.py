"""The interface between an attempt and the writer of its plan."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import attrs

from puppi.data.tables import Table
from puppi.errors import PuppiError
from puppi.project.modes.base import WritePlan
from puppi.protocol.results import Output
from puppi.runtime.ingest.emitter import Emitter
from puppi.runtime.ingest.removals import Removals
from puppi.runtime.session import Session
from puppi.runtime.write.drafts import Draft, Verdicts
from puppi.spi.ledger import Ledger
from puppi.spi.storage import RemoteQuery, Storage
from puppi.spi.target import Delivery, Target

P = TypeVar("P", bound=WritePlan)


class Steps(Protocol):
    """The steps of an attempt, which its writer calls in the order that it needs."""

    @property
    def emitter(self) -> Emitter: ...

    def produce(self, *, define_view: Callable[[str], None] | None = None) -> None:
        """Run the producer, whose rows go to `emitter`."""

    def check(self, draft: Draft) -> Output:
        """Run the checks on a draft of the asset's own rows, and check its key."""

    def deliver(self, delivery: Delivery) -> None:
        """Run a destination's producer."""

    def run_checks(self, draft: Draft) -> Verdicts:
        """Run only the checks."""

    def open_target(self) -> Target:
        """Open a destination's target. The caller closes it."""


@attrs.frozen(eq=False)
class Written:
    """What a writer made: an output for the asset or for each partition, and the rows that a preview shows."""

    outputs: Sequence[Output]
    shown: Table
    # The session that reads `shown`.
    storage: Storage


class Writer(ABC, Generic[P]):
    """One way to turn a producer's rows into versions. It also answers the parts of `ctx` that depend on the mode."""

    # Whether a lone query may be stored by the SQL engine, and so never pass through Python.
    may_capture: ClassVar[bool] = True

    def __init__(self, session: Session, plan: P) -> None:
        self._session, self._plan, self._asset = session, plan, session.asset
        self.primary_key = session.asset.primary_key
        self.removals = Removals(session)
        # Whether the producer has said that the latest stands.
        self.keeps_latest = False

    @property
    def stages_rows(self) -> bool:
        """Whether the emitted rows go to a temporary dataset first."""
        return False

    @abstractmethod
    def write(self, steps: Steps) -> Written:
        """Have the rows produced, store them, and have them checked."""

    def copy_from(self, query: RemoteQuery, progress: Callable[[int], None]) -> tuple[Table, int] | None:
        """Have the storage take a connector's lone query as the emitted rows, and count them. None declines."""
        if not self.may_capture:
            return None
        return self._session.copy_from(self._session.dataset(temporary=self.stages_rows), query, progress)

    def expect_rows(self) -> None:
        """Raise if the producer may not call `ctx.emit`."""

    def keep_latest(self) -> bool:
        """Answer `ctx.keep_latest`."""
        self.keeps_latest = self._latest_can_stand()
        return self.keeps_latest

    def _latest_can_stand(self) -> bool:
        return False

    def delta(self, key: str) -> str:
        """Answer `ctx.delta`."""
        raise PuppiError(f'ctx.delta({key!r}) needs mode="incremental" and cursor={key!r}. Or use ctx.input.')

    def this(self) -> str | None:
        """Answer `ctx.this`."""
        return None

    def key_for(self, method: str) -> tuple[str, ...]:
        """Return the key by which a method of `ctx` removes rows. Raise if it may not."""
        raise _keeps_no_rows(method)

    def truncate(self) -> None:
        """Answer `ctx.truncate`."""
        raise _keeps_no_rows("ctx.truncate")

    def replace_by(self, names: tuple[str, ...]) -> None:
        """Answer `ctx.replace_by`."""
        raise PuppiError('ctx.replace_by is for a model with mode="history". An incremental one declares `replace_by`.')

    def discard(self, column: str, values: Iterable[Any]) -> None:
        """Answer `ctx.discard`."""
        raise PuppiError('ctx.discard is for a source with mode="append", since others keep no earlier rows.')

    @property
    def ledger(self) -> Ledger:
        """The value of `ctx.ledger`."""
        raise PuppiError('ctx.ledger is for a source with mode="append". Use ctx.state here.')

    @property
    def discarded(self) -> Sequence[Any]:
        """The calls of `discard` so far, as JSON for a checkpoint. Raise if a checkpoint would lose something."""
        return ()

    @property
    def cursor_from(self) -> Any:
        """The value of `ctx.cursor_from`."""
        return None


def _keeps_no_rows(method: str) -> PuppiError:
    return PuppiError(
        f"{method} is for an append source or an incremental model. Here each version starts with no rows, so "
        "just leave those out."
    )
