"""A ready-made source for a drop folder."""

from __future__ import annotations

import hashlib
import itertools
from typing import Any

from puppi import Asset, Ctx, PuppiError, source
from puppi.plugin import Field, fields_of_schema
from puppi_adapter_filesystem.client import FileClient
from puppi_adapter_filesystem.readers.options import ReadOptions, check_options

FILE = "_file"
MAX_FILES = 2_000_000
# How many listed files are looked up in the ledger at once.
_BATCH = 100_000
_EMITTED_BYTES = 1_000_000


def files(key: str, glob: str, *, connection: str, schema: Any = None, **settings: Any) -> Asset:
    """Declare a source that loads each file matching `glob` once, and a changed one again in place of its old rows.

    The column `_file` names a row's file. `schema` declares the types of columns, and the others are inferred.
    `settings` are any of the `ReadOptions`, and the other arguments of `puppi.source`, except `primary_key`.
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

    new, changed = _unloaded(ctx, client, glob)
    if changed:
        ctx.log(f"Changed, and so loaded again: {', '.join(changed[:20])}")
        ctx.discard(FILE, changed)
    # Small files are emitted together, since each batch has a cost of its own.
    waiting: list[pa.RecordBatch] = []
    size = 0
    for name, batch in client._batches(new, schema, options, ctx.state):
        if FILE in batch.schema.names:
            raise PuppiError(f"{name} has a column named {FILE!r}, which this source adds. Rename it.")
        named = batch.append_column(FILE, pa.repeat(name, batch.num_rows))
        size += named.nbytes + 1000
        if waiting and (size > _EMITTED_BYTES or named.schema != waiting[0].schema):
            ctx.emit(pa.concat_batches(waiting))
            waiting, size = [], named.nbytes
        waiting.append(named)
    if waiting:
        ctx.emit(pa.concat_batches(waiting))


def _unloaded(ctx: Ctx, client: FileClient, glob: str) -> tuple[list[str], list[str]]:
    """List the files to load, and those of them that were loaded with other content. Enter each in the ledger.

    An entry maps a hash of the name to the hashes of the stamp and of the content. Their spelling is stored.
    """
    # Release 0.1.0 kept the same entries in the state.
    if (earlier := ctx.state.pop("files", None)) is not None:
        ctx.ledger.update(earlier)
        ctx.state["file_count"] = len(earlier)
    count, touched = ctx.state.get("file_count", 0), []
    listing = client._stamps(glob)
    while batch := [(name, _brief(name, 14), _brief(stamp, 6)) for name, stamp in itertools.islice(listing, _BATCH)]:
        loaded = ctx.ledger.lookup(key for _, key, _ in batch)
        touched += [(*file, before) for file in batch if (before := loaded.get(file[1], ""))[:6] != file[2]]
        if (count := count + len(batch) - len(loaded)) > MAX_FILES:
            raise PuppiError(
                f"With the files that match {glob!r}, it would have loaded over {MAX_FILES:,}, which is the limit for "
                "a drop folder. Have new files land in another folder, with a source of its own."
            )
    ctx.state["file_count"] = count
    new, changed = [], []
    for name, key, stamp, before in sorted(touched):
        with client.open(name) as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()[:12]  # type: ignore[call-overload]
        ctx.ledger.update({key: stamp + content})
        if content != before[6:]:
            new.append(name)
            changed += [name] * bool(before)
    return new, changed


def _brief(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:length]
