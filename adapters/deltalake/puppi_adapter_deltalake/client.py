"""The client of a `deltalake` connection."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from puppi import PuppiError
from puppi_adapter_deltalake.store import Store
from puppi_adapter_deltalake.tables import DeltaLakeTable

SECRETS = ("access_key_id", "secret_access_key", "session_token")


class Client:
    """The client of a `deltalake` connection, for the Delta Lake tables under its root."""

    def __init__(self, config: Mapping[str, Any], secrets: Mapping[str, str]) -> None:
        root: str = config["root"]
        self._s3: dict[str, str] = {}
        if root.startswith("s3://"):
            given = {name: config.get(name) for name in ("region", "endpoint_url")} | {
                n: secrets.get(n) for n in SECRETS
            }
            self._s3 = {name: value for name, value in given.items() if value}
            if "endpoint_url" in self._s3:
                # With no region, the libraries would ask AWS for one.
                self._s3.setdefault("region", "us-east-1")
        elif "://" in root:
            raise PuppiError(f"The root {root!r} is neither a local folder nor an s3:// URL. Use one of those.")
        self._root = root.rstrip("/") if "://" in root else str(Path(root).absolute())

    def check(self) -> str:
        """Test the connection for `puppi doctor`, by listing its root."""
        store = Store(self._root, self._s3)
        with store.explaining():
            count = len(store.names(""))
        return f"{self._root} can be listed, and has {count:,} {'entry' if count == 1 else 'entries'}"

    def _table(self, path: str) -> DeltaLakeTable:
        inside = PurePosixPath(path)
        if inside.is_absolute() or ".." in inside.parts or "://" in path:
            raise PuppiError(f"The path {path!r} leaves the connection's root. Use a path inside it.")
        folder, *above = (Store("/".join([self._root, *each.parts]), self._s3) for each in (inside, *inside.parents))
        return DeltaLakeTable(folder, above)
