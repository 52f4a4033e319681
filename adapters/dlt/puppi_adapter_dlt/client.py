"""The client of a `dlt` connection: the documents from which dlt reads its settings."""

from __future__ import annotations

import copy
import json
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from puppi import PuppiError
from puppi.plugin import Secrets


class Client:
    """The settings of a `dlt` connection. `config` and `secrets` are laid out as dlt's two TOML files are."""

    def __init__(self, config: dict[str, Any], secrets: dict[str, str]) -> None:
        plain = config.get("config") or {}
        if not isinstance(plain, dict):
            raise PuppiError('`config` of a dlt connection must be a JSON object, such as {"page_size": 100}.')
        self.config = _with_sections(plain, "config")
        self.secrets = _with_sections(_parse(secrets.get("secrets") or "{}"), "secrets")
        masks = Secrets(secrets)
        for _, value in leaves(self.secrets):
            if not isinstance(value, bool):
                masks.hide(str(value))

    def check(self) -> str:
        """Count the settings, for `puppi doctor`. Only a run shows whether a service accepts them."""
        return f"has {len(list(leaves(self.config)))} plain and {len(list(leaves(self.secrets)))} secret settings"


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value inside nested dicts and lists, with its dotted path."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from leaves(item, f"{path}.{name}" if path else name)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, path)
    elif value is not None:
        yield path, value


def _parse(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text))
    except ValueError:
        # The parser's message may quote a secret.
        raise PuppiError(
            'The secret `secrets` of a dlt connection must be a JSON object or TOML, such as {"api_key": "..."}.'
        ) from None


def _with_sections(document: Mapping[str, Any], field: str) -> dict[str, Any]:
    """Copy a document, with each name such as `sources.crm.api_key` at its top turned into sections."""
    found = {name: copy.deepcopy(value) for name, value in document.items() if "." not in name}
    for name in (name for name in document if "." in name):
        *sections, last = name.split(".")
        node = found
        for section in sections:
            node = node.setdefault(section, {}) if isinstance(node, dict) else node
        if not isinstance(node, dict) or last in node:
            raise PuppiError(f"`{field}` of a dlt connection sets {name} twice. Keep one.")
        node[last] = copy.deepcopy(document[name])
    return found
