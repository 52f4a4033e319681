"""The producer that runs a function of `ctx`: plain or async, and whether it emits, yields or returns its rows."""

from __future__ import annotations

import inspect
from typing import Any

from puppi import Ctx
from puppi.plugin import Producer, Production


class PythonProducer(Producer):
    name = "python"

    def produce(self, ctx: Ctx, production: Production) -> None:
        assert production.function
        result = production.function(ctx)
        if inspect.isawaitable(result) or hasattr(result, "__aiter__"):
            import asyncio

            asyncio.run(_emit_async(ctx, result))
        else:
            _emit(ctx, result)


def _emit(ctx: Ctx, result: Any) -> None:
    while inspect.isgenerator(result):
        try:
            item = next(result)
        except StopIteration as end:
            result = end.value
        else:
            _emit(ctx, item)
    if result is not None:
        ctx.emit(result)


async def _emit_async(ctx: Ctx, result: Any) -> None:
    if inspect.isawaitable(result):
        result = await result
    if hasattr(result, "__aiter__"):
        async for item in result:
            _emit(ctx, item)
    else:
        _emit(ctx, result)
