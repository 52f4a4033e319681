"""Room on the state's disk that is set aside for gc, which has to write before it can remove."""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path

import attrs

_BYTES = 1 << 20


@attrs.frozen
class Reserve:
    """A file that holds nothing but its place on the disk."""

    file: Path

    def set_aside(self) -> None:
        """Make the file, unless it is there or the disk has too little to spare."""
        with contextlib.suppress(OSError):
            if self.file.exists() or shutil.disk_usage(self.file.parent).free < 2 * _BYTES:
                return
            try:
                # Random, since a disk that compresses would give zeros no room.
                self.file.write_bytes(os.urandom(_BYTES))
            except OSError:
                self.release()

    def release(self) -> None:
        with contextlib.suppress(OSError):
            self.file.unlink()
