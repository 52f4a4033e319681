"""Stable names: views that follow latest, and keep their grants and comments."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from puppi import PuppiError
from puppi.plugin import Column, quote
from puppi_adapter_postgres import comments
from puppi_adapter_postgres.dialect import PostgresDialect
from puppi_adapter_postgres.server import Server, sqlstate
from puppi_adapter_postgres.types import column_of

_log = logging.getLogger("puppi.postgres")
_CANNOT_REPLACE = "42P16"
_COLUMNS = "select attname, atttypid, atttypmod from pg_attribute where attrelid = $1::regclass order by attnum"
_GRANTS = """
    select a.privilege_type, g.attname, case a.grantee when 0 then 'public' else a.grantee::regrole::text end,
        a.is_grantable
    from (select null::name as attname, relacl as acl, relowner from pg_class where oid = $1::regclass
          union all select attname, attacl, null from pg_attribute where attrelid = $1::regclass) g, aclexplode(g.acl) a
    where a.grantee is distinct from g.relowner
"""
_DEPENDENTS = """
    select distinct case when r.oid is null then pg_describe_object(d.classid, d.objid, 0)
        else pg_describe_object('pg_class'::regclass, r.ev_class, 0) end
    from pg_depend d left join pg_rewrite r on d.classid = 'pg_rewrite'::regclass and r.oid = d.objid
    where d.deptype = 'n' and r.ev_class is distinct from $1::regclass
        and (d.refobjid = $1::regclass or d.refobjid = (select reltype from pg_class where oid = $1::regclass))
    order by 1
"""


def view_sql(rows: str, columns: Sequence[Column]) -> str:
    """Build a view's query over a subquery, so that it is read-only. A decimal's scale is left open to change."""
    loose = {"decimal": "numeric", "null": "text"}
    loose |= {
        c.type: f"{loose[c.children()[0].type]}[]" for c in columns if c.children() and c.children()[0].type in loose
    }
    listed = [
        f"cast({quote(c.name)} as {loose[c.type]}) as {quote(c.name)}" if c.type in loose else quote(c.name)
        for c in columns
    ]
    return f"select {', '.join(listed)} from ({rows}) t"


def swap(server: Server, view: str, rows: str, columns: Sequence[Column]) -> bool:
    """Point an existing view at other rows, in the caller's transaction. Say whether a column had to keep its type."""
    if _try_replace(server, view, rows, columns):
        return False
    if dependents := _dependents(server, view):
        # A view can only gain columns at its end.
        held = {row[0]: column_of(*row) for row in server.rows(_COLUMNS, view)}
        place = {name: index for index, name in enumerate(held)}
        ordered = sorted(columns, key=lambda column: place.get(column.name, len(place)))
        kept = {c: held[c.name] for c in columns if c.name in held and _can_keep(server, rows, c, held[c.name])}
        values = (PostgresDialect().convert(quote(c.name), c, kept[c]) if c in kept else quote(c.name) for c in ordered)
        listed = ", ".join(f"{value} as {quote(c.name)}" for value, c in zip(values, ordered, strict=True))
        if _try_replace(
            server, view, f"select {listed} from ({rows}) k" if kept else rows, [kept.get(c, c) for c in ordered]
        ):
            for column in (column for column in kept if column.type == "numeric"):
                _log.warning(
                    "Column %r is numeric, and the stable name %s goes on showing it as %s, since %s depends on it. "
                    "A value that does not fit will be refused. Drop that, force a run, and then create it again.",
                    *(column.name, view, kept[column].type, ", ".join(dependents)),
                )
            return bool(kept)
        raise _dependents_error(view, dependents, "lose a column or change one's type")
    grants = server.rows(_GRANTS, view)
    owner = server.value("select relowner::regrole::text from pg_class where oid = $1::regclass", view)
    staying = {None, *(column.name for column in columns)}
    said = {name: text for name, text in comments.read(server, [view])[view].items() if text and name in staying}
    server.run(f"drop view {view}; create view {view} as {view_sql(rows, columns)}; alter view {view} owner to {owner}")
    # Default privileges have just granted again what someone may have revoked.
    statements = [f"revoke all on {view} from {grantee}" for _, _, grantee, _ in server.rows(_GRANTS, view)]
    for privilege, name, grantee, grantable in grants:
        if name is None or name in (column.name for column in columns):
            on = f"{privilege} ({quote(name)})" if name else privilege
            statements.append(f"grant {on} on {view} to {grantee}{' with grant option' * grantable}")
    if statements := statements + comments.statements("view", view, said):
        server.run("; ".join(statements))
    return False


def _can_keep(server: Server, rows: str, column: Column, held: Column) -> bool:
    """Say whether a column that has become `numeric`, or has gone back from that, can be shown as it was."""
    if (column.type, held.type) == ("numeric", "integer"):
        name = quote(column.name)
        unfit = f"{name} <> trunc({name}) or {name} not between {-(2**63)} and {2**63 - 1}"
        return not server.value(f"select true from ({rows}) t where {unfit} limit 1")
    return (column.type, held.type) in (("numeric", "json"), ("integer", "numeric"))


def remove(server: Server, view: str) -> None:
    if dependents := _dependents(server, view):
        raise _dependents_error(view, dependents, "be removed")
    server.run(f"drop view {view}")


def _try_replace(server: Server, view: str, rows: str, columns: Sequence[Column]) -> bool:
    try:
        with server.transaction():
            server.run(f"create or replace view {view} as {view_sql(rows, columns)}")
    except PuppiError as error:
        if sqlstate(error) != _CANNOT_REPLACE:
            raise
        return False
    return True


def _dependents(server: Server, view: str) -> list[str]:
    return [name for (name,) in server.rows(_DEPENDENTS, view)]


def _dependents_error(view: str, dependents: Sequence[str], change: str) -> PuppiError:
    return PuppiError(
        f"The stable name {view} must {change}, and {', '.join(dependents)} depends on it, so latest has not moved. "
        "Drop that, try again, and then create it again."
    )
