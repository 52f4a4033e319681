"""Guards against dlt reading its settings while a pipeline is imported, when there is no connection."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from dlt.common.configuration.exceptions import ConfigFieldMissingException
from dlt.common.configuration.providers import ConfigProvider
from dlt.common.configuration.providers.provider import EXPLICIT_VALUES_PROVIDER_NAME
from dlt.common.configuration.resolve import resolve_single_provider_value
from dlt.common.configuration.specs import RuntimeConfiguration
from dlt.common.configuration.utils import get_resolved_traces
from dlt.extract import DltSource

from puppi import PuppiError

_REMEDY = (
    "Under Puppi, dlt's settings come from a `dlt` connection, and only while an asset runs. So give puppi_adapter_dlt "
    'the source uncalled, or in a lambda: source("crm", lambda: crm(region="eu"), connection="dlt").'
)
# The sections and names of the settings that dlt looked for and did not find, by the module that asked.
_DEFAULTED: weakref.WeakKeyDictionary[ModuleType, set[tuple[tuple[str, ...], str]]] = weakref.WeakKeyDictionary()


def refuse_settings_already_read() -> None:
    """Raise if dlt has taken a value from its own files or from the environment since the last call."""
    log = get_resolved_traces()
    traces = log.all_traces
    log.clear()
    for trace in traces:
        is_dlts_own = isinstance(trace.config, RuntimeConfiguration) or "providers" in (trace.sections or ())
        if trace.provider_name == EXPLICIT_VALUES_PROVIDER_NAME or is_dlts_own:
            continue
        if trace.value is not None:
            raise PuppiError(
                f"dlt read the setting {trace.key!r} from {trace.provider_name} while the pipeline was imported. "
                + _REMEDY
            )
        if module := sys.modules.get(type(trace.config).__module__):
            _DEFAULTED.setdefault(module, set()).add((tuple(trace.sections or ()), trace.key))


def refuse_settings_too_late(source: DltSource, providers: Sequence[ConfigProvider]) -> None:
    """Raise if `providers` have a setting for which a source, called as it was imported, has used its default."""
    own = ("sources", source.section, source.name)
    current = (found for module, found in _DEFAULTED.items() if sys.modules.get(module.__name__) is module)
    for key in sorted({key for found in current for sections, key in found if sections == own}):
        if any(
            resolve_single_provider_value(each, key, Any, explicit_sections=own)[0] is not None for each in providers
        ):
            raise PuppiError(
                f"The connection sets {key!r}, but the source was called before that could apply. {_REMEDY}"
            )


def _explain_missing_settings() -> None:
    """Add a note to dlt's error, which arises before any call of ours, and would send the user to `secrets.toml`."""
    original = ConfigFieldMissingException.__init__

    def init(self: ConfigFieldMissingException, *arguments: Any, **keywords: Any) -> None:
        original(self, *arguments, **keywords)
        self.add_note(_REMEDY)

    ConfigFieldMissingException.__init__ = init  # type: ignore[method-assign]


_explain_missing_settings()
