"""The interface of a producer plugin."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from puppi.spi.context import Ctx
from puppi.spi.target import Delivery


@attrs.frozen(kw_only=True)
class Production:
    """The declaration that a producer works from."""

    key: str
    options: Mapping[str, Any]
    # The declared `run`, or `sql` when that is a function.
    function: Callable[..., Any] | None = None
    # The declared `sql` text or the content of its file.
    sql: str | None = None
    # Its SQL file, or else the file and line of its declaration.
    location: str = ""
    # Set for a view: call it with the query, in place of `ctx.emit`.
    define_view: Callable[[str], None] | None = None
    # Set for a destination.
    delivery: Delivery | None = None


class Producer(ABC):
    """One way to make an asset's rows, chosen with `producer=name, options={...}`."""

    name: str

    def validate(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the options as JSON for the manifest. Raise `PuppiError` to fail the build."""
        return dict(options)

    def dependencies(self, options: Mapping[str, Any]) -> Sequence[str]:
        """List the keys of the assets that the producer reads."""
        return ()

    @abstractmethod
    def produce(self, ctx: Ctx, production: Production) -> None:
        """Make the asset's rows, and give them to `ctx.emit`."""
