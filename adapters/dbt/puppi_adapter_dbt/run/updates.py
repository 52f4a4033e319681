"""Brings an incremental model or a snapshot up to date.

dbt's own SQL changes a temporary table that holds the stored rows which it could touch. What that table then holds
takes the place of those rows, so that only the change is written.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from puppi import Ctx
from puppi.plugin import quote, quote_all, tokenize
from puppi_adapter_dbt.run.column_types import TypedColumn
from puppi_adapter_dbt.run.session import Session
from puppi_adapter_dbt.sql.statements import enclosed
from puppi_adapter_dbt.toolkit import Toolkit
from puppi_adapter_dbt.tracing import is_internal

WORK, NEW = '"_dbt_work"', '"_dbt_new"'
# Types whose values are equal in SQL only if they are stored alike.
_PLAIN_KEY = re.compile(
    r"u?(tiny|small|big|huge)?int|text|varchar|character varying|date|timestamp|uuid|bool|numeric|dec"
)
_KEYED_STRATEGIES = ("default", "delete+insert", "merge")
# With these, a merge can touch rows that have none of the new keys.
_OPEN_ENDED = ("merge_clauses", "merge_on_using_columns", "merge_update_set_expressions", "merge_insert_condition")
_STRATEGY_MACRO = re.compile(r"(.*__)?(get_incremental_\w+_sql|get_\w*merge\w*|snapshot_merge_sql|equals)")
_STAGING_COLUMN = re.compile(r"dbt_change_type|dbt_unique_key(_\d+)?", re.IGNORECASE)


def work_relation(toolkit: Toolkit, table: str = WORK) -> Any:
    """Return dbt's relation for one of the temporary tables."""
    return toolkit.adapter.Relation.create(None, None, table.strip('"'), "table")


class Update:
    def __init__(self, ctx: Ctx, session: Session, toolkit: Toolkit, node: Any, context: dict[str, Any]) -> None:
        self._ctx, self._session, self._toolkit, self._node, self._context = ctx, session, toolkit, node, context
        self._config, self._is_snapshot = context["config"], node.resource_type == "snapshot"
        self._work, self._new = work_relation(toolkit), work_relation(toolkit, NEW)
        self._stored, self._has_all = session.own_rows, False

    def first_select(self) -> str:
        """Return the select for a first build, which also shows where each column comes from."""
        sql = self._node.compiled_code
        if self._is_snapshot:
            sql = self._context["build_snapshot_table"](self._snapshot_strategy(exists=False), sql)
        elif self._node.config.materialized == "incremental":
            self._incremental_macro()
        return self._session.translate(enclosed(sql))

    def first_rows(self, *, keeps_rows: bool) -> str:
        sql = self.first_select()
        # So that the rows have the hidden key by which a later run can replace them.
        if keeps_rows and (keys := self._key_columns(self._session.columns(sql))):
            self._ctx.replace_by(keys)
        return sql

    def take_all(self) -> None:
        """Have `WORK` hold every stored row, and replace the whole table."""
        self._ctx.query(f"drop table if exists {WORK}")
        self._ctx.query(f"create temporary table {WORK} as select * from {self._stored} t")
        self._session.own_rows, self._has_all = WORK, True
        self._ctx.truncate()

    def apply(self, constrain: Callable[[str, str], None] | None) -> None:
        """Leave in `WORK` the rows to emit. `constrain` holds the rows of a select to a contract."""
        session, query = self._session, self._ctx.query
        sql = self._staging_sql() if self._is_snapshot else self._node.compiled_code
        query(f"create temporary table {NEW} as {session.translate(enclosed(sql))}")
        keys = None
        if not self._has_all:
            query(f"create temporary table {WORK} as select * from {self._stored} t limit 0")
            before = session.columns(f"select * from {WORK}")
            self._align()
            if before == session.columns(f"select * from {WORK}"):
                keys = self._keys_touched(before)
            if keys is None:
                self.take_all()
            elif keys:
                self._take_groups(keys)
        self._context["run_query"](self._change_sql(self._align()))
        if constrain:
            rest = f" union all select * from {self._stored} s where not ({self._in_groups(keys)})" if keys else ""
            rest = f" union all select * from {self._stored} s" if keys == [] else rest
            constrain('"_dbt_constrained"', f"select * from {WORK}{rest}")

    def _align(self) -> list[Any]:
        """Give `WORK` the columns that the new rows call for, and return those to insert."""
        adapter, context = self._toolkit.adapter, self._context
        adapter.expand_target_column_types(from_relation=self._new, to_relation=self._work)
        if self._is_snapshot:
            missing = adapter.get_missing_columns(self._new, self._work)
            context["create_columns"](self._work, [c for c in missing if not _STAGING_COLUMN.fullmatch(c.name)])
            return [c for c in adapter.get_columns_in_relation(self._new) if not _STAGING_COLUMN.fullmatch(c.name)]
        policy = context["incremental_validate_on_schema_change"](self._config.get("on_schema_change"))
        columns = context["process_schema_changes"](policy, self._new, self._work)
        return list(columns or adapter.get_columns_in_relation(self._work))

    def _change_sql(self, columns: Sequence[Any]) -> str:
        config = self._config
        if self._is_snapshot:
            names = [quote(column.name) for column in columns]
            return str(self._context["snapshot_merge_sql"](target=self._work, source=self._new, insert_cols=names))
        arguments = {
            "target_relation": self._work,
            "temp_relation": self._new,
            "unique_key": config.get("unique_key"),
            "dest_columns": columns,
            "incremental_predicates": config.get("predicates") or config.get("incremental_predicates"),
        }
        return str(self._incremental_macro()(arguments))

    def _keys_touched(self, stored: Sequence[TypedColumn]) -> list[str] | None:
        """Name the columns in which a row that changes agrees with a new one. None says that any row may change."""
        macros = self._toolkit.manifest.macros.values()
        if any(_STRATEGY_MACRO.fullmatch(each.name) and self._is_ours(each) for each in macros):
            return None
        if not self._is_snapshot:
            strategy = self._config.get("incremental_strategy") or "default"
            if any(map(self._config.get, _OPEN_ENDED)) or strategy not in (*_KEYED_STRATEGIES, "append"):
                return None
            if strategy == "append" or not self._config.get("unique_key"):
                return []
        new, keys = self._session.columns(f"select * from {NEW}"), self._key_columns(stored)
        return keys if keys and {c[:2] for c in stored if c.name in keys} <= {c[:2] for c in new} else None

    def _is_ours(self, macro: Any) -> bool:
        """Say whether a macro of the project's could stand in for one of dbt's."""
        prefix, _, rest = macro.name.partition("__")
        return not is_internal(macro) and (not rest or prefix in ("default", self._session.dialect))

    def _key_columns(self, columns: Sequence[TypedColumn]) -> list[str]:
        """Name the columns of the key, if it is made of plain ones."""
        if self._is_snapshot:
            key = self._snapshot_columns()["dbt_scd_id"]
        else:
            key = None if self._config.get("incremental_strategy") == "append" else self._config.get("unique_key")
        fold = str if self._session.is_postgres else str.lower
        plain = {fold(name): name for name, kind, _ in columns if _PLAIN_KEY.match((kind or "").lower())}
        plain = {name: own for name, own in plain.items() if "[" not in str(dict(c[:2] for c in columns)[own])}
        found = []
        for part in [key] if isinstance(key, str) else key or ():
            tokens = [token for token in tokenize(part) if not token.blank]
            if len(tokens) != 1 or fold(tokens[0].name or "") not in plain:
                return []
            found.append(plain[fold(tokens[0].name or "")])
        return list(dict.fromkeys(found))

    def _take_groups(self, keys: Sequence[str]) -> None:
        listed, query = quote_all(keys), self._ctx.query
        query(f"insert into {WORK} select * from {self._stored} s where ({listed}) in (select {listed} from {NEW})")
        # Rows with a null in the key match none in dbt, but a new one replaces its group here, so they all come along.
        if query(f"select 1 as n from {NEW} where {_any_null(keys)} limit 1").rows:
            query(f"insert into {WORK} select * from {self._stored} s where {_any_null(keys)}")
        self._ctx.replace_by(keys)

    def _in_groups(self, keys: Sequence[str]) -> str:
        same = " and ".join(f"w.{quote(name)} = s.{quote(name)}" for name in keys)
        nulls = f"({_any_null(keys)}) and exists (select 1 from {NEW} where {_any_null(keys)})"
        return f"exists (select 1 from {NEW} w where {same}) or ({nulls})"

    def _incremental_macro(self) -> Any:
        strategy = self._config.get("incremental_strategy") or "default"
        return self._toolkit.adapter.get_incremental_strategy_macro(self._context, strategy)

    def _snapshot_strategy(self, *, exists: bool) -> Any:
        macro, model = self._context["strategy_dispatch"](self._config.get("strategy")), self._context["model"]
        return macro(model, "snapshotted_data", "source_data", model["config"], exists)

    def _snapshot_columns(self) -> Any:
        return self._config.get("snapshot_table_column_names") or self._context["get_snapshot_table_column_names"]()

    def _staging_sql(self) -> str:
        strategy, this = self._snapshot_strategy(exists=True), self._context["this"]
        self._toolkit.adapter.assert_valid_snapshot_target_given_strategy(this, self._snapshot_columns(), strategy)
        return str(self._context["snapshot_staging_table"](strategy, self._node.compiled_code, this))


def _any_null(keys: Sequence[str]) -> str:
    return " or ".join(f"{quote(name)} is null" for name in keys)
