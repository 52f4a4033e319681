"""Renders a node with dbt itself, just before it runs, so that its macros see the tables that it will read."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from dbt_common.clients.agate_helper import empty_table, table_from_data_flat

from puppi import PuppiError
from puppi.plugin import Environment, quote, subquery
from puppi_adapter_dbt.plan import Relation
from puppi_adapter_dbt.run.session import Session
from puppi_adapter_dbt.sql.statements import is_select, is_upkeep, split
from puppi_adapter_dbt.tracing import Trace


class LiveWarehouse:
    """The `Warehouse` of an attempt. `may_write` is false under `puppi try`."""

    def __init__(self, session: Session, *, may_write: bool = True) -> None:
        self._session, self._may_write = session, may_write
        # Whether statements come from a hook, whose grants and indexes are left out.
        self.in_hook = False
        # Whether they come from dbt's materializations, which write only to temporary tables.
        self.in_materialization = False

    def table(self, sql: str, bindings: Sequence[Any] = ()) -> Any:
        session = self._session
        if bindings:
            numbers = itertools.count(1)
            sql = re.sub("%s", lambda _: f"${next(numbers)}", sql)
        if self.in_materialization:
            # That of a seed.
            sql = re.sub(r'^\s*create table "_dbt_', 'create temporary table "_dbt_', sql)
        statements = [each for each in split(sql) if not (self.in_hook and is_upkeep(each))]
        if not (self._may_write or self.in_materialization or all(map(is_select, statements))):
            raise PuppiError("Its macros run a statement that may write, which `puppi try` does not allow. Run it.")
        result = None
        for statement in statements:
            if session.is_postgres and is_select(statement) and not bindings:
                result, names = self._with_repeated_names(statement)
            else:
                result, names = session.query(statement, bindings), None
        if result is None:
            return empty_table()
        names = names or result.arrow().column_names
        return table_from_data_flat([dict(zip(names, row.values(), strict=True)) for row in result], names)

    def type_codes(self, sql: str) -> list[tuple[str, int]]:
        return [(name, code) for name, _, code in self._session.columns(self._session.translate(sql))]

    def find(self, database: str | None, schema: str | None, identifier: str | None) -> Relation | None:
        if not schema or not identifier:
            return None
        found = self._session.catalog.find([database, schema, identifier])
        if found and found.key:
            return found if self._session.exists(found) else None
        return next(iter(self._real(database, schema, identifier)), None)

    def relations(self, database: str | None, schema: str) -> list[Relation]:
        session = self._session
        session.has_listed = True
        own = [each for each in session.catalog.assets if each.schema.lower() == schema.lower()]
        taken = {each.identifier.lower() for each in own}
        others = [each for each in self._real(database, schema) if each.identifier.lower() not in taken]
        return [*filter(session.exists, own), *others]

    def _real(self, database: str | None, schema: str, name: str | None = None) -> list[Relation]:
        session = self._session
        if session.project.settings.has_tables:
            session.depends_on(f"it looks for tables in the schema {schema}")
        place: dict[str, Any] = {"database": database or session.project.settings.database, "schema": schema}
        found = session.real_tables(schema, name)
        return [Relation(**place, identifier=each, key=None, is_view=is_view) for each, is_view in found]

    def _with_repeated_names(self, select: str) -> tuple[Any, list[str] | None]:
        """Run a select such as `select min(a), min(b)`, whose columns Postgres names alike, and rename as dbt does."""
        try:
            return self._session.query(select), None
        except PuppiError as error:
            if str(error).startswith("The SQL failed") or type(error) is not PuppiError:
                raise
        row = f"select q.* from (select 1) o left join (select * from {subquery(select)} s limit 0) q on true"
        keys = self._session.query(f"select json_object_keys(row_to_json(r)) as name from ({row}) r")
        found = [each["name"] for each in keys]
        names = [f"{name}_{n + 1}" if (n := found[:at].count(name)) else name for at, name in enumerate(found)]
        return self._session.query(f"select * from {subquery(select)} s({', '.join(map(quote, names))})"), names


@contextlib.contextmanager
def rendering(
    session: Session, warehouse: LiveWarehouse, environment: Environment, *, full_refresh: bool = False
) -> Iterator[Trace]:
    """Point dbt at a session for the length of a block, and then log what its macros have said."""
    # A preview is rendered as its base would be, so that the base can adopt it.
    project, environment = session.project, environment.base or environment
    trace = project.toolkit.begin(warehouse, project.settings.target or environment.name, full_refresh=full_refresh)
    try:
        yield trace
    finally:
        for level, message in trace.messages:
            if message.strip():
                session.host.log(message.strip(), level)
