"""Opening a file, or each file in an archive, as a local document whose format and encoding are known."""

from __future__ import annotations

import bz2
import codecs
import contextlib
import gzip
import io
import logging
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO, Any

import attrs

from puppi import PuppiError
from puppi_adapter_filesystem.folder import Folder
from puppi_adapter_filesystem.readers.options import ReadOptions

# An archive may unpack to this many bytes, or to this many times its own size.
MAX_UNPACKED_BYTES, MAX_RATIO = 1_000_000_000, 200
_CHUNK = 1 << 20
_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh91AY": bz2.open, b"\xfd7zXZ": lzma.open}
_SUFFIXES = {
    "csv": "csv",
    "txt": "csv",
    "tsv": "tsv",
    "tab": "tsv",
    "json": "json",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
}
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UTF8 = re.compile(rb"[\xc2-\xc5][\x80-\xbf]|\xe2[\x80-\x84][\x80-\xbf]|\xef\xbb\xbf")
# As Windows-1252 these are not how any language writes: runs of accents, or symbols inside a word.
_GARBLED = re.compile(
    r"[^\x00-\x7f]{4}|[a-zA-Z][‡\u02c6‰†ƒ„\u201a\u02dc\u203a\u2039¤¦§¨©¬¯±³¶\u00b8¹¼½¾£¥¡¿][a-z]|[a-z][ŽŠŸŒÀ-Þ]|[\x80-\x9f]"
)
_log = logging.getLogger("puppi.filesystem")


@attrs.frozen
class Document:
    """One unpacked file, as a local stream in a known format."""

    name: str
    stream: IO[bytes]
    format: str

    def __reduce__(self) -> tuple[Any, ...]:
        # Once it has been read, only its name and format are of use.
        return Document, (self.name, io.BytesIO(), self.format)

    def error(self, what: str, row: int | None = None) -> PuppiError:
        return PuppiError(f"{self.name}{f', row {row:,}' if row else ''}: {what}")

    def warn(self, what: str) -> None:
        _log.warning("%s: %s", self.name, what)

    def encoding(self, options: ReadOptions) -> str:
        """Detect or verify the text encoding over the whole file, before any row is read."""
        self.stream.seek(0)
        head = self.stream.read(4096)
        found = options.get("encoding") or next(
            (name for mark, name in _BYTE_ORDER_MARKS if head.startswith(mark)), None
        )
        if not found and head.count(0) > len(head) / 4:
            found = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
        if (row := self._undecodable(found or "utf-8")) is None:
            return found or "utf-8"
        if found:
            raise self.error(f"It is not {found} text. Set `encoding` to the right one.", row)
        self.stream.seek(0)
        while chunk := self.stream.read(_CHUNK):
            if _UTF8.search(chunk):
                raise self.error(
                    "It mixes UTF-8 with another encoding. Save it again as UTF-8, or set `encoding`.", row
                )
            if _GARBLED.search(chunk.decode("cp1252", "replace").replace("\ufffd", "\x81")):
                raise self.error("It is neither UTF-8 nor Windows-1252. Set `encoding`, or save it as UTF-8.", row)
        self.warn("It is not UTF-8, and was read as Windows-1252. If that is wrong, set `encoding`.")
        return "cp1252"

    @contextlib.contextmanager
    def text(self, encoding: str) -> Iterator[IO[str]]:
        self.stream.seek(0)
        text = io.TextIOWrapper(
            self.stream, "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding, newline=""
        )
        try:
            yield text
        finally:
            if not self.stream.closed:
                text.detach()

    def _undecodable(self, encoding: str) -> int | None:
        self.stream.seek(0)
        decoder, row = codecs.getincrementaldecoder(encoding)(), 1
        try:
            while chunk := self.stream.read(_CHUNK):
                row += decoder.decode(chunk).count("\n")
            decoder.decode(b"", final=True)
        except UnicodeError as error:
            return row + getattr(error, "object", b"").count(b"\n", 0, getattr(error, "start", 0))
        return None


def is_junk_file(name: str) -> bool:
    """Return whether a file is one that office programs and archivers leave beside real files."""
    return any(part.startswith((".", "~$", "__MACOSX")) for part in name.split("/"))


def documents(folder: Folder, name: str, options: ReadOptions) -> Iterator[Document]:
    """Yield a file as a document, or each file in it if it is an archive."""
    with contextlib.ExitStack() as stack:
        with folder.explaining("read"):
            stream = stack.enter_context(folder.fs.open(folder.path(name), "rb"))
            if not folder.local:
                shutil.copyfileobj(stream, copy := stack.enter_context(tempfile.TemporaryFile()), 8 * _CHUNK)
                stream = copy
        yield from _unpack_documents(name, getattr(stream, "f", stream), options, 0)


def _unpack_documents(name: str, stream: IO[bytes], options: ReadOptions, depth: int) -> Iterator[Document]:
    limit = max(MAX_UNPACKED_BYTES, MAX_RATIO * stream.seek(0, 2))
    stream.seek(0)
    head = stream.read(4096)
    stream.seek(0)
    unpack = next((opener for mark, opener in _UNPACKERS.items() if head.startswith(mark)), None)
    if not unpack and not head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        yield Document(name, stream, _format(name, head, options))
        return
    try:
        if depth > 1:
            raise PuppiError(f"{name}: It is an archive inside an archive inside another. Unpack it.")
        if unpack:
            with _unpacked(name, unpack(stream), limit) as inner:
                yield from _unpack_documents(name, inner, options, depth + 1)
            return
        archive = zipfile.ZipFile(stream)
        if sum(member.file_size for member in archive.infolist()) > limit:
            raise _too_large(name, limit)
        if "[Content_Types].xml" in archive.namelist():
            yield Document(name, stream, "xlsx")
            return
        if "mimetype" in archive.namelist():
            raise PuppiError(f"{name}: It is an OpenDocument file. Save it as xlsx or CSV.")
        for member in sorted(each for each in archive.namelist() if not each.endswith("/") and not is_junk_file(each)):
            with _unpacked(name, archive.open(member), limit) as inner:
                yield from _unpack_documents(f"{name}/{member}", inner, options, depth + 1)
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError) as error:
        raise PuppiError(f"{name}: The archive is damaged, cut short or locked ({error}). Get a whole copy.") from None


@contextlib.contextmanager
def _unpacked(name: str, packed: IO[bytes], limit: int) -> Iterator[IO[bytes]]:
    with packed, tempfile.TemporaryFile() as file:
        while chunk := packed.read(_CHUNK):
            if file.write(chunk) and file.tell() > limit:
                raise _too_large(name, limit)
        yield file


def _too_large(name: str, limit: int) -> PuppiError:
    return PuppiError(
        f"{name}: It unpacks to over {limit:,} bytes, which is the limit for its size. Unpack it yourself."
    )


def _format(name: str, head: bytes, options: ReadOptions) -> str:
    if head.startswith(b"PAR1"):
        return "parquet"
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise PuppiError(f"{name}: It is an old Excel file, or one with a password. Save it as plain xlsx.")
    suffixes = [suffix[1:].lower() for suffix in PurePosixPath(name).suffixes]
    found: str | None = options.get("format")
    found = found or next((_SUFFIXES[each] for each in reversed(suffixes) if each in _SUFFIXES), None)
    if found in ("xlsx", "parquet") or (not found and {"xlsx", "parquet"} & set(suffixes)):
        raise PuppiError(f"{name}: It is empty, damaged or in another format than its name says. Get a whole copy.")
    if not found:
        raise PuppiError(f"{name}: Its name does not tell its format. Set `format`, or narrow the glob.")
    if re.match(rb"(\xef\xbb\xbf)?\s*(<!doctype|<html|<\?xml|%pdf)", head.lower()):
        raise PuppiError(f"{name}: It is a web page or a document, and not {found}. Export it again.")
    return found
