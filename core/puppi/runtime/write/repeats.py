"""Finds the rows of a source with no key that were read again, though its columns may have changed since."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from puppi.data.columns import POSITION, Column
from puppi.data.tables import Part
from puppi.runtime.session import Session

_log = logging.getLogger("puppi")
_REMEDY = "To settle it, give the source a `primary_key`, or a column that tells its rows apart."


class Repeats:
    """The pairing of staged rows with the stored rows of one part. Each stored row cancels at most one.

    Two rows pair if they agree on the columns that both came with, and at most one has values in others. So a column
    that was added or dropped does not make a row look new, and two kinds of event do not look the same. Rows that are
    equal in every column pair first.
    """

    def __init__(
        self, session: Session, columns: Sequence[Column], staged: Sequence[Column], part: Part, rows: str, stored: str
    ) -> None:
        self._session, dialect = session, session.dialect
        before, now = {column.name for column in part.columns}, {column.name for column in staged}
        self._added = [column.name for column in columns if column.name in now - before]
        self._dropped = [column.name for column in columns if column.name in before - now]
        fingerprint = dialect.fingerprint([column for column in columns if column.name in before & now])
        position = dialect.quote(POSITION.name)
        ranked = (
            f"select {position}, _puppi_print, _puppi_fuller, row_number() over (partition by _puppi_print "
            f"order by _puppi_fuller, {position}) as _puppi_rank from (select {position}, {fingerprint} as "
            f"_puppi_print, {self._has_any(self._added)} as _puppi_fuller from ({rows}) s) s"
        )
        counts = (
            "select _puppi_print, count(*) as n, count(*) - sum(_puppi_fuller) as bare from (select "
            f"{fingerprint} as _puppi_print, {self._has_any(self._dropped)} as _puppi_fuller from ({stored}) b) b "
            "group by _puppi_print"
        )
        # The staged rows that would pair if only the shared columns counted.
        self._alike = f"({ranked}) r join ({counts}) c on r._puppi_print = c._puppi_print and r._puppi_rank <= c.n"
        self._paired = "(r._puppi_fuller = 0 or r._puppi_rank <= c.bare)"

    @property
    def positions(self) -> str:
        """A query for the positions of the staged rows that are repeats."""
        return f"select r.{self._session.dialect.quote(POSITION.name)} from {self._alike} where {self._paired}"

    def warn_of_guesses(self) -> None:
        """Log the rows that may be either new or read again, and what was done with them."""
        if not self._added and not self._dropped:
            return
        equal = "r._puppi_fuller = 0 and r._puppi_rank <= c.bare"
        unsure, repeats = self._session.first_row(
            f"select count(*) as unsure, count(case when {self._paired} then 1 end) as repeats "
            f"from {self._alike} where not ({equal})"
        )
        changes = [(self._added, "new"), (self._dropped, "missing")]
        columns = " and ".join(f"{', '.join(map(repr, names[:10]))} ({how})" for names, how in changes if names)
        for count, verdict in (
            (repeats, "Taken as read again, and not stored"),
            (unsure - repeats, "Stored as new, since each side has values that the other lacks"),
        ):
            if count:
                rows = (
                    "1 row that differs from a stored row"
                    if count == 1
                    else f"{count:,} rows that differ from stored rows"
                )
                _log.warning("%s: %s only in %s. %s", verdict, rows, columns, _REMEDY)

    def _has_any(self, names: Sequence[str]) -> str:
        tests = " or ".join(f"{self._session.dialect.quote(name)} is not null" for name in names)
        return f"case when {tests} then 1 else 0 end" if names else "0"
