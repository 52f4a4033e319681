"""The comments on a view or a table, and on its columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from puppi.plugin import literal, quote
from puppi_adapter_postgres.server import Server

# By column. The relation's own is under None.
Comments = Mapping[str | None, str | None]
_COMMENTS = """
    select name, a.attname, d.description
    from (select name, to_regclass(name) as id from unnest($1::text[]) name) r
    cross join lateral (
        select null::name as attname, 0::smallint as attnum
        union all select attname, attnum from pg_attribute where attrelid = id and attnum > 0 and not attisdropped) a
    left join pg_description d on (d.objoid, d.classoid, d.objsubid) = (id, 'pg_class'::regclass, a.attnum)
    where id is not null
"""


def read(server: Server, relations: Sequence[str], among: str | None = None) -> Mapping[str, Comments]:
    """Read in one query the comments of those relations that exist, and that the query `among` gives."""
    found: dict[str, dict[str | None, str | None]] = {}
    for relation, column, text in server.rows(_COMMENTS + (f"and id in ({among})" if among else ""), list(relations)):
        found.setdefault(relation, {})[column] = text
    return found


def statements(kind: str, relation: str, changes: Comments) -> list[str]:
    """Build the statements that change comments. `kind` is `view` or `table`."""
    subjects = {name: f"{kind} {relation}" if name is None else f"column {relation}.{quote(name)}" for name in changes}
    return [f"comment on {subjects[name]} is {literal(text or '')}" for name, text in changes.items()]


def write(server: Server, kind: str, relation: str, changes: Comments) -> None:
    with server.transaction():
        server.run("; ".join(statements(kind, relation, changes)))
