"""The scaffolding of a new project, or of a new connector."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

from puppi import PuppiError
from puppi.discovery import Plugins
from puppi.plugin import Connector, Scaffold, suggest

_TEMPLATES = {"puppi.config.py": "config.txt", "src/pipeline.py": "pipeline.txt", ".gitignore": "gitignore.txt"}
_STORAGE, _FALLBACK = "warehouse", "filesystem"


def scaffold(root: Path, adapter: str, plugins: Plugins, given: Scaffold | None = None) -> tuple[list[str], list[str]]:
    """Write a new project. Return the files that were written, and the variables that its bindings name."""
    connectors = {_STORAGE: _connector(adapter, plugins)}
    if not plugins.offers_storage(adapter):
        connectors = {_STORAGE: _connector(_FALLBACK, plugins), adapter: connectors[_STORAGE]}
    listed = json.dumps({name: {"type": connector.type} for name, connector in connectors.items()})
    files = {name: _filled(file, connections=listed) for name, file in _TEMPLATES.items()}
    if pipeline := given.pipeline if given else plugins.example(adapter):
        files["src/pipeline.py"] = pipeline
    chosen = {adapter: given.binding} if given else {}
    files["bindings.local.json"] = bindings = json.dumps(_bindings(connectors, chosen), indent=2) + "\n"
    _write(root, files)
    return list(files), re.findall(r'"env": "(\w+)"', bindings)


def scaffold_connector(folder: Path, name: str, plugins: Plugins) -> Path:
    if not re.fullmatch(r"[a-z][a-z0-9]*([_-][a-z0-9]+)*", name) or name in plugins.adapter_types:
        raise PuppiError(f"{name!r} is taken, or cannot name a connector. Use lower-case letters, digits, '-' and '_'.")
    root, module = folder / f"puppi-adapter-{name}", f"puppi_adapter_{name.replace('-', '_')}"
    parts = {
        "pyproject.toml": "pyproject",
        "README.md": "readme",
        f"{module}/__init__.py": "module",
        "tests/test_conformance.py": "tests",
    }
    _write(
        root,
        {path: _filled(f"connector-{part}.txt", name=name, module=module) for path, part in parts.items()}
        | {f"{module}/py.typed": ""},
    )
    return root


def _filled(template: str, **values: str) -> str:
    return Template((resources.files("puppi_cli") / "templates" / template).read_text("utf-8")).substitute(values)


def _write(root: Path, files: dict[str, str]) -> None:
    if clashes := [name for name in files if name != ".gitignore" and (root / name).exists()]:
        raise PuppiError(
            f"{root} already has {', '.join(clashes)}, and nothing was overwritten. Choose another folder."
        )
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with (root / name).open("a", encoding="utf-8") as file:
            file.write(f"\n{text}" if file.tell() else text)


def _connector(name: str, plugins: Plugins) -> Connector:
    if (connector := plugins.connector(name)) is None:
        raise PuppiError(
            f"No adapter of type {name!r} is installed. Install "
            f"puppi-adapter-{name}.{suggest(name, plugins.adapter_types)}"
        )
    return connector


def _bindings(connectors: dict[str, Connector], chosen: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Bind each connection as its sample does, but for the fields that are `chosen` for its type."""
    bindings: dict[str, Any] = {}
    secrets: dict[str, Any] = {}
    for name, connector in connectors.items():
        sample, config, refs = {**connector.sample_binding, **chosen.get(connector.type, {})}, {}, {}
        for field, kind in (connector.config_schema or {}).items():
            default = {"default": connector.config_defaults.get(field)} if kind.endswith("null") else {}
            if (value := sample.get(field, {"env": _variable(connector, field), **default})) is not None:
                config[field] = value
        for field in (field for field in connector.secret_fields or () if sample.get(field, "") is not None):
            refs[field] = f"{name}_{field}"
            secrets[refs[field]] = sample.get(field, {"env": _variable(connector, field)})
        bindings[name] = {"config": config, **({"secret_refs": refs} if refs else {})}
    return {"environment": "dev", "bindings": bindings, "secrets": secrets}


def _variable(connector: Connector, field: str) -> str:
    return re.sub(r"\W", "_", f"{connector.type}_{field}").upper()
