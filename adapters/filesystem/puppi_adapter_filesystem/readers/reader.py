"""A two-pass file reader: the first pass spools text to disk and infers its types, and the second converts it."""

from __future__ import annotations

import pickle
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
from puppi_adapter_filesystem.readers.grids import Chunk, match_key, table_of
from puppi_adapter_filesystem.readers.options import ReadOptions
from puppi_adapter_filesystem.readers.records import read_records
from puppi_adapter_filesystem.readers.workbooks import read_workbook


@attrs.define
class _SpooledDocument:
    """A document whose batches are in the spool, with the type inference of its text columns."""

    file: str
    document: Document
    columns: dict[str, TextColumn] = attrs.field(factory=dict)
    batches: list[tuple[pa.Schema, int, frozenset[str]]] = attrs.field(factory=list)


class Reader:
    """A reader of several files as one table. It updates `known`, the columns of earlier files with their types."""

    def __init__(self, folder: Folder, fields: Sequence[Field], options: ReadOptions, known: dict[str, str]) -> None:
        self._folder, self._options, self._known = folder, options, known
        self._fields = {field.name: field for field in fields}
        self._kinds = {name: {kind} for name, kind in known.items()}
        self._names = dict.fromkeys([*self._fields, *known])

    def batches(self, files: Iterable[str]) -> Iterator[tuple[str, pa.RecordBatch]]:
        """Yield the typed batches of these files, each with its file's name."""
        # What is known of each document waits on disk too, since there may be a million.
        with tempfile.TemporaryFile() as spool, tempfile.TemporaryFile() as notes:
            count = 0
            for file in files:
                for found in documents(self._folder, file, self._options):
                    pickle.dump(self._spool(file, found, spool), notes)
                    count += 1
            self._known |= {name: widest(kinds) for name, kinds in self._kinds.items()}
            spool.seek(0)
            notes.seek(0)
            for each in (pickle.load(notes) for _ in range(count)):
                for schema, size, text in each.batches:
                    yield (
                        each.file,
                        self._typed(each, pa.ipc.read_record_batch(pa.py_buffer(spool.read(size)), schema), text),
                    )

    def _spool(self, file: str, document: Document, spool: IO[bytes]) -> _SpooledDocument:
        spooled, seen = _SpooledDocument(file, document), set()
        chunks, delimiter, options = self._open(document)
        for chunk in chunks:
            names = self._match_names(document, chunk.batch.schema.names)
            text = frozenset(new for old, new in zip(chunk.batch.schema.names, names, strict=True) if old in chunk.text)
            batch = chunk.batch.rename_columns(names)
            for name in text:
                declared = self._fields[name].kind if name in self._fields else None
                spooled.columns.setdefault(name, TextColumn(document, name, declared, options)).observe(
                    batch.column(name), chunk.numbers
                )
            seen |= set(names)
            spooled.batches.append((batch.schema, spool.write(batch.serialize()), text))
        for field in self._fields.values() if spooled.batches else ():
            sparse = document.format.startswith("json") and field.nullable
            if field.name not in seen and field.required and not sparse:
                raise document.error(
                    f"It has no column {field.name!r}. Check `header` and `delimiter`.{suggest(field.name, seen)}"
                )
        evidence = {notation for column in spooled.columns.values() for notation in column.evidence}
        for name, column in spooled.columns.items():
            kind = column.infer_type(evidence, delimiter)
            # Nothing but NA says nothing of a type, if other files do.
            kinds = {kind, *(column.candidates.get(column.notation or "", set()) & {"wide"})}
            self._kinds.setdefault(name, set()).update(kinds if column.filled or not self._kinds.get(name) else ())
        return spooled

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

    def _match_names(self, document: Document, found: Sequence[str]) -> list[str]:
        """Respell each column name as the schema does, or else as the first file that had it does."""
        spellings = {match_key(name): name for name in reversed(self._names) if name not in found}
        names = [name if name in self._names else spellings.get(match_key(name), name) for name in found]
        try:
            check_names(names)
        except PuppiError as error:
            raise document.error(str(error)) from None
        self._names |= dict.fromkeys(names)
        return names

    def _typed(self, spooled: _SpooledDocument, batch: pa.RecordBatch, text: frozenset[str]) -> pa.RecordBatch:
        arrays: dict[str, Any] = {}
        for name in dict.fromkeys([*self._fields, *batch.schema.names]):
            if name not in batch.schema.names:
                arrays[name] = pa.nulls(batch.num_rows)
            elif name not in text:
                arrays[name] = batch.column(name)
            else:
                field = self._fields.get(name)
                if (
                    array := spooled.columns[name].convert(
                        batch.column(name), field.kind if field else self._known[name]
                    )
                ) is None:
                    raise spooled.document.error(
                        f"Column {name!r} has values that no one type holds exactly. Declare it as string."
                    )
                arrays[name] = (
                    array.fill_null("")
                    if field and field.type == "string" and not spooled.document.format.startswith("json")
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
        raise document.error(f"It is not a whole Parquet file ({error}). Get a whole copy.") from None
