"""Guards against dlt reading its settings while a pipeline is imported, when there is no connection."""

from __future__ import annotations

from typing import Any

from dlt.common.configuration.exceptions import ConfigFieldMissingException
from dlt.common.configuration.providers.provider import EXPLICIT_VALUES_PROVIDER_NAME
from dlt.common.configuration.specs import RuntimeConfiguration
from dlt.common.configuration.utils import get_resolved_traces

from puppi import PuppiError

_REMEDY = (
    "Under Puppi, dlt's settings come from a `dlt` connection, and only while an asset runs. So give puppi_adapter_dlt "
    'the source uncalled, or in a lambda: source("crm", lambda: crm(region="eu"), connection="dlt").'
)


def refuse_settings_already_read() -> None:
    """Raise if dlt has taken a value from its own files or from the environment since the last call."""
    log = get_resolved_traces()
    traces = log.resolved_traces
    log.clear()
    for trace in traces:
        is_dlts_own = isinstance(trace.config, RuntimeConfiguration) or "providers" in (trace.sections or ())
        if trace.provider_name != EXPLICIT_VALUES_PROVIDER_NAME and not is_dlts_own:
            raise PuppiError(
                f"dlt read the setting {trace.key!r} from {trace.provider_name} while the pipeline was imported. "
                + _REMEDY
            )


def _explain_missing_settings() -> None:
    """Add a note to dlt's error, which arises before any call of ours, and would send the user to `secrets.toml`."""
    original = ConfigFieldMissingException.__init__

    def init(self: ConfigFieldMissingException, *arguments: Any, **keywords: Any) -> None:
        original(self, *arguments, **keywords)
        self.add_note(_REMEDY)

    ConfigFieldMissingException.__init__ = init  # type: ignore[method-assign]


_explain_missing_settings()
