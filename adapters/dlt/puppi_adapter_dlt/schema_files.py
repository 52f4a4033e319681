"""Refuses the schema file that dlt would read from beside a source, since neither a bundle nor a hash holds it."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dlt.extract import DltSource
from dlt.extract.reference import SourceReference

from puppi import PuppiError
from puppi_adapter_dlt.snapshot import LIBRARIES


def refuse_schema_files(sources: Iterable[Any]) -> None:
    """Raise if one of these dlt sources, called or not, has a schema file that is not part of an installed package."""
    for each in sources:
        called = [ref.factory for ref in SourceReference.SOURCES.values() if ref.name == each.name]
        factories: list[Any] = called if isinstance(each, DltSource) else [each]
        for factory in (found for found in factories if not found.schema and inspect.isfunction(found._f)):
            code = Path(inspect.getsourcefile(factory._f) or "")
            files = (
                code.with_name(f"{factory.name or factory._f.__name__}.schema.{kind}") for kind in ("yaml", "json")
            )
            if not str(code).startswith(LIBRARIES) and (file := next(filter(Path.exists, files), None)):
                raise PuppiError(
                    f"dlt would take hints from {file.name}, which a server or a cluster would run without. Move them "
                    "to the resources' decorators or to apply_hints, and remove the file."
                )
