"""The SQLAlchemy engine for a binding, with its failures translated into Puppi's errors."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from puppi import PuppiError, TransientError
from puppi.plugin import json_number, to_json

MYSQL = ("mysql", "mariadb")
_TRANSIENT = re.compile(
    "can't connect|connection refused|lost connection|gone away|deadlock|lock wait|is locked|timed? ?out", re.IGNORECASE
)


def open_engine(config: Mapping[str, Any], secrets: Mapping[str, str], *, must_exist: bool = False) -> sa.Engine:
    import json

    try:
        url = (
            sa.URL.create("sqlite", database=config["file"])
            if config.get("file")
            else sa.make_url(secrets.get("url", ""))
        )
        if "@" in (url.host or ""):
            raise ValueError
        options: dict[str, Any] = {"poolclass": sa.NullPool, "hide_parameters": True}
        if url.get_backend_name() in ("sqlite", "postgresql", *MYSQL):
            options |= {
                "json_serializer": to_json,
                "json_deserializer": lambda text: json.loads(text, parse_float=json_number),
            }
        engine = sa.create_engine(url, **options)
    except ImportError as error:
        raise PuppiError(f"The driver {error.name!r} for this URL is not installed. Install it with pip.") from None
    except (sa.exc.ArgumentError, ValueError):
        raise PuppiError(
            "A sql connection needs `file`, or the secret `url` as SQLAlchemy writes it, with special characters "
            "percent-encoded."
        ) from None
    if engine.name == "sqlite":
        if not (path := Path(url.database or "")).is_absolute() or (must_exist and not path.exists()):
            raise PuppiError(
                f"There is no SQLite file at {str(path)!r}. Give its path as `file`, or a whole path in `url`."
            )
        # The driver would otherwise commit around each change of a table.
        sa.event.listen(engine, "connect", lambda connection, _: setattr(connection, "isolation_level", None))
        sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("begin"))
    elif engine.name in MYSQL:
        sa.event.listen(engine, "connect", _configure_mysql)
    return engine


def _configure_mysql(connection: Any, _record: object) -> None:
    # Strict, or it cuts what does not fit. A slow reader of a stream must not be dropped.
    connection.cursor().execute(
        "set time_zone = '+00:00', sql_mode = concat(@@sql_mode, ',STRICT_ALL_TABLES'), net_write_timeout = 3600"
    )


@contextlib.contextmanager
def explaining() -> Iterator[None]:
    try:
        yield
    except sa.exc.NoSuchTableError as error:
        raise PuppiError(f"The database has no table {error}. Check its name.") from error
    except sa.exc.SQLAlchemyError as error:
        message = " ".join(str(getattr(error, "orig", None) or error).split())
        if getattr(error, "connection_invalidated", False) or _TRANSIENT.search(message):
            raise TransientError(f"The database did not answer: {message}. Check that it is up.") from error
        raise PuppiError(f"The database refused: {message}") from error
