"""The folder of one table, on a disk or on S3."""

from __future__ import annotations

import contextlib
import functools
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from puppi import PuppiError, TransientError

_COPY_BYTES = 8_000_000
_ARGUMENTS = {"access_key_id": "access_key", "secret_access_key": "secret_key", "endpoint_url": "endpoint_override"}
_PASSING = re.compile(
    r"error sending request|timed? ?out|Slow_?Down|status code: (429|5\d\d)|connection", re.IGNORECASE
)
_CONFLICT = re.compile(r"Failed to commit transaction: \d|already exists")


class Store:
    """A folder, by its absolute path or its S3 URL. `s3` has the connection's other fields and its secrets."""

    def __init__(self, place: str, s3: Mapping[str, str]) -> None:
        self._place, self._s3, self._is_local = place, s3, "://" not in place
        if re.search(r"[#?%]", place):
            raise PuppiError(f"{place} has #, ? or %, which the deltalake library misreads. Use another folder.")
        self.url = Path(place).as_uri() if self._is_local else quote(place, ":/")
        self.options = {f"aws_{name}": value for name, value in s3.items()}
        if s3.get("endpoint_url", "").startswith("http://"):
            self.options["aws_allow_http"] = "true"

    def __str__(self) -> str:
        return self._place

    @property
    def may_exist(self) -> bool:
        """Whether the library can look at the folder without creating it."""
        return not self._is_local or Path(self._place).exists()

    @functools.cached_property
    def files(self) -> Any:
        """The folder as a pyarrow file system."""
        from pyarrow import fs

        if self._is_local:
            return fs.SubTreeFileSystem(self._place, fs.LocalFileSystem())
        bucket = fs.S3FileSystem(**{_ARGUMENTS.get(name, name): value for name, value in self._s3.items()})
        return fs.SubTreeFileSystem(self._place.removeprefix("s3://"), bucket)

    def names(self, folder: str) -> list[str]:
        from pyarrow.fs import FileSelector

        return [each.base_name for each in self.files.get_file_info(FileSelector(folder, allow_not_found=True))]

    def read(self, path: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError), self.files.open_input_file(path) as file:
            return bytes(file.read())
        return None

    def write(self, path: str, content: IO[bytes]) -> None:
        if self._is_local:
            Path(self._place, path).parent.mkdir(parents=True, exist_ok=True)
        with self.files.open_output_stream(path, compression=None) as file:
            shutil.copyfileobj(content, file, _COPY_BYTES)

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        from deltalake.exceptions import DeltaError
        from pyarrow import ArrowException

        try:
            yield
        except Exception as error:
            # The library raises a bare `Exception` for some faults.
            if not (isinstance(error, DeltaError | ArrowException | OSError | ValueError) or type(error) is Exception):
                raise
            said = " ".join(re.sub(r"\x1b\[\d+m|↳", "", str(error)).split()).rstrip(".")
            if _CONFLICT.search(said):
                raise TransientError(
                    f"Another writer changed {self} meanwhile. Run it again, or raise `retries`."
                ) from error
            if not self._is_local and _PASSING.search(said):
                raise TransientError(f"Cannot reach {self}: {said}. Check that the server is up.") from error
            raise PuppiError(
                f"Delta Lake failed on {self}: {said}. Check the declaration, the binding and the table."
            ) from error
