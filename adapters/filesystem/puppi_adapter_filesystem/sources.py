"""A ready-made source for a drop folder."""

from __future__ import annotations

import hashlib
from typing import Any

from puppi import Asset, Ctx, PuppiError, source
from puppi.plugin import Field, fields_of_schema
from puppi_adapter_filesystem.client import FileClient
from puppi_adapter_filesystem.readers.options import ReadOptions, check_options

FILE = "_file"


def files(key: str, glob: str, *, connection: str, schema: Any = None, **settings: Any) -> Asset:
    """Declare a source that loads each file matching `glob` once, and a changed one again in place of its old rows.

    The column `_file` names a row's file. `settings` are the options of `read`, and the fields of a source.
    """
    options: Any = {name: settings.pop(name) for name in ReadOptions.__optional_keys__ & settings.keys()}
    check_options(options := dict(sorted(options.items())))
    fields = [field for field in fields_of_schema(schema) if field.name != FILE] if schema is not None else []
    columns = [
        {"name": field.name, "type": field.type, "required": field.required}
        for field in [*fields, Field(FILE, "string")]
    ]
    if "primary_key" in settings:
        raise PuppiError(f"{key!r} keeps every file's rows, so it has no `primary_key`. Choose among them in a model.")

    def load(ctx: Ctx) -> None:
        _load(ctx, ctx.connection(connection), glob, {"columns": columns[:-1]} if fields else None, options)

    contract = {"columns": columns} if fields else None
    return source(key, run=load, connection=connection, mode="append", cursor=FILE, schema=contract, **settings)


def _load(ctx: Ctx, client: FileClient, glob: str, schema: Any, options: ReadOptions) -> None:
    import pyarrow as pa

    # Short hashes, so that tens of thousands of files fit in the state: of the name, to the stamp's and the content's.
    loaded: dict[str, str] = ctx.state.setdefault("files", {})
    new, changed = [], []
    for name, stamp in client._stamps(glob).items():
        before = loaded.get(short := _brief(name, 14), "")
        if before[:6] != (stamp := _brief(stamp, 6)):
            with client.open(name) as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()[:12]  # type: ignore[call-overload]
            loaded[short] = stamp + content
            if content != before[6:]:
                new.append(name)
                changed += [name] * bool(before)
    if changed:
        ctx.log(f"Changed, and so loaded again: {', '.join(changed[:20])}")
        ctx.discard(FILE, changed)
    for name, batch in client._batches(new, schema, options, ctx.state.setdefault("columns", {})):
        if FILE in batch.schema.names:
            raise PuppiError(f"{name} has a column named {FILE!r}, which this source adds. Rename it.")
        ctx.emit(batch.append_column(FILE, pa.repeat(name, batch.num_rows)))


def _brief(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:length]
