"""Runs a resource's pipe, as dlt's extract step would."""

from __future__ import annotations

import contextlib
import datetime as dt
import operator
from collections.abc import Generator, Iterable, Iterator
from decimal import Decimal
from typing import Any

import pendulum
from dlt.common.configuration.container import Container
from dlt.common.configuration.resolve import inject_section
from dlt.common.configuration.specs import ConfigSectionContext
from dlt.extract import DltResource, DltSource
from dlt.extract.items import DataItemWithMeta
from dlt.extract.pipe_iterator import PipeIterator
from dlt.extract.source import SourceInjectableContext, SourceSchemaInjectableContext
from dlt.extract.state import reset_resource_state

from puppi_adapter_dlt.hints import Strategy, is_written_by
from puppi_adapter_dlt.recipe import lineage

_IMMUTABLE = frozenset(
    {type(None), bool, int, float, str, bytes, Decimal, dt.date, dt.datetime, pendulum.Date, pendulum.DateTime}
)
_PAGE_ROWS, _PAGE_CHARACTERS = 5000, 2_000_000


@contextlib.contextmanager
def extracting(source: DltSource) -> Iterator[None]:
    """Provide what `dlt.current` gives to the resources of a source."""
    source.schema = source.schema.clone()
    section = ConfigSectionContext(sections=("sources", source.section, source.name), source_state_key=source.name)
    with (
        Container().injectable_context(SourceSchemaInjectableContext(source.schema)),
        Container().injectable_context(SourceInjectableContext(source)),
        inject_section(section),
    ):
        yield


def items_of(resource: DltResource, state: dict[str, Any], *, paged: bool) -> Generator[Any, None, None]:
    """Yield a resource's items, each in a `DataItemWithMeta` if it is marked. `state` is its source's.

    With `paged`, records that come one at a time are gathered into lists, which cost far less for each record.
    """
    for each in lineage(resource):
        if is_written_by(each, Strategy.REPLACE):
            reset_resource_state(each.name, state)
        # Puppi hands it no interval, so its own state says where to resume.
        if each.incremental:
            each.incremental.allow_external_schedulers = False
    with PipeIterator.from_pipes([resource._pipe]) as pipe:
        # Not ahead of any step, since a limit counts items, and a resource may watch its cursor move.
        if paged and len(resource._pipe) == 1 and not resource.is_transformer:
            (head,) = pipe._sources
            pipe._sources[0] = head._replace(item=_in_pages(head.item))
        items = (each.item if each.meta is None else DataItemWithMeta(each.meta, each.item) for each in pipe)
        yield from _in_pages(items) if paged else items


def _in_pages(items: Iterable[Any]) -> Iterator[Any]:
    """Gather flat records into lists, in order. Others pass at once, since the resource may yet change their parts."""
    page: list[dict[str, Any]] = []
    size = 0
    try:
        for item in items:
            if is_flat := type(item) is dict and _IMMUTABLE.issuperset(map(type, item.values())):
                page.append(item.copy())
                size += sum(map(operator.length_hint, item.values()))
            if page and (not is_flat or len(page) >= _PAGE_ROWS or size >= _PAGE_CHARACTERS):
                yield page
                page, size = [], 0
            if not is_flat:
                yield item
        if page:
            yield page
    finally:
        if isinstance(items, Generator):
            items.close()
