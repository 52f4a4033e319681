"""What the last parse can spare the next, when only the text of some models or seeds has changed.

Any other edit has the whole project parsed again, since it may reach any node.
"""

from __future__ import annotations

import contextlib
import pickle

import attrs

from puppi_adapter_dbt.cache import Cache
from puppi_adapter_dbt.plan import Plan


@attrs.define(eq=False)
class Memory:
    plan: Plan | None = None
    manifest: bytes | None = None
    # dbt's warnings, which it gives only for what it parses.
    messages: list[tuple[str, str]] = attrs.field(factory=list)
    # The pickled `Findings` of each rehearsal, by a hash of its node: those that may be reused, and those to keep.
    earlier: dict[str, bytes] = attrs.field(factory=dict)
    findings: dict[str, bytes] = attrs.field(factory=dict)

    @classmethod
    def recall(cls, cache: Cache, blank: Plan) -> Memory:
        last = cache.newest_plan()
        if (
            last
            and repr(last.settings) == repr(blank.settings)
            and last.files.keys() == blank.files.keys()
            and last.holds_here
        ):
            changed = {name for name, digest in blank.files.items() if digest != last.files[name]}
            if changed <= {model.file for model in last.models.values() if model.kind != "snapshot"}:
                with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
                    messages, earlier = pickle.loads(cache.findings_file(last).read_bytes())
                    # A warning may be about one of the files that have changed.
                    if not any(name in message for name in changed for _, message in messages):
                        return cls(last, cache.manifest_file(last).read_bytes(), messages, earlier)
        return cls()

    def keep(self, cache: Cache, plan: Plan, manifest: bytes) -> None:
        cache.write(cache.manifest_file(plan), manifest)
        cache.write(cache.findings_file(plan), pickle.dumps((self.messages, self.findings)))
