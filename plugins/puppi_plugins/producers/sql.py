"""The producer that runs a model's SQL, or makes a view of it."""

from __future__ import annotations

import inspect
from collections.abc import Callable

from puppi import Ctx, PuppiError
from puppi.plugin import Producer, Production, expand_with_vars, tokenize


class SqlProducer(Producer):
    name = "sql"

    def produce(self, ctx: Ctx, production: Production) -> None:
        sql = production.function(ctx) if production.function else production.sql
        if inspect.iscoroutine(sql):
            import asyncio

            sql = asyncio.run(sql)
        if not isinstance(sql, str):
            raise PuppiError(f"The `sql` function returned a {type(sql).__name__}. Return the text of a select.")
        forms: dict[str, Callable[[str], str]] = {"input": ctx.input, "delta": ctx.delta, "var": production.var_literal}
        sql = expand_with_vars(sql, lambda form, key, _: forms[form](key))
        production.provenance.sql = sql
        try:
            _expect_one_select(sql)
            if production.define_view:
                production.define_view(sql)
            else:
                ctx.emit(ctx.query(sql))
        except PuppiError as error:
            raise type(error)(f"{error}\n  in the SQL at {production.location}") from None


def _expect_one_select(sql: str) -> None:
    words = [token.text.lower() for token in tokenize(sql) if not token.blank]
    while words and words[-1] == ";":
        words.pop()
    if (
        ";" in words
        or not words
        or words[0] in ("insert", "update", "delete", "create", "drop", "alter", "copy", "truncate")
    ):
        raise PuppiError("A model's SQL must be a single select, whose rows Puppi stores. Remove other statements.")
