"""What a user has given to declare: a dlt resource or source, or a function that makes one."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from dlt.common.schema import Schema
from dlt.common.schema.utils import normalize_schema_name
from dlt.extract import DltResource, DltSource
from dlt.extract.utils import dynstr

from puppi import PuppiError
from puppi.plugin import suggest
from puppi_adapter_dlt.definition import Definitions
from puppi_adapter_dlt.schema_files import refuse_schema_files
from puppi_adapter_dlt.snapshot import Snapshot


class Recipe:
    """The means of making a dlt source that nothing has read yet, as it was when it was declared."""

    def __init__(self, given: Any) -> None:
        if not callable(given) and not isinstance(given, DltSource):
            raise PuppiError(
                f"It was given a {type(given).__name__}. Give a dlt resource or source, or a function that returns one."
            )
        self._given, self._snapshot = given, Snapshot(given)
        self.is_function = _is_function(given)
        refuse_schema_files(self._snapshot.sources)
        if self._snapshot.iterator is not None:
            raise PuppiError(
                f"It holds a {type(self._snapshot.iterator).__name__}, which can be read only once, so a retry would "
                "find it empty. Give a function that makes the resource, such as lambda: dlt.resource(rows())."
            )

    @contextlib.contextmanager
    def opened(self, call: Callable[[Callable[[], Any]], Any] = lambda make: make()) -> Iterator[DltSource]:
        """Make the source for one block, in an isolated context. `call` calls the user's function."""
        with contextlib.ExitStack() as stack:

            def make() -> Any:
                # Undoes what an earlier call that failed has changed.
                stack.close()
                stack.enter_context(self._snapshot.applied())
                made = self._given
                # A lambda may return a source's function.
                for _ in range(2):
                    made = made() if _is_function(made) else made
                    made = asyncio.run(made) if inspect.iscoroutine(made) else made
                return made

            yield _as_source(call(make))

    def definition(self, names: list[str]) -> list[Any]:
        """Return what defines the resources with these names. For a function, that is all that it reaches."""
        given, definitions = self._given, Definitions()
        if isinstance(given, DltSource):
            tables = given.schema.data_tables(include_incomplete=True)
            given = [[given.resources[name] for name in names], given.schema_contract, tables]
        reached = self._snapshot.resources if given is self._given else Snapshot(given).resources
        return [definitions.of(given), definitions.of(reached)]


def find(source: DltSource, name: str | None) -> DltResource:
    """Return a source's resource by name, or else the only one that is selected."""
    if name is None and len(selected := list(source.selected_resources)) != 1:
        listed = ", ".join(selected) or "none"
        raise PuppiError(
            f"It is a source whose selected resources are: {listed}. Choose one with name=, or use source()."
        )
    name = selected[0] if name is None else name
    if name not in source.resources:
        raise PuppiError(f"The dlt source {source.name!r} has no resource {name!r}.{suggest(name, source.resources)}")
    return source.resources[name]


def lineage(resource: DltResource) -> list[DltResource]:
    """List a resource and those that feed it, nearest first."""
    if not resource._pipe.is_data_bound:
        raise PuppiError(f"The transformer {resource.name!r} has no parent. Give it one, as in parent | transformer.")
    found = [resource]
    while found[-1].is_transformer:
        found.append(found[-1]._parent)
    if found[-1].requires_args:
        raise PuppiError(f"The resource {found[-1].name!r} needs arguments. Call it with them.")
    return found


def _is_function(given: Any) -> bool:
    if not isinstance(given, DltResource):
        return callable(given)
    if given.args_bound or given.is_transformer:
        return False
    # Such a resource has no name or hints until it is called.
    pipe: Any = given._pipe
    return isinstance(given.name, dynstr) or bool(pipe._should_eval_on_bind(pipe.gen, inspect.signature(pipe.gen)))


def _as_source(made: Any) -> DltSource:
    if isinstance(made, DltSource):
        return made
    if isinstance(made, DltResource):
        name = made.source_name or normalize_schema_name(made.section or "puppi")
        source = DltSource(Schema(name), made.section or name, [made])
        source.resources[made.name].selected = True
        return source
    # As `rest_api_resources` returns.
    if isinstance(made, list | tuple) and made and all(isinstance(each, DltResource) for each in made):
        return DltSource(Schema("puppi"), made[0].section or "puppi", made)
    raise PuppiError(
        f"Its function returned a {type(made).__name__}, and not a dlt resource or source. "
        "Decorate it with @dlt.resource or @dlt.source."
    )
