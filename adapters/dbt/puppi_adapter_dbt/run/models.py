"""Produces one of dbt's assets."""

from __future__ import annotations

import os

from puppi import Ctx
from puppi.plugin import Production
from puppi_adapter_dbt.run.column_types import state_with
from puppi_adapter_dbt.run.projects import project_of
from puppi_adapter_dbt.run.session import Session
from puppi_adapter_dbt.sql.statements import enclosed


def produce(ctx: Ctx, production: Production) -> None:
    project = project_of(production.files, production.options["project"])
    model = project.plan.models[production.options["id"]]
    session = Session(ctx, project, model.reads, production.input_states.__getitem__, model.key)
    session.hidden, provenance = model.hidden, production.provenance
    with project.explaining(model.file):
        if model.sql is None:
            from puppi_adapter_dbt.run.materializations import Materialization

            sql = Materialization(ctx, production, session, model).run()
        else:
            provenance.sql = sql = session.translate(enclosed(model.sql))
        ctx.state = state_with(columns := session.columns(sql), session.dialect)
        for column in (each for each in columns if session.is_postgres and each.type == "json"):
            ctx.log(
                f"Column {column.name!r} is json, and is stored as jsonb, which reorders its keys and respaces it. "
                "Cast it to text if that matters, or else to jsonb.",
                "warn",
            )
        if production.define_view:
            production.define_view(sql)
        else:
            ctx.emit(ctx.query(sql))
    provenance.variables |= {name: os.environ.get(name) for name in project.watched}
    provenance.unrepeatable = session.outside
