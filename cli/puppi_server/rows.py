"""Sends rows as a response, in JSON or in Arrow, without holding them all in memory."""

from __future__ import annotations

import json
import tempfile
from collections.abc import AsyncIterator, Generator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import anyio
from litestar.response import Stream

from puppi import PuppiError
from puppi.data.json_text import shown
from puppi.engine.api.protocol import TYPES_HEADER, ArrowStream, RowStream

_CHUNK_BYTES = 256_000


def json_rows(opening: AbstractContextManager[RowStream]) -> Any:
    """Stream one JSON value with a row on each line, so that neither end holds them all. A late error adds `error`."""

    def chunks() -> Generator[str, None, None]:
        with opening as found:
            yield f'{{"columns": {json.dumps(found.columns)}, "rows": ['
            pending, lead = "", "\n"
            try:
                for row in found.rows:
                    pending, lead = pending + lead + json.dumps(shown(row)), "\n,"
                    if len(pending) > _CHUNK_BYTES:
                        yield pending
                        pending = ""
                yield pending + "\n]}\n"
            except PuppiError as error:
                yield f'{pending}\n], "error": {json.dumps(str(error))}}}\n'

    return _streamed(chunks(), "application/json", {})


def arrow_rows(opening: AbstractContextManager[ArrowStream], scratch: Path) -> Any:
    """Send an Arrow IPC stream. That has no place for a late error, so it is first written to a file, whole."""
    import pyarrow as pa

    headers: dict[str, str] = {}

    def chunks() -> Generator[bytes, None, None]:
        with tempfile.TemporaryFile(dir=scratch) as file:
            with opening as found, pa.ipc.new_stream(file, found.reader.schema) as writer:
                for batch in found.reader:
                    writer.write_batch(batch)
            headers.update({"Content-Length": str(file.tell()), TYPES_HEADER: "native" if found.native else "portable"})
            file.seek(0)
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk

    return _streamed(chunks(), "application/vnd.apache.arrow.stream", headers)


def _streamed(rest: Generator[Any, None, None], media_type: str, headers: dict[str, str]) -> Any:
    """Stream some chunks. The first is made now, so that an error up to then is the response's status."""
    first = next(rest)

    async def body() -> AsyncIterator[Any]:
        try:
            yield first
            while chunk := await anyio.to_thread.run_sync(next, rest, ""):
                yield chunk
        finally:
            # Also when the client goes away, or the asset would stay pinned.
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(rest.close)

    return Stream(body(), media_type=media_type, headers=headers)
