"""What the ready-made sources of databases share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from puppi.errors import PuppiError
from puppi.sdk.assets import source
from puppi.sdk.declarations import Asset
from puppi.spi.context import Ctx
from puppi.sql.tokens import tokenize

Load = Callable[[Ctx], None]


def split_table_name(table: str) -> list[str]:
    """Split `name` or `schema.name` into parts, as they are written. Double quotes are for a part that holds a dot."""
    tokens = list(tokenize(table))
    dotted = all(token.text == "." if index % 2 else token.name for index, token in enumerate(tokens))
    if dotted and any(token.kind == "quoted" for token in tokens):
        parts = [token.name or "" if token.kind == "quoted" else token.text for token in tokens[::2]]
    else:
        parts = table.split(".")
    if len(parts) > 2 or not all(parts):
        raise PuppiError(f"`table` is {table!r}. Write it as name, or schema.name.")
    return parts


@attrs.frozen
class TableRead:
    """The rows and columns of a table that a ready-made source reads."""

    # The table's name, as the user wrote it.
    table: str
    # The columns to read, or none to read them all.
    columns: tuple[str, ...]
    # The SQL condition that rows must meet, if any.
    where: str | None
    # The column by which the source resumes, if any.
    cursor: str | None
    # Whether `primary_key` was given, even as None.
    keyed: bool

    @classmethod
    def of(cls, table: str, columns: Sequence[str], where: str | None, fields: Mapping[str, Any]) -> TableRead:
        """Make a `TableRead` from a ready-made source's arguments. `fields` are those of the source."""
        names = (columns,) if isinstance(columns, str) else tuple(columns)
        return cls(table, names, where, fields.get("cursor"), "primary_key" in fields)

    def expect_key(self, find: Callable[[], Sequence[str]]) -> None:
        """Raise if a source with a cursor ignores the table's primary key, which `find` returns.

        Without that key, a row that is edited would come again beside its old version.
        """
        if self.cursor and not self.keyed and (key := list(find())) not in ([], [self.cursor]):
            raise PuppiError(
                f"{self.table} has a primary key. Give primary_key={key!r}, so that an edited row replaces its old "
                "version, or primary_key=None to keep both."
            )

    def finding_deletes(
        self, deletes: str | None, load: Load, select: Callable[[Ctx, TableRead, Any], Any], fields: Mapping[str, Any]
    ) -> Load:
        """Return the producer for a ready-made source's argument `deletes`, which without that is `load`.

        `select(ctx, read, start)` returns the `Rows` of a `TableRead` from a cursor value, or all if that is None.
        """
        if deletes not in (None, "reconcile"):
            raise PuppiError(f'`deletes` is {deletes!r}. Use "reconcile", or leave it out.')
        if deletes is None or not (self.cursor or fields.get("mode") == "append"):
            return load
        if not fields.get("primary_key"):
            raise PuppiError(f'deletes="reconcile" compares keys. Give `primary_key`: the key of {self.table}.')
        first = fields.get("cursor_start")

        def reconcile(ctx: Ctx) -> None:
            from puppi.sdk.reconcile import Reconciliation

            def narrowed(columns: Sequence[str], start: Any) -> Any:
                return select(ctx, attrs.evolve(self, columns=tuple(columns)), start)

            ctx.emit(select(ctx, self, Reconciliation(ctx, narrowed, first).start()))

        return reconcile

    def declare(self, key: str, connection: str, run: Callable[..., Any], fields: Mapping[str, Any]) -> Asset:
        """Declare the source, which appends if it has a cursor and otherwise makes a whole copy."""
        settings: Any = {"mode": "append" if self.cursor else "full_refresh", **fields}
        return source(key, run=run, connection=connection, **settings)
