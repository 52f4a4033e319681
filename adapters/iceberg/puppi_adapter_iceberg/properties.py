"""Makes a catalog's properties from a connection's config and secrets."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from puppi import PuppiError
from puppi.plugin import Secrets

# The property that each secret field sets.
SECRETS = {
    "credential": "credential",
    "token": "token",
    "access_key_id": "client.access-key-id",
    "secret_access_key": "client.secret-access-key",
    "session_token": "client.session-token",
}
_SECRET_NAME = re.compile(r"(^|[._-])(secret|secret-access-key|token|credential|password|account-key|authorization)$")
_URL_PASSWORD = re.compile(r"://[^/:@]*:[^@/]+@")
_SQLITE = "sqlite:///"


def properties_of(config: Mapping[str, Any], secrets: Mapping[str, str]) -> dict[str, Any]:
    try:
        plain, hidden = {**(config.get("properties") or {})}, {**json.loads(secrets.get("secret_properties") or "{}")}
    except (TypeError, ValueError):
        raise PuppiError("`properties`, and the secret `secret_properties`, must each be a JSON object.") from None
    for name, value in plain.items():
        if _SECRET_NAME.search(name.lower()) or _URL_PASSWORD.search(str(value)):
            field = next((f for f, own in SECRETS.items() if own.split(".")[-1] == name.split(".")[-1]), None)
            raise PuppiError(
                f"The property {name!r} holds a credential, and `properties` is not masked. Bind it "
                f"{f'as the secret `{field}`' if field else 'inside the secret `secret_properties`'}."
            )
    # An OAuth client's secret may be quoted without its id.
    Secrets(secrets).hide(secrets.get("credential", "").rpartition(":")[2])
    named = {own: secrets[field] for field, own in SECRETS.items() if secrets.get(field)}
    found = {name: _as_text(value) for name, value in (plain | hidden | named).items() if value is not None}
    if "s3.endpoint" in found and "client.region" not in found:
        # With no region, PyIceberg would ask AWS about the bucket.
        found.setdefault("s3.region", "us-east-1")
    if folder := config.get("folder"):
        found = {
            "uri": f"{_SQLITE}{Path(folder).absolute()}/catalog.db",
            "warehouse": str(Path(folder).absolute()),
        } | found
    if file := sqlite_file(found):
        _expect_absolute(file, "uri")
    warehouse, is_sql = found.get("warehouse", ""), found.get("uri", "").startswith(("sqlite", "postgresql"))
    # Other kinds of catalog take a name here.
    if (is_sql or found.get("type") == "sql") and warehouse and "://" not in warehouse.removeprefix("file://"):
        found["warehouse"] = f"file://{_expect_absolute(Path(warehouse.removeprefix('file://')), 'warehouse')}"
    return found


def sqlite_file(properties: Mapping[str, Any]) -> Path | None:
    uri = properties.get("uri", "")
    return Path(uri.removeprefix(_SQLITE).partition("?")[0]) if uri.startswith(_SQLITE) else None


def _expect_absolute(path: Path, name: str) -> Path:
    if not path.is_absolute():
        raise PuppiError(
            f"The property {name!r} has the relative path {path}, which would depend on where a command is run. Make "
            "it absolute, or give the connection `folder`, which starts from the project's."
        )
    if re.search("[#?]", str(path)):
        raise PuppiError(f"The path {path} has # or ?, at which PyIceberg would cut it off. Use another folder.")
    return path


def _as_text(value: Any) -> Any:
    """Spell a number or a flag as text, which is how PyIceberg reads them."""
    return json.dumps(value) if isinstance(value, int | float) else value
