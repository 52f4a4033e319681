"""A prefix in a bucket, as a `Folder`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from puppi import PuppiError, TransientError
from puppi_adapter_filesystem import Folder

_PART_BYTES = 16 * 2**20
_UNREACHABLE = re.compile("Connect|Timeout|Payload|Disconnected|IncompleteRead|HTTPClientError|ResponseStreaming")
_BUSY = (
    "SlowDown",
    "ServiceUnavailable",
    "InternalError",
    "RequestTimeout",
    "ConditionalRequestConflict",
    "500",
    "503",
)


class Bucket(Folder):
    """A `Folder` that is a prefix in an S3 bucket."""

    def __init__(self, config: Mapping[str, Any], secrets: Mapping[str, str]) -> None:
        bucket, prefix = config["bucket"], (config.get("prefix") or "").strip("/")
        if not re.fullmatch(r"[\w.-]+", bucket):
            raise PuppiError(
                f"The bucket {bucket!r} is not a bucket's name. Give the name alone, and the rest as `prefix`."
            )
        try:
            from s3fs import S3FileSystem
        except ImportError:
            raise PuppiError(
                "S3 needs Puppi's extra `s3`. Install it with `pip install 'puppi[s3]'`, or from a clone "
                "`pip install '.[s3]'`."
            ) from None
        # Other processes write here too, so nothing is cached. Small parts keep memory flat.
        fs = S3FileSystem(
            key=secrets.get("access_key_id"),
            secret=secrets.get("secret_access_key"),
            token=secrets.get("session_token"),
            endpoint_url=config.get("endpoint_url"),
            client_kwargs={"region_name": config["region"]} if config.get("region") else {},
            config_kwargs={"retries": {"max_attempts": 2, "mode": "standard"}, "connect_timeout": 10},
            use_listings_cache=False,
            default_cache_type="none",
            default_block_size=_PART_BYTES,
            max_concurrency=2,
        )
        fs.retries = 2
        super().__init__(f"{bucket}/{prefix}", fs, "s3")

    def upload(self, file: str, name: str) -> None:
        self.fs.put_file(file, self.path(name), chunksize=_PART_BYTES)

    def explain(self, error: Exception, action: str) -> PuppiError | None:
        cause = error.__cause__ if isinstance(error, OSError) and error.__cause__ else error
        library = type(cause).__module__.partition(".")[0]
        if not isinstance(error, OSError) and library not in ("botocore", "aiobotocore", "aiohttp", "s3fs", "fsspec"):
            return None
        code = (getattr(cause, "response", None) or {}).get("Error", {}).get("Code")
        fault = f"Cannot {action} {self}: {str(error).rstrip('.')}."
        if code in _BUSY or _UNREACHABLE.search(type(cause).__name__):
            return TransientError(f"{fault} Check that the server is up, and `endpoint_url`.")
        if isinstance(error, PermissionError) or "Credential" in type(cause).__name__:
            return PuppiError(f"{fault} Check the binding's keys, and their rights on the bucket.")
        if code is None and isinstance(error, OSError) and error.errno:
            return super().explain(error, action)
        return PuppiError(f"{fault} Check that the bucket exists and has room, and its region.")
