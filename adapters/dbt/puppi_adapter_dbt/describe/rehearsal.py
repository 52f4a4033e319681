"""Renders a node with no warehouse, to learn what it reads. dbt's `depends_on` misses the tables that macros name."""

from __future__ import annotations

import contextlib
import itertools
import pickle
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import attrs
from dbt_common.clients.agate_helper import table_from_data_flat

from puppi_adapter_dbt.catalog import Catalog, named_by, tables_sql
from puppi_adapter_dbt.describe.memory import Memory
from puppi_adapter_dbt.jinja_text import templates_in, varies
from puppi_adapter_dbt.plan import POSTGRES, Relation, Settings, digest_of
from puppi_adapter_dbt.sql.names import Replacement, replace_tables
from puppi_adapter_dbt.sql.outside import READS_FILES, outside_cause
from puppi_adapter_dbt.sql.statements import is_select, literals, split
from puppi_adapter_dbt.toolkit import DEFAULT_TARGET, Toolkit

OWN_TABLE = '"_own"'
_COLUMN = {"name": "x", "type": "text", "length": None, "precision": None, "scale": None}


@attrs.define(eq=False)
class Findings:
    """What a node did over all the ways in which it was rendered."""

    # The result of the first way, if that looked at nothing that could make another differ.
    fixed: Any = None
    # The keys of the assets whose rows or columns it read, and of those that it only looked for.
    reads: set[str] = attrs.field(factory=set)
    looked_for: set[str] = attrs.field(factory=set)
    # The sources that it read which are not mapped.
    unmapped: set[str] = attrs.field(factory=set)
    macros: dict[str, str] = attrs.field(factory=dict)
    vars: dict[str, Any] = attrs.field(factory=dict)
    variables: set[str] = attrs.field(factory=set)
    # What it ran and what it rendered, with its own table named `OWN_TABLE`.
    statements: list[str] = attrs.field(factory=list)
    lists_tables: bool = False
    # Whether it reads what no version pins, and whether it may differ from run to run for any reason.
    unpinned: bool = False
    varies: bool = False
    # Whether it has acted on made-up results, and the fault that stopped a way of rendering it, if one did.
    guessed: bool = False
    fault: str | None = None
    # Whether any way came to its end.
    renders: bool = False

    @property
    def sure_fault(self) -> str | None:
        """The fault, if it stopped every way of rendering, and made-up results cannot be its cause."""
        return None if self.guessed or self.renders else self.fault


class Anything:
    """A query's result, or any part of one. It has one item or none, so that a macro goes on to its end."""

    def __init__(self, size: int) -> None:
        self._size = size

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("jinja_pass_arg", "unsafe_callable", "alters_data"):
            raise AttributeError(name)
        return self

    def _itself(self, *arguments: Any, **keywords: Any) -> Anything:
        return self

    __call__ = __getitem__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __truediv__ = _itself

    def __iter__(self) -> Iterator[Anything]:
        return iter([self] * self._size)

    def __len__(self) -> int:
        return self._size

    def __int__(self) -> int:
        return self._size

    __index__ = __int__

    def __gt__(self, other: object) -> bool:
        return bool(self._size)

    __ge__ = __gt__

    def __lt__(self, other: object) -> bool:
        return not self._size

    __le__ = __lt__

    def __str__(self) -> str:
        return str(self._size)


@attrs.define(eq=False)
class _Stage:
    """The `Warehouse` of one way of rendering. `asked` collects which of its answers mattered."""

    catalog: Catalog
    found: Findings
    own: str | None
    hidden: Callable[[], Collection[str]]
    settings: Settings
    has_own: bool
    has_rows: bool
    asked: set[str] = attrs.field(factory=set)

    def note(self, sql: str) -> str:
        """Note what some SQL reads, and return it with a listing of the project's tables in place of the real one."""
        if cause := outside_cause(sql, postgres=self.settings.dialect == POSTGRES):
            self.found.varies, self.found.unpinned = True, self.found.unpinned or cause == READS_FILES
        named = replace_tables(sql, lambda parts, is_table: self._resolve(parts, is_table, sql))
        self.found.statements += split(named)
        return named

    def table(self, sql: str, bindings: Sequence[Any] = ()) -> Any:
        self.asked.add("warehouse")
        self.found.unpinned |= not is_select(sql)
        named = self.note(sql)
        if "character_maximum_length" in sql:
            self.found.guessed = True
            return table_from_data_flat([_COLUMN], list(_COLUMN))
        if "information_schema.tables" in sql.lower():
            import duckdb

            with contextlib.suppress(duckdb.Error), duckdb.connect(config={"enable_external_access": False}) as engine:
                names = [column[0] for column in engine.execute(named).description]
                return table_from_data_flat([dict(zip(names, row, strict=True)) for row in engine.fetchall()], names)
        self.asked.add("rows")
        self.found.guessed = True
        return Anything(self.has_rows)

    def type_codes(self, sql: str) -> list[tuple[str, int]]:
        self.table(sql)
        return [("x", 25)]

    def find(self, database: str | None, schema: str | None, identifier: str | None) -> Relation | None:
        self.asked.add("warehouse")
        found = self.catalog.find([database, schema, identifier])
        if found and found.key == self.own and self.own:
            self.asked.add("own")
            return found if self.has_own else None
        if found and found.key:
            self.found.looked_for.add(found.key)
            return found
        if not self.settings.has_tables:
            return None
        self.found.unpinned = self.found.varies = True
        self.asked.add("rows")
        place = {"database": str(database), "schema": str(schema), "identifier": str(identifier)}
        return Relation(**place, key=None) if self.has_rows else None  # type: ignore[arg-type]

    def relations(self, database: str | None, schema: str) -> list[Relation]:
        self.asked.add("warehouse")
        return [each for each in self._listed() if each.schema.lower() == str(schema).lower()]

    def _listed(self) -> list[Relation]:
        self.found.lists_tables = True
        return [each for each in self.catalog.assets if each.key != self.own and each.key not in self.hidden()]

    def _resolve(self, parts: Sequence[str], is_table: bool, sql: str) -> Replacement | None:
        if parts[-2].lower() == "information_schema":
            if parts[-1].lower() == "tables":
                return Replacement(f"({' union all '.join(tables_sql(self._listed()))})", "tables")
            named = named_by(literals(sql), self.catalog.assets)
            self.found.reads.update(each.key for each in named if each.key and each.key != self.own)
            return None
        if (found := self.catalog.find(parts)) is None or found.key is None:
            self.found.unmapped |= {found.source or ""} if found else set()
            if found or is_table:
                self.found.unpinned = self.found.varies = True
            return None
        self.found.reads.add(found.key)
        return Replacement(OWN_TABLE if found.key == self.own else '"_other"')


@attrs.frozen
class Rehearsal:
    toolkit: Toolkit
    catalog: Catalog
    memory: Memory
    # The variables of the environment that any rendering has read.
    variables: set[str] = attrs.field(factory=set)

    def run(
        self,
        node: Any,
        render: Callable[[], Sequence[str]],
        texts: Sequence[str],
        own: str | None = None,
        hidden: Callable[[], Collection[str]] = tuple,
    ) -> Findings:
        """Call `render`, which returns SQL, under each answer that the warehouse and the target's name may give it.

        `texts` are its templates, and `hidden` lists the assets that are made from `own`.
        """
        name = digest_of(node.unique_id, texts, getattr(node, "raw_code", None))
        kept = self.memory.earlier.get(name)
        found: Findings = pickle.loads(kept) if kept else self._rehearse(render, texts, own, hidden)
        self.variables.update(found.variables)
        used = [*texts, *found.macros.values()]
        # These can see an edit of another model. And what a variable has gone into is not written down.
        if not (found.lists_tables or found.variables or any("graph" in text for text in used)):
            self.memory.findings[name] = kept or pickle.dumps(found)
        return found

    def _rehearse(
        self,
        render: Callable[[], Sequence[str]],
        texts: Sequence[str],
        own: str | None,
        hidden: Callable[[], Collection[str]],
    ) -> Findings:
        settings, found = self.toolkit.settings, Findings()
        asked: set[str] = set()
        for has_own, has_rows, is_dev in itertools.product((False, True), (True, False), (True, False)):
            if {"own": has_own, "rows": not has_rows, "target": not is_dev}.items() - _may_vary(asked):
                continue
            stage = _Stage(self.catalog, found, own, hidden, settings, has_own, has_rows)
            trace = self.toolkit.begin(stage, settings.target or (DEFAULT_TARGET if is_dev else "prod"))
            try:
                results = render()
                for sql in results:
                    stage.note(sql)
                    found.unpinned |= "information_schema" in sql.lower()
                found.fixed, found.renders = results, True
            except Exception as error:
                found.fault = found.fault or " ".join(str(error).split()) or type(error).__name__
            asked |= stage.asked | ({"target"} if trace.reads_target_name and not settings.target else set())
            asked |= {"log"} if trace.messages else set()
            found.macros |= trace.macros
            found.vars |= trace.vars
            found.variables.update(trace.variables)
        rendered_anew = varies([*texts, *found.macros.values(), *templates_in(found.vars.values())])
        found.varies |= rendered_anew or bool(found.variables)
        if asked or rendered_anew or found.variables or found.fault:
            found.fixed = None
        return found


def _may_vary(asked: Collection[str]) -> set[tuple[str, bool]]:
    """List the answers worth giving: the first to each question, and the second to those that have been asked."""
    return {(question, False) for question in ("own", "rows", "target")} | {(question, True) for question in asked}
