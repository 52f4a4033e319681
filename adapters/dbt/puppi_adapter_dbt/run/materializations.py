"""Does what dbt's materializations do, with its own macros, on a temporary table in place of the model's."""

from __future__ import annotations

import contextlib
import copy
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from puppi import Ctx, PuppiError
from puppi.plugin import Production
from puppi_adapter_dbt.jinja_text import templates_in, varies
from puppi_adapter_dbt.plan import Model
from puppi_adapter_dbt.run.column_types import typed
from puppi_adapter_dbt.run.rendering import LiveWarehouse, rendering
from puppi_adapter_dbt.run.session import Session
from puppi_adapter_dbt.run.updates import WORK, Update, work_relation
from puppi_adapter_dbt.sql.statements import enclosed
from puppi_adapter_dbt.toolkit import predicates_of
from puppi_adapter_dbt.tracing import Trace


class Materialization:
    """The making of one model, seed or snapshot that needs dbt."""

    def __init__(self, ctx: Ctx, production: Production, session: Session, model: Model) -> None:
        self._ctx, self._production, self._session, self._model = ctx, production, session, model
        self._toolkit = session.project.toolkit
        self._node: Any = self._toolkit.manifest.nodes[model.id]
        self._warehouse = LiveWarehouse(session, may_write=not production.preview)
        self._context: dict[str, Any] = {}

    def run(self) -> str:
        """Return the select for the rows to emit. For an update, `ctx` has been told which stored rows they replace."""
        ctx, session, model, production = self._ctx, self._session, self._model, self._production
        adopted = None
        if model.restart and ctx.this:
            session.own_rows = typed(ctx.this, ctx.state, session.dialect)
        elif model.restart:
            session.own_rows = adopted = self._adopted()
        with rendering(session, self._warehouse, production.environment, full_refresh=production.full_refresh) as trace:
            if model.kind == "seed":
                self._load_seed()
                return self._finish(None, trace)
            self._node = self._toolkit.compile(self._node)
            self._note(trace, [self._node.raw_code])
            sql = self._production.provenance.sql = session.translate(enclosed(self._node.compiled_code))
            if not (model.restart or model.hooks or self._node.contract.enforced):
                return self._finish(sql, trace)
            session.columns(sql)
            for predicate in predicates_of(self._node):
                session.look_up_names(session.translate(predicate))
            self._context = self._toolkit.context(self._node)
            update = Update(ctx, session, self._toolkit, self._node, self._context)
            if model.kind == "snapshot":
                with self._materializing():
                    self._production.provenance.sql = update.first_select()
            if session.own_rows is None:
                with self._materializing():
                    first = self._contracted(update.first_rows(keeps_rows=bool(model.restart)))
                return self._finish(first, trace)
            if adopted or model.hooks:
                update.take_all()
                self._run_hooks(self._node.config.pre_hook)
            with self._materializing():
                self._check_contract()
                update.apply(self._constrain if self._node.contract.enforced else None)
            return self._finish(None, trace)

    def _finish(self, sql: str | None, trace: Trace) -> str:
        """Run the hooks that follow. `sql` gives the rows, unless they are in the table `WORK`."""
        session = self._session
        if sql and self._model.hooks:
            self._ctx.query(f"create temporary table {WORK} as {sql}")
            sql = None
        self._run_hooks(self._node.config.post_hook)
        if session.has_listed and not self._model.lists_tables:
            session.depends_on("it lists the project's tables, which the build did not foresee")
        self._production.provenance.variables |= trace.variables
        return sql or f"select * from {WORK}"

    def _note(self, trace: Trace, texts: list[str]) -> None:
        """Have it run every time if rendering has used what its `digest` cannot cover."""
        session, model = self._session, self._model
        if varies([*texts, *trace.macros.values(), *templates_in(trace.vars.values())]):
            session.depends_on("its Jinja reads the clock, or something else that differs on each run")
        if unforeseen := sorted({*trace.macros, *trace.vars} - {*model.macros, *model.vars}):
            session.depends_on(f"it uses {unforeseen[0]}, which the build did not foresee")

    @contextlib.contextmanager
    def _materializing(self) -> Iterator[None]:
        self._warehouse.in_materialization = True
        with self._session.unwatched():
            yield
        self._warehouse.in_materialization = False

    def _run_hooks(self, hooks: list[Any]) -> None:
        """Run hooks on the table `WORK`. The build has made sure that they write to no other."""
        if not (hooks := [hook for hook in hooks if hook.sql in self._model.hooks]):
            return
        self._session.own_rows, self._context = WORK, self._context or self._toolkit.context(self._node)
        self._warehouse.in_hook = self._warehouse.in_materialization = self._session.may_write = True
        for hook in hooks:
            self._warehouse.table(self._context["render"](hook.sql))
        self._note(self._toolkit.trace, [hook.sql for hook in hooks])
        self._warehouse.in_hook = self._warehouse.in_materialization = self._session.may_write = False

    def _check_contract(self) -> None:
        if self._node.contract.enforced:
            self._context["get_assert_columns_equivalent"](self._node.compiled_code)

    def _contracted(self, rows: str) -> str | None:
        """Hold a new table's rows to the contract. Return their select, or None if they are in the table `WORK`."""
        self._check_contract()
        if not self._node.contract.enforced or self._model.kind not in ("table", "incremental"):
            return rows
        self._constrain(WORK, rows)
        return None

    def _constrain(self, table: str, rows: str) -> None:
        """Put rows in a new table that has the contract's types and constraints."""
        node = self._context["model"]
        # A foreign key cannot refer to a version, and the build has said so.
        for holder in (node, *node["columns"].values()):
            holder["constraints"] = [each for each in holder["constraints"] if each["type"] != "foreign_key"]
        self._ctx.query(f"create temporary table {table} {self._context['get_table_columns_and_constraints']()}")
        self._ctx.query(f"insert into {table} {self._context['get_select_subquery'](rows)}")

    def _load_seed(self) -> None:
        node = self._node = copy.copy(self._node)
        with tempfile.TemporaryDirectory(dir=self._production.environment.scratch) as folder, self._materializing():
            node.root_path, node.original_file_path = folder, "seed.csv"
            if not (content := self._session.project.read(self._model.file)).strip():
                raise PuppiError("The seed is empty. Give it a line with the names of its columns.")
            Path(folder, "seed.csv").write_bytes(content)
            context = self._toolkit.context(node)
            context["this"] = work_relation(self._toolkit)
            try:
                table = context["load_agate_table"]()
            except Exception as error:
                raise PuppiError(
                    f"dbt cannot read the seed. {str(error).removeprefix('Compilation Error').strip()} Its first line "
                    "must name the columns. If commas do not separate them, set its `delimiter`."
                ) from None
            context["create_csv_table"](context["model"], table)
            if table.rows:
                context["load_csv_rows"](context["model"], table)

    def _adopted(self) -> str | None:
        """Return the table that dbt has made for this model, if it is to go on from that."""
        ctx, session, node = self._ctx, self._session, self._node
        # One that has a state was a table or a view here, and so is newer than dbt's.
        if self._production.full_refresh or ctx.state or not (found := session.real_tables(node.schema, node.alias)):
            return None
        if not session.project.settings.adopt:
            ctx.log(
                f"It starts from nothing, though the database has the table {node.schema}.{node.alias}. To go on from "
                "that, give dbt.project adopt=True before its first run.",
                "warn",
            )
            return None
        name, is_view = found[0]
        if not is_view:
            ctx.log(f"It goes on from the rows that {node.schema}.{name} has now.")
        return None if is_view else session.real_table(node.schema, name)
