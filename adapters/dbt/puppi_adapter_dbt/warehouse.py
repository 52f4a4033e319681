"""Puts a stand-in behind dbt's adapter, which so never connects to anything."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import attrs
from dbt.adapters.contracts.connection import AdapterResponse
from dbt_common.clients.agate_helper import empty_table

from puppi_adapter_dbt.plan import DUCKDB, Relation


class Warehouse(Protocol):
    """What dbt's adapter sees in place of a database."""

    def table(self, sql: str, bindings: Sequence[Any] = ()) -> Any:
        """Run SQL, and return its result as an agate table."""

    def type_codes(self, sql: str) -> list[tuple[str, int]]:
        """List the name and the Postgres type of each column of a select."""

    def find(self, database: str | None, schema: str | None, identifier: str | None) -> Relation | None: ...

    def relations(self, database: str | None, schema: str) -> list[Relation]: ...


def redirect(adapter: Any, warehouse: Callable[[], Warehouse]) -> None:
    """Send each of an adapter's calls to the warehouse that is in use at the time."""
    connections = adapter.connections

    def execute(sql: str, auto_begin: bool = False, fetch: bool = False, limit: int | None = None) -> Any:
        table = warehouse().table(sql)
        return AdapterResponse("OK"), table if fetch else empty_table()

    def add_query(sql: str, auto_begin: bool = True, bindings: Any = None, *more: Any, **options: Any) -> Any:
        warehouse().table(sql, bindings or ())
        return None, None

    def get_relation(database: str | None, schema: str | None, identifier: str | None) -> Any:
        return (found := warehouse().find(database, schema, identifier)) and _relation(adapter, found)

    def list_relations(database: str | None, schema: str) -> list[Any]:
        return [_relation(adapter, each) for each in warehouse().relations(database, schema)]

    connections.execute, connections.add_query = execute, add_query
    connections.add_select_query = lambda sql: (None, _Cursor(warehouse(), sql))
    connections.begin = connections.commit = connections.commit_if_has_connection = lambda: None
    adapter.get_relation, adapter.list_relations = get_relation, list_relations
    adapter.list_relations_without_caching = lambda within: list_relations(within.database, within.schema)
    adapter.check_schema_exists = lambda database, schema: bool(list_relations(database, schema))
    adapter.verify_database = lambda database: ""
    if adapter.type() == DUCKDB:
        import duckdb
        from packaging.version import Version

        adapter.duckdb_version, adapter._catalog_types = Version(duckdb.__version__), {}
        adapter.get_binding_char = lambda: "%s"


def _relation(adapter: Any, found: Relation) -> Any:
    kind = "view" if found.is_view else "table"
    return adapter.Relation.create(found.database, found.schema, found.identifier, kind)


@attrs.frozen
class _Cursor:
    """The two things that dbt's adapters ask of the cursor of a select."""

    _warehouse: Warehouse
    _sql: str

    @property
    def description(self) -> list[tuple[str, int]]:
        return self._warehouse.type_codes(self._sql)

    def fetchall(self) -> list[tuple[Any, ...]]:
        return [tuple(row) for row in self._warehouse.table(self._sql).rows]
