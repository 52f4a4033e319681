"""The bundle's format: a zip of the project's code. The same files give the same bytes."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping

from puppi.errors import PuppiError, refuse_newer

BUNDLE_VERSION = 1
MAX_BYTES, MAX_FILES = 50_000_000, 20_000
_COMMENT = b"puppi-bundle "


def pack(files: Mapping[str, bytes]) -> bytes:
    """Zip files, given by name, into a bundle."""
    _expect_small({name: len(content) for name, content in files.items()})
    buffer = io.BytesIO()
    # Stored, not deflated: zlib's output differs between builds of it.
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = _COMMENT + str(BUNDLE_VERSION).encode()
        for name in sorted(files):
            member = zipfile.ZipInfo(name)
            member.create_system, member.external_attr = 3, 0o644 << 16
            archive.writestr(member, files[name])
    return buffer.getvalue()


def unpack(content: bytes) -> dict[str, bytes]:
    """Return a bundle's files by name. A name that is not a plain relative path is refused."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members, version = archive.infolist(), archive.comment.removeprefix(_COMMENT)
            _expect_small({member.filename: member.file_size for member in members})
            for name in archive.namelist():
                if {"", ".", ".."} & set(name.split("/")) or "\\" in name:
                    raise PuppiError(f"The bundle has the path {name!r}, which leaves its folder. Build it again.")
            refuse_newer("The bundle", int(version), BUNDLE_VERSION)
            if any(member.compress_type != zipfile.ZIP_STORED for member in members):
                raise ValueError
            return {member.filename: archive.open(member).read(member.file_size) for member in members}
    except PuppiError:
        raise
    except Exception:
        raise PuppiError("The bundle is not one that `puppi build` wrote. Build it again.") from None


def _expect_small(sizes: Mapping[str, int]) -> None:
    if sum(sizes.values()) > MAX_BYTES or len(sizes) > MAX_FILES:
        raise PuppiError(
            f"The project's code is past the limit of {MAX_BYTES:,} bytes and {MAX_FILES:,} files. "
            f"The largest is {max(sizes, key=sizes.__getitem__)}."
        )
