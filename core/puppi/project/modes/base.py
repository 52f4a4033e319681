"""What a mode's strategy is asked, and what it answers with."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import attrs

from puppi.data.records import Variant
from puppi.data.versions import Consumed, Version
from puppi.errors import PuppiError
from puppi.project.enums import Reason, Role
from puppi.project.manifest import AssetSpec, Manifest


@attrs.frozen(kw_only=True, eq=False)
class Baseline:
    """A latest that an attempt starts from, and the code that it was built with."""

    version: Version
    code_version: str
    consumed: Consumed = attrs.field(factory=dict)
    # Whether its stored data is gone.
    missing: bool = False
    # Whether an erasure has taken rows from it.
    cleaned: bool = False
    # Whether a variable that it read has another value now.
    outdated: bool = False


@attrs.frozen(kw_only=True, eq=False)
class Followed:
    """A model's cursor upstream: the version to read and when it was made, and the one last `read`, if it is kept."""

    version: Version
    made_at: float
    read: Version | None = None


@attrs.frozen(kw_only=True, eq=False)
class Situation:
    """All that a strategy may go by when it plans one attempt."""

    asset: AssetSpec
    manifest: Manifest | None = None
    latest: Baseline | None = None
    # For an attempt that splits its rows by key: the latest of each partition, in commit order.
    partitions: Mapping[str, Baseline] | None = None
    # The version of each upstream that the attempt will read.
    inputs: Consumed = attrs.field(factory=dict)
    reasons: tuple[Reason, ...] = ()
    forced: bool = False
    full_refresh: bool = False
    # Whether that is only since all its rows follow from versions that were rolled back.
    starts_over: bool = False
    skip_checks: bool = False
    # Whether a reader needs every delta as it was written, so that replaced rows must stay.
    keep_superseded: bool = False
    followed: Followed | None = None
    # Whether rows were erased upstream, and must leave no trace here.
    erasing: bool = False
    # The cursor value from which an append source is to be read again, as it was typed.
    since: str | None = None

    def is_comparable(self, latest: Baseline) -> bool:
        """Say whether rows equal to this latest's would be no change: it is still stored, and is not `is_redefined`."""
        return not latest.missing and not self.is_redefined(latest)

    def is_redefined(self, latest: Baseline) -> bool:
        """Say whether a latest was made with other code, or other values of its variables."""
        return latest.outdated or latest.code_version != self.asset.code_version

    def common_fields(self) -> dict[str, Any]:
        """Return the fields that every `WritePlan` has."""
        latest = self.latest
        return {
            "previous": latest.version if latest and not latest.missing else None,
            "may_be_unchanged": bool(latest and self.is_comparable(latest) and not self.forced),
            "full_refresh": self.full_refresh,
            "starts_over": self.starts_over,
        }


@attrs.frozen(kw_only=True)
class WritePlan(Variant):
    """How a worker is to write one attempt's rows. Each subclass has a writer in the runtime."""

    # The latest, if its data is still stored.
    previous: Version | None = None
    # Whether rows equal to the latest's make the attempt `unchanged`.
    may_be_unchanged: bool = False
    full_refresh: bool = False
    starts_over: bool = False

    @property
    def extends(self) -> bool:
        """Whether the rows are a delta on `previous`."""
        return False

    @property
    def nothing_new(self) -> bool:
        """Whether the producer need not run, since it has nothing to read."""
        return False

    @property
    def optional_storages(self) -> tuple[str, ...]:
        """The connections that the attempt may want to read, and can do without."""
        return ()

    def commits_needed(self, asset: AssetSpec) -> int:
        """Count the commit numbers that the attempt may use."""
        return 0


@attrs.frozen(kw_only=True)
class DeltaPlan(WritePlan):
    """Add the rows to `previous` as one commit, or start a new table of deltas with them."""

    extends: bool = False
    keep_superseded: bool = False
    # Whether the producer makes the whole table, which is stored as its difference from `previous`.
    rebuilds: bool = False
    # Whether that must go to a new dataset, so that the version shares no data with earlier ones.
    restates: bool = False

    def commits_needed(self, asset: AssetSpec) -> int:
        return 1


class Strategy(ABC):
    """The rules of one mode. They are pure: a strategy reads neither the state nor a storage."""

    # The roles that may declare the mode.
    roles: ClassVar[tuple[Role, ...]]
    # Whether its rows may be the only copy, so that only --full-refresh starts it again.
    keeps_history: ClassVar[bool] = False
    # Whether it needs its upstream to keep the rows that later deltas replaced.
    needs_every_delta: ClassVar[bool] = False
    # Whether its versions are its own rows. If not, a rollback never calls it `repointed`.
    holds_rows: ClassVar[bool] = True
    # Whether it follows when its upstream is rolled back.
    follows_rollback: ClassVar[bool] = True

    def check_declaration(self, role: Role, given: Mapping[str, Any]) -> str | None:
        """Raise if the declared fields do not suit the mode, or return a warning."""
        return None

    def check_upstream(self, asset: AssetSpec, upstream: AssetSpec) -> str | None:
        """Raise if the asset cannot read this upstream, or return a warning."""
        return None

    @abstractmethod
    def plan(self, situation: Situation) -> WritePlan:
        """Decide how an attempt is to write its rows."""

    def note(self, situation: Situation) -> str | None:
        """Explain anything unusual about the plan, for the attempt's record."""
        return None

    def forecast(self, situation: Situation, changing: Sequence[AssetSpec]) -> str | None:
        """Explain the same for `puppi plan`, supposing that the upstreams in `changing` get new versions first."""
        return None

    def refusal(self, situation: Situation) -> str | None:
        """Say why the asset cannot go on from its latest, or return None if it can."""
        latest = situation.latest
        if not (self.keeps_history and latest and latest.missing) or situation.full_refresh:
            return None
        return (
            "It cannot go on from its history, since its stored data is missing. "
            f"Put that back, or load it again from the start with `puppi run {situation.asset.key} --full-refresh`."
        )

    def rollback_refusal(self, asset: AssetSpec) -> str | None:
        """Say why a rollback cannot start at this asset, or return None if it can."""
        return None

    def rollback_note(self, asset: AssetSpec, manifest: Manifest) -> str | None:
        """Say what a rollback of an upstream leaves behind in this asset."""
        return None


def expect_no_upstream_cursor(given: Mapping[str, Any]) -> None:
    """Refuse `cursor` on a model that follows no deltas."""
    if "cursor" in given:
        raise PuppiError('`cursor` needs mode="incremental". Set that, or remove it.')
