"""`puppi_env.pyi`: a `Ctx` that knows this project's keys, connections and rows."""

from __future__ import annotations

import json
import keyword
import re
from collections.abc import Iterable, Mapping

from puppi.data.columns import Field
from puppi.project.enums import Role
from puppi.project.manifest import Manifest

STUB_FILE = "puppi_env.pyi"
_TYPES = {
    "string": "str | _uuid.UUID | _enum.Enum",
    "integer": "int",
    "float": "float",
    "boolean": "bool",
    "json": "Any",
    "null": "None",
    "date": "_dt.date | str",
    "timestamp": "_dt.datetime | str",
    "timestamptz": "_dt.datetime | str",
    "decimal": "_decimal.Decimal | int",
    "binary": "bytes",
    "interval": "_dt.timedelta",
    "time": "_dt.time | str",
    "uuid": "_uuid.UUID | str",
    "list": "list[Any] | Iterable[Any]",
    "struct": "Any",
    "map": "Any",
}
_HEAD = """\
# Written by `puppi build`. Edits are overwritten.
# ruff: noqa
import abc as _abc
import datetime as _dt
import decimal as _decimal
import enum as _enum
import uuid as _uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, Literal, Never, NotRequired, Protocol, TypeAlias, TypedDict, overload

import puppi
from typing_extensions import TypeVar
"""
_CTX = """
class _ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...

_Row = TypeVar("_Row", default={rows})

class Ctx(puppi.Ctx, Generic[_Row], metaclass=_abc.ABCMeta):
    def input(self, key: AssetKey | puppi.Asset | Callable[..., Any]) -> str: ...
    def delta(self, key: AssetKey | puppi.Asset | Callable[..., Any]) -> str: ...
    # Mapping[str, Never] admits dict[str, Any], whose values are unknown, but no dict that is known to be wrong.
    @overload
    def emit(self, rows: Iterable[_Row]) -> None: ...
    @overload
    def emit(self, rows: Iterable[Mapping[str, Never]] | _ArrowStream) -> None: ...
"""


def write_stub(manifest: Manifest, with_client: Mapping[str, str]) -> str:
    """Generate the text of the type stub. `with_client` maps a connection to the module that has its `Client`."""
    modules = sorted(set(with_client.values()))
    lines = [_HEAD, *(f"from {module} import Client as _Client{n}" for n, module in enumerate(modules)), ""]
    lines.append(f"AssetKey: TypeAlias = {_literal(manifest.by_key)}")
    lines.append(f"ConnectionName: TypeAlias = {_literal(manifest.connections)}\n")
    rows: list[str] = []
    names: set[str] = set()
    for asset in manifest.assets:
        emits = asset.producer == "python"
        if asset.schema is None or asset.role is Role.RAW:
            rows += ["Any"] * emits
            continue
        name = "".join(word.capitalize() for word in re.split(r"[\W_]+", asset.key))
        while name in names or not name.isidentifier():
            name = f"Asset{name}" if f"A{name}".isidentifier() else f"Asset{len(names)}"
        names.add(name)
        lines += _row_types(name, asset.schema.columns)
        rows += [f"{name}Row", f"_{name}Dict", f"_{name}Object"] * emits
    lines.append(_CTX.format(rows="Any" if "Any" in rows or not rows else " | ".join(rows)).rstrip("\n"))
    for connection in manifest.connections:
        client = f"_Client{modules.index(with_client[connection])}" if connection in with_client else "Any"
        lines += ["    @overload"] * (len(manifest.connections) > 1)
        lines.append(f"    def connection(self, name: {_literal([connection])}) -> {client}: ...")
    if not manifest.connections:
        lines.append("    def connection(self, name: Never) -> Any: ...")
    return "\n".join(lines) + "\n"


def _literal(values: Iterable[str]) -> str:
    texts = [json.dumps(value, ensure_ascii=False) for value in sorted(values)]
    return f"Literal[{', '.join(texts)}]" if texts else "Never"


def _row_types(name: str, fields: tuple[Field, ...]) -> list[str]:
    def hint(field: Field, *, emitted: bool) -> str:
        kind = _TYPES[field.kind.partition("<")[0]]
        kind = kind if emitted else kind.partition(" ")[0]
        return f"{kind} | None" if field.nullable and kind not in ("Any", "None") else kind

    def typed_dict(title: str, *, emitted: bool) -> str:
        kinds = {f.name: ("{}" if f.required else "NotRequired[{}]").format(hint(f, emitted=emitted)) for f in fields}
        entries = ", ".join(f"{json.dumps(column, ensure_ascii=False)}: {kind}" for column, kind in kinds.items())
        return f'{title} = TypedDict("{title}", {{{entries}}})'

    lines = [typed_dict(f"{name}Row", emitted=False), typed_dict(f"_{name}Dict", emitted=True), ""]
    lines.append(f"class _{name}Object(Protocol):")
    usable = [field for field in fields if field.name.isidentifier() and not keyword.iskeyword(field.name)]
    for field in usable:
        lines += ["    @property", f"    def {field.name}(self) -> {hint(field, emitted=True)}: ..."]
    return [*lines, *["    _unnamed: Never"] * (not usable), ""]
