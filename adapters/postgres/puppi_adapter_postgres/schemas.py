"""The ownership of schemas. A one-row table in each names the environment that it belongs to."""

from __future__ import annotations

import contextlib

from puppi import PuppiError
from puppi.plugin import Environment, quote, refuse_newer
from puppi_adapter_postgres.server import Server, check_name

FORMAT = 1
_OWNER_TABLE = "_puppi_owner"


def qualified(schema: str, name: str) -> str:
    return f"{quote(check_name(schema, 'Schema'))}.{quote(check_name(name, 'Table'))}"


def is_ours(server: Server, schema: str, environment: Environment) -> bool:
    """Return whether a schema is marked as this environment's. Raise if it is marked as another's."""
    mark = qualified(schema, _OWNER_TABLE)
    if not server.has(mark) or not (found := server.rows(f"select format, environment, id from {mark}")):
        return False
    version, name, owner = found[0]
    refuse_newer(f"The schema {schema}", version, FORMAT)
    if owner != environment.id:
        raise PuppiError(
            f"The schema {schema} on {server} belongs to another environment named {name!r}, with other state. "
            f"To adopt it, run `drop table {mark}` there. Or choose another environment name or database."
        )
    return True


def create(server: Server, schema: str) -> None:
    """Create a schema if it is missing, in the caller's transaction. An existing one needs no right to create it."""
    server.lock(f"schema {schema}")
    if not server.value("select 1 from pg_namespace where nspname = $1", schema):
        server.run(f"create schema {quote(check_name(schema, 'Schema'))}")


def claim(server: Server, schema: str, environment: Environment, setup: str = "") -> None:
    """Create a schema if it is missing, mark it as this environment's, and run the SQL `setup` when marking it."""
    if is_ours(server, schema, environment):
        return
    with server.transaction():
        create(server, schema)
        if not is_ours(server, schema, environment):
            mark = qualified(schema, _OWNER_TABLE)
            server.run(f"create table if not exists {mark} (format integer, environment text, id text); {setup}")
            server.run(
                server.bind(f"insert into {mark} values ($1, $2, $3)", [FORMAT, environment.name, environment.id])
            )


def abandon(server: Server, environment: Environment) -> None:
    """Drop those of an environment's schemas that hold nothing but Puppi's own records."""
    marked = "select relnamespace from pg_class where relname = $1 and has_table_privilege(oid, 'select')"
    sql = f"select nspname from pg_namespace where starts_with(nspname, $2) and oid in ({marked})"
    for (schema,) in server.rows(sql, _OWNER_TABLE, f"{environment.name}_"):
        if server.value(f"select id from {qualified(schema, _OWNER_TABLE)}") != environment.id:
            continue
        listed = "select relname from pg_class where relnamespace = to_regnamespace($1) and relkind not in ('i', 'I')"
        names = [name for (name,) in server.rows(listed, quote(schema))]
        if all(name.startswith("_puppi_") for name in names):
            with server.transaction():
                server.run(f"drop table {', '.join(qualified(schema, name) for name in names)}")
                # It may hold a user's functions, or have been made for Puppi by another role.
                with contextlib.suppress(PuppiError), server.transaction():
                    server.run(f"drop schema {quote(schema)}")
