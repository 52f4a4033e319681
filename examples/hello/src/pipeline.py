"""Run it twice, and the second run skips both models. Change a planet's kind to see a quarantine."""

import attrs

from puppi import Ctx, check, model, source


@attrs.define
class Planet:
    name: str
    kind: str
    radius_km: int


@source("sky/planets", schema=Planet, checks=[check("accepted_values", column="kind", values=["rock", "gas", "ice"])])
def planets(ctx: Ctx) -> list[Planet]:
    return [
        Planet("Mercury", "rock", 2440),
        Planet("Venus", "rock", 6052),
        Planet("Earth", "rock", 6371),
        Planet("Mars", "rock", 3390),
        Planet("Jupiter", "gas", 69911),
        Planet("Saturn", "gas", 58232),
        Planet("Uranus", "ice", 25362),
        Planet("Neptune", "ice", 24622),
    ]


@model("core/giant")
def giant(ctx: Ctx) -> None:
    ctx.emit(ctx.query(f"select * from {ctx.input(planets)} where radius_km > $1", [10_000]))


model("report/kinds", sql='select kind, count(*) as giants from {{ input("core/giant") }} group by kind')
