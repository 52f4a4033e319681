"""Runs dbt's SQL in an attempt's session, with each of the project's tables replaced by its pinned version."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Protocol

from puppi import PuppiError, QueryResult
from puppi.plugin import literal, quote, subquery
from puppi_adapter_dbt.catalog import named_by, tables_sql
from puppi_adapter_dbt.plan import POSTGRES, Relation
from puppi_adapter_dbt.run.column_types import TypedColumn, typed
from puppi_adapter_dbt.run.projects import Project
from puppi_adapter_dbt.sql.names import Replacement, replace_tables
from puppi_adapter_dbt.sql.outside import READS_FILES, outside_cause
from puppi_adapter_dbt.sql.statements import bare_names, is_select, literals

_COLUMN_FIELDS = (
    "column_name, ordinal_position, column_default, is_nullable, data_type, character_maximum_length, "
    "numeric_precision, numeric_scale, datetime_precision, udt_name"
)
# Each column of a view, and the first thing that it reads which is neither temporary nor constant.
_PROBE = """
    select attname as name, format_type(atttypid, atttypmod) as type, cast(atttypid as bigint) as code,
        (select typcategory = 'C' or (select typcategory from pg_type where oid = t.typelem) is not distinct from 'C'
         from pg_type t where oid = atttypid) as is_record,
        (select min(case refclassid
            when 'pg_class'::regclass then (
                select cast(cast(oid as regclass) as text) from pg_class where oid = refobjid and relkind <> 'c'
                and relpersistence <> 't' and relnamespace <> 'information_schema'::regnamespace)
            when 'pg_proc'::regclass then (
                select proname || '()' from pg_proc where oid = refobjid and provolatile <> 'i')
            end)
         from pg_depend where classid = 'pg_rewrite'::regclass
            and objid = (select oid from pg_rewrite where ev_class = $1::regclass)) as outside
    from pg_attribute where attrelid = $1::regclass and attnum > 0 order by attnum
"""
_NAMED = """
    select cast(relname as text) as name from pg_class
    where relname = any(cast($1 as text[])) and pg_table_is_visible(oid) and relnamespace <> pg_my_temp_schema()
    union all select proname || '()' from pg_proc
    where proname = any(cast($2 as text[])) and provolatile <> 'i' and pronamespace <> 'pg_catalog'::regnamespace
"""
_DUCKDB_FILE = "_dbt_file"
_POSTGRES_TABLES = """
    select nspname as place, relname as name, relkind = 'v' as is_view
    from pg_class join pg_namespace n on n.oid = relnamespace where relkind in ('r', 'p', 'v', 'm', 'f')
"""
_DUCKDB_TABLES = f"""
    select table_schema as place, table_name as name, table_type = 'VIEW' as is_view
    from information_schema.tables where table_catalog = '{_DUCKDB_FILE}'
"""
_SYSTEM_SCHEMAS = ("information_schema", "pg_catalog", "temp")
_views = itertools.count()


class Host(Protocol):
    """A producer's `ctx`, or the subject of a check."""

    def input(self, key: str) -> str: ...

    def query(self, sql: str, params: Sequence[Any] | None = None) -> QueryResult[dict[str, Any]]: ...

    def log(self, message: object, level: Any = "info") -> None: ...


class Session:
    """`reads` are the assets that it may read, and `own` is the one that it builds, if it builds one."""

    def __init__(
        self,
        host: Host,
        project: Project,
        reads: Collection[str],
        state_of: Callable[[str], Mapping[str, Any]],
        own: str | None = None,
    ) -> None:
        self.host, self.project, self._reads, self._state_of, self.own = host, project, reads, state_of, own
        self.catalog, self.dialect = project.catalog, project.settings.dialect
        self.is_postgres = self.dialect == POSTGRES
        # A `from` item for the asset's own rows, if it has any.
        self.own_rows: str | None = None
        self.hidden: Collection[str] = ()
        # Why the SQL so far may give other rows next time.
        self.outside: str | None = None
        # Whether statements that are not selects are expected, as they are from a hook.
        self.may_write = False
        self.has_listed = self._finds_files = self._has_attached = False
        self._watching = True

    def depends_on(self, cause: str | None) -> None:
        self.outside = self.outside or (cause if self._watching else None)

    @contextlib.contextmanager
    def unwatched(self) -> Iterator[None]:
        """Run a materialization's own SQL, such as a snapshot's, whose use of the clock changes no row by itself."""
        before, self._watching = self._watching, False
        try:
            yield
        finally:
            self._watching = before

    def translate(self, sql: str) -> str:
        """Turn dbt's SQL into SQL for this session."""
        cause = outside_cause(sql, postgres=self.is_postgres)
        self.depends_on(cause)
        if cause == READS_FILES and not self._finds_files:
            self.host.query(f"set file_search_path = {literal(self.project.settings.folder)}")
            self._finds_files = True
        return replace_tables(sql, lambda parts, is_table: self._resolve(parts, is_table, sql))

    def query(self, sql: str, params: Sequence[Any] = ()) -> QueryResult[dict[str, Any]]:
        """Run dbt's SQL."""
        sql = self.translate(sql)
        if not is_select(sql):
            self.depends_on(None if self.may_write else "its macros run statements that are not selects")
            self.look_up_names(sql)
        elif self.is_postgres and self._watching and not self.outside and not params:
            self.columns(f"select 1 as n from {subquery(sql)} t")
        return self.host.query(sql, params)

    def look_up_names(self, sql: str) -> None:
        """Find out by its words whether translated SQL that is no select uses Postgres's own tables or functions."""
        if self.is_postgres and self._watching and not self.outside:
            for row in self.host.query(_NAMED, list(map(list, bare_names(sql)))):
                self.depends_on(f"it reads {row['name']}, which is not an asset")

    def columns(self, sql: str) -> list[TypedColumn]:
        """Describe a translated select. On Postgres, this also finds out whether it reads a table that is no asset."""
        if not self.is_postgres:
            found = [(row["column_name"], row["column_type"]) for row in self.host.query(f"describe {sql}")]
            return [TypedColumn(name, None if "UNION(" in kind or "VARIANT" in kind else kind) for name, kind in found]
        view = self._view(sql)
        rows = self.host.query(_PROBE, [f"pg_temp.{view}"]).rows
        # The view would keep a table from being altered.
        self.host.query(f"drop view pg_temp.{view}")
        if rows and rows[0]["outside"]:
            self.depends_on(f"it reads {rows[0]['outside']}, which is not an asset")
        return [TypedColumn(row["name"], None if row["is_record"] else row["type"], row["code"]) for row in rows]

    def exists(self, relation: Relation) -> bool:
        """Say whether one of the project's assets is there for a macro to find."""
        return self.own_rows is not None if relation.key == self.own else relation.key not in self.hidden

    def real_table(self, schema: str, name: str) -> str:
        """Name in SQL a table that is not an asset."""
        self._attach()
        return f"{_DUCKDB_FILE}." * (not self.is_postgres) + f"{quote(schema)}.{quote(name)}"

    def real_tables(self, schema: str, name: str | None = None) -> list[tuple[str, bool]]:
        """List the tables of a schema that are not assets, or the one with a name, each with whether it is a view."""
        if not self.project.settings.has_tables:
            return []
        self._attach()
        listing = f"({_POSTGRES_TABLES if self.is_postgres else _DUCKDB_TABLES}) t"
        where = "lower(place) = lower($1)" + " and lower(name) = lower($2)" * (name is not None)
        rows = self.host.query(f"select * from {listing} where {where}", [schema, *filter(None, [name])])
        return [(row["name"], row["is_view"]) for row in rows]

    def _attach(self) -> None:
        if (file := self.project.settings.duckdb) and not self._has_attached:
            self.host.query(f"attach if not exists {literal(file)} as {_DUCKDB_FILE} (read_only)")
            self._has_attached = True

    def _view(self, sql: str) -> str:
        name = f"_dbt_view_{next(_views)}"
        self.host.query(f"create temporary view {name} as {sql}")
        return name

    def _resolve(self, parts: Sequence[str], is_table: bool, sql: str) -> Replacement | None:
        if parts[-2].lower() == "information_schema" and parts[-1].lower() in ("tables", "columns"):
            listing = self._tables() if parts[-1].lower() == "tables" else self._columns(sql)
            return Replacement(f"({listing})", parts[-1].lower())
        found = self.catalog.find(parts)
        if found and found.key:
            return Replacement(self._rows_of(found), found.identifier)
        if (found or is_table) and parts[-2].lower() not in _SYSTEM_SCHEMAS:
            self.depends_on(f"it reads {parts[-2]}.{parts[-1]}, which is not an asset")
            if self.project.settings.duckdb:
                return Replacement(self.real_table(*parts[-2:]), parts[-1])
        if found and not self.is_postgres:
            raise PuppiError(
                f"A storage of files has no table {found.schema}.{found.identifier}. Name the asset that has its rows: "
                f'sources={{"{found.source}": "prefix/name"}}.'
            )
        is_local = len(parts) == 3 and self.catalog.is_own_database(parts[0])
        return Replacement(".".join(map(quote, parts[1:]))) if is_local else None

    def _rows_of(self, relation: Relation) -> str:
        key = relation.key or ""
        if key == self.own and self.own_rows:
            return self.own_rows
        if key == self.own:
            raise PuppiError("It reads `this`, which has no rows yet. Read it only under `is_incremental()`.")
        if key not in self._reads:
            source, _, table = (relation.source or "").partition(".")
            call = f"source('{source}', '{table}')" if table else f"ref('{source or key.partition('/')[2]}')"
            raise PuppiError(
                f"It reads {relation.schema}.{relation.identifier} by a name that the build could not work out, so "
                f"nothing says to build that first. Add the line `-- depends_on: {{{{ {call} }}}}` to it."
            )
        return typed(self.host.input(key), self._state_of(key), self.dialect)

    def _tables(self) -> str:
        self.has_listed = True
        selects = tables_sql(filter(self.exists, self.catalog.assets))
        return " union all ".join([self._real("tables", "table_type", watched=True), *selects])

    def _columns(self, sql: str) -> str:
        """Build `information_schema.columns` for the tables that a query names, or else for all that it may read."""
        words = literals(sql)
        named = named_by(words, filter(self.exists, self.catalog.assets))
        # It may also name the database, but no other table.
        is_exact = bool(named) and named[0].schema.lower() in words and len(words) <= len(named) + 2
        if not named and any(each.schema.lower() in words for each in self.catalog.assets):
            self.host.log("Of the project's tables, information_schema.columns has only those that it reads.", "warn")
        selects = [self._real("columns", _COLUMN_FIELDS, watched=not is_exact)]
        for each in named or [each for each in self.catalog.assets if each.key in self._reads]:
            names = zip((each.database, each.schema, each.identifier), ("catalog", "schema", "name"), strict=True)
            listed = ", ".join(f"{literal(value)} as table_{field}" for value, field in names)
            view = self._view(f"select * from {self._rows_of(each)} t") if is_exact or each.key in self._reads else ""
            selects.append(
                f"select {listed}, {_COLUMN_FIELDS} from information_schema.columns where table_name = '{view}'"
            )
        return " union all ".join(selects[is_exact:])

    def _real(self, view: str, fields: str, *, watched: bool) -> str:
        """Build a query for the database's own tables, but for those whose names the project's assets have."""
        self._attach()
        if watched and self.project.settings.has_tables:
            self.depends_on("it looks at the database's tables")
        names = ", ".join(literal(f"{each.schema}.{each.identifier}") for each in self.catalog.assets)
        return (
            f"select {literal(self.project.settings.database)} as table_catalog, cast(table_schema as text) as "
            f"table_schema, cast(table_name as text) as table_name, {fields} from information_schema.{view} "
            f"where table_schema || '.' || table_name not in ({names}) and left(table_name, 1) <> '@'"
        )
