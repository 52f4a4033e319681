"""A storage in a temporary folder."""

from __future__ import annotations

import shutil
import tempfile

from puppi import hookimpl
from puppi.plugin import Connection, Environment, Storage


@hookimpl
def puppi_scratch_storage() -> Storage:
    from puppi_adapter_filesystem import Folder, ParquetStorage

    root = tempfile.mkdtemp(prefix="puppi-")

    class ScratchStorage(ParquetStorage):
        def close(self) -> None:
            super().close()
            shutil.rmtree(root, ignore_errors=True)

    return ScratchStorage(Folder(root), Connection("scratch", "filesystem"), Environment("scratch", "scratch", root))
