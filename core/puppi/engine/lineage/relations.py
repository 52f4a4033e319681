"""What is known of the columns of a table or a query, and of where each comes from."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import attrs

# Gives two names the same text if the SQL engine takes them for one.
Fold = Callable[[str], str]


class Origin(NamedTuple):
    """A column of an asset."""

    asset: str
    column: str

    @property
    def folded(self) -> tuple[str, str]:
        """Its identity. No asset has two columns that differ only in case."""
        return self.asset, self.column.lower()


@attrs.frozen
class Trace:
    """The columns that a value is computed from. `doubt` says why there may be others."""

    origins: frozenset[Origin] = frozenset()
    doubt: str | None = None

    def __or__(self, other: Trace) -> Trace:
        return Trace(self.origins | other.origins, self.doubt or other.doubt)


def merged(traces: Iterable[Trace]) -> Trace:
    listed = list(traces)
    origins = frozenset(origin for trace in listed for origin in trace.origins)
    return Trace(origins, next((trace.doubt for trace in listed if trace.doubt), None))


@attrs.frozen
class Output:
    """One column. It has no `name` if the engine chooses that. `table` is the alias that it has in a `from`."""

    name: str | None
    trace: Trace = Trace()
    table: str | None = None


@attrs.frozen
class Rest:
    """Any number of further columns, whose names are not known, though none is `hidden`.

    Each has `trace`. With `asset`, they are that asset's columns under their own names.
    """

    asset: str | None = None
    trace: Trace = Trace()
    hidden: frozenset[str] = frozenset()
    table: str | None = None

    def output(self, name: str) -> Output:
        own = Trace(frozenset({Origin(self.asset, name)})) if self.asset else Trace()
        return Output(name, own | self.trace, self.table)

    def hiding(self, names: Iterable[str]) -> Rest:
        return attrs.evolve(self, hidden=self.hidden | set(names))

    @property
    def doubt(self) -> str:
        """Why these columns cannot be listed."""
        if self.asset:
            return self.trace.doubt or f"the columns of {self.asset} are not known until that has run"
        return self.trace.doubt or "it expands a value into columns whose names are not known"


@attrs.frozen
class Relation:
    """The columns of a table or a query. With `rests`, the list is not complete, and its order is not known."""

    outputs: tuple[Output, ...] = ()
    rests: tuple[Rest, ...] = ()

    def __add__(self, other: Relation) -> Relation:
        return Relation(self.outputs + other.outputs, self.rests + other.rests)

    def listed(self, name: str, fold: Fold) -> Output | None:
        key = fold(name)
        return next((each for each in self.outputs if each.name is not None and fold(each.name) == key), None)

    def rests_with(self, name: str, fold: Fold) -> list[Rest]:
        """List the rests that may have a column."""
        return [rest for rest in self.rests if fold(name) not in rest.hidden]

    def find(self, name: str, fold: Fold) -> Output | None:
        """Find a column that is taken to exist, or return None if it cannot."""
        if found := self.listed(name, fold):
            return found
        rests = self.rests_with(name, fold)
        if len(rests) > 1:
            return Output(name, Trace(doubt=next((rest for rest in rests if rest.asset), rests[0]).doubt))
        return rests[0].output(name) if rests else None

    def whole(self) -> Trace:
        """Trace a value that is made of all the columns."""
        rests = (rest.trace | Trace(doubt=rest.doubt) if rest.asset else rest.trace for rest in self.rests)
        return merged([*(output.trace for output in self.outputs), *rests])

    def with_trace(self, trace: Trace) -> Relation:
        """Add to the trace of every column."""
        return Relation(
            tuple(attrs.evolve(output, trace=output.trace | trace) for output in self.outputs),
            tuple(attrs.evolve(rest, trace=rest.trace | trace) for rest in self.rests),
        )

    def under(self, table: str | None) -> Relation:
        """Give the columns the alias of their table."""
        return Relation(
            tuple(Output(output.name, output.trace, table) for output in self.outputs),
            tuple(attrs.evolve(rest, table=table) for rest in self.rests),
        )


def unknown(doubt: str) -> Relation:
    """Make a relation of which nothing is known."""
    return Relation(rests=(Rest(trace=Trace(doubt=doubt)),))


def relation_of(key: str, names: Iterable[str | None], *, complete: bool) -> Relation:
    """Make the relation that a reader of an asset sees."""
    unnamed = Trace(doubt=f"a column of {key} has no name until that has run")
    outputs = (Output(name, unnamed if name is None else Trace(frozenset({Origin(key, name)}))) for name in names)
    return Relation(tuple(outputs), () if complete else (Rest(key),))
