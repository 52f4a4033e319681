"""Reads files in two passes: the first keeps their text on disk and learns its types, and the second converts it."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import attrs
import pyarrow as pa

from puppi import PuppiError
from puppi.plugin import Field, check_names, suggest
from puppi_adapter_filesystem.folder import Folder
from puppi_adapter_filesystem.readers.columns import TextColumn, widest
from puppi_adapter_filesystem.readers.delimited import read_delimited
from puppi_adapter_filesystem.readers.documents import Document, documents
from puppi_adapter_filesystem.readers.grids import Chunk, loose, table_of
from puppi_adapter_filesystem.readers.options import ReadOptions
from puppi_adapter_filesystem.readers.records import read_records
from puppi_adapter_filesystem.readers.workbooks import read_workbook


@attrs.define
class _Kept:
    file: str
    document: Document
    columns: dict[str, TextColumn] = attrs.field(factory=dict)
    batches: list[tuple[pa.Schema, int, frozenset[str]]] = attrs.field(factory=list)


class Reader:
    """`known` has the columns that earlier files had, with their types. It is brought up to date."""

    def __init__(self, folder: Folder, fields: Sequence[Field], options: ReadOptions, known: dict[str, str]) -> None:
        self._folder, self._options, self._known = folder, options, known
        self._fields = {field.name: field for field in fields}
        self._kinds = {name: {kind} for name, kind in known.items()}
        self._names = dict.fromkeys([*self._fields, *known])

    def batches(self, files: Iterable[str]) -> Iterator[tuple[str, pa.RecordBatch]]:
        """Each with its file's name."""
        with tempfile.TemporaryFile() as spool:
            kept = [
                self._keep(file, found, spool)
                for file in files
                for found in documents(self._folder, file, self._options)
            ]
            self._known |= {name: widest(kinds) for name, kinds in self._kinds.items()}
            spool.seek(0)
            for each in kept:
                for schema, size, text in each.batches:
                    yield (
                        each.file,
                        self._typed(each, pa.ipc.read_record_batch(pa.py_buffer(spool.read(size)), schema), text),
                    )

    def _keep(self, file: str, document: Document, spool: IO[bytes]) -> _Kept:
        kept, seen = _Kept(file, document), set()
        chunks, delimiter, options = self._open(document)
        for chunk in chunks:
            names = self._aligned(document, chunk.batch.schema.names)
            text = frozenset(new for old, new in zip(chunk.batch.schema.names, names, strict=True) if old in chunk.text)
            batch = chunk.batch.rename_columns(names)
            for name in text:
                declared = self._fields[name].kind if name in self._fields else None
                kept.columns.setdefault(name, TextColumn(document, name, declared, options)).see(
                    batch.column(name), chunk.numbers
                )
            seen |= set(names)
            kept.batches.append((batch.schema, spool.write(batch.serialize()), text))
        for field in self._fields.values() if kept.batches else ():
            sparse = document.format.startswith("json") and field.nullable
            if field.name not in seen and field.required and not sparse:
                raise document.fault(
                    f"It has no column {field.name!r}. Check `header` and `delimiter`.{suggest(field.name, seen)}"
                )
        evidence = {way for column in kept.columns.values() for way in column.evidence}
        for name, column in kept.columns.items():
            kind = column.settle(evidence, delimiter)
            # Nothing but NA says nothing of a type, if other files do.
            kinds = {kind, *(column.ways.get(column.way or "", set()) & {"wide"})}
            self._kinds.setdefault(name, set()).update(kinds if column.filled or not self._kinds.get(name) else ())
        return kept

    def _open(self, document: Document) -> tuple[Iterator[Chunk], str | None, ReadOptions]:
        options, fields = self._options, list(self._fields.values())
        if document.format == "parquet":
            return _parquet(document), None, options
        if document.format.startswith("json"):
            return read_records(document, options, fields), None, {"decimal": ".", **options}
        grid = (
            read_workbook(document, options, fields) if document.format == "xlsx" else read_delimited(document, options)
        )
        return table_of(document, grid, options, fields), grid.delimiter, options

    def _aligned(self, document: Document, found: Sequence[str]) -> list[str]:
        """Each name as the schema, or else the first file, spells it."""
        spellings = {loose(name): name for name in reversed(self._names) if name not in found}
        names = [name if name in self._names else spellings.get(loose(name), name) for name in found]
        try:
            check_names(names)
        except PuppiError as error:
            raise document.fault(str(error)) from None
        self._names |= dict.fromkeys(names)
        return names

    def _typed(self, kept: _Kept, batch: pa.RecordBatch, text: frozenset[str]) -> pa.RecordBatch:
        arrays: dict[str, Any] = {}
        for name in dict.fromkeys([*self._fields, *batch.schema.names]):
            if name not in batch.schema.names:
                arrays[name] = pa.nulls(batch.num_rows)
            elif name not in text:
                arrays[name] = batch.column(name)
            else:
                field = self._fields.get(name)
                if (
                    array := kept.columns[name].convert(batch.column(name), field.kind if field else self._known[name])
                ) is None:
                    raise kept.document.fault(
                        f"Column {name!r} has values that no one type holds exactly. Declare it as string."
                    )
                arrays[name] = (
                    array.fill_null("")
                    if field and field.type == "string" and not kept.document.format.startswith("json")
                    else array
                )
        return pa.record_batch(arrays)


def _parquet(document: Document) -> Iterator[Chunk]:
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(document.stream, pre_buffer=False, buffer_size=1 << 20)
        for batch in (
            file.iter_batches(16_384) if file.metadata.num_rows else [pa.RecordBatch.from_pylist([], file.schema_arrow)]
        ):
            plain = [
                array.dictionary_decode() if pa.types.is_dictionary(array.type) else array for array in batch.columns
            ]
            yield Chunk(pa.RecordBatch.from_arrays(plain, names=batch.schema.names), (), frozenset())
    except (pa.ArrowException, OSError) as error:
        raise document.fault(f"It is not a whole Parquet file ({error}). Get a whole copy.") from None
