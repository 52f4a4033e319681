"""Writes a view: a query that is pinned to the versions of its inputs."""

from __future__ import annotations

from puppi.data.arrow import convert
from puppi.data.columns import Column, Field, check_names
from puppi.data.declared import declared_column
from puppi.data.fitting import has_any_digits
from puppi.data.tables import Table, View
from puppi.data.versions import Version
from puppi.errors import PuppiError
from puppi.project.modes.view import ViewPlan
from puppi.protocol.assignments import Purpose
from puppi.runtime.write.base import Steps, Writer, Written
from puppi.runtime.write.drafts import Draft, new_draft, unchanged_draft
from puppi.spi.queries import digest, fit_query, read_rows
from puppi.sql.relations import select_list


class ViewWriter(Writer[ViewPlan]):
    def expect_rows(self) -> None:
        raise PuppiError('A view stores no rows. Return its SQL, or use mode="table".')

    def write(self, steps: Steps) -> Written:
        drafts: list[Draft] = []
        steps.produce(define_view=lambda sql: drafts.append(self._draft(sql)))
        if len(drafts) != 1:
            raise PuppiError("The producer of a view must call `define_view` once.")
        return Written([steps.check(drafts[0])], drafts[0].added, self._session.storage)

    def _draft(self, sql: str) -> Draft:
        session, asset, storage = self._session, self._asset, self._session.storage
        if not storage.is_select(sql):
            raise PuppiError("The `sql` of a view must be a single select.")
        # A copy of an input lasts only as long as this attempt.
        copied = any(part.temporary for table in session.exposed.values() for part in table.stored_parts())
        if copied and session.task.purpose is Purpose.BUILD:
            raise PuppiError(
                f"An input of this view is not stored where models on {asset.storage!r} can read it. "
                'If that input has changed its storage, run it first. Or use mode="table".'
            )
        sql, columns = storage.normalize(sql)
        check_names([column.name for column in columns])
        if not all(map(session.supports, columns)):
            sql, columns = fit_query(storage, sql, columns, session.supports)
        if asset.schema:
            found = {column.name: column for column in columns}
            declared = [
                self._declared(sql, found.pop(field.name), field)
                if field.name in found
                else Column(field.name, field.kind)
                for field in asset.schema.columns
                if field.name in found or not field.required
            ]
            wanted = (*declared, *found.values())
            sql, columns = f"select {select_list(session.dialect, columns, wanted)} from ({sql}) v", wanted
        table = Table(columns, view=View(sql, dict(session.exposed)))
        # Hashed, which computes every value, so that a view that cannot be read is never published.
        checksum = session.dialect.checksum(columns)
        count = session.first_row(f"select count(*) as n, {checksum} as c from {session.relation(table)} t")[0]
        # Read now, the latest would give these same rows, so only its hash tells what it gave then.
        hashed, previous = digest(storage, table) if asset.always else None, self._plan.previous
        version = Version(table=table, storage=asset.storage, row_count=count, content_hash=hashed)
        if (
            hashed
            and previous
            and self._plan.may_be_unchanged
            and (previous.table, previous.content_hash) == (table, hashed)
        ):
            return unchanged_draft(previous)
        return new_draft(version, previous)

    def _declared(self, sql: str, column: Column, field: Field) -> Column:
        """Return the column with its declared type, if a cast to that is exact for every row."""
        session, wanted = self._session, declared_column(field, column)
        if column.type in (wanted.type, "null"):
            return wanted
        # A scale that suits today's rows might round tomorrow's.
        unscaled = column.holds("numeric") and has_any_digits(session.supports)
        if column.type == "json" or (unscaled and wanted.holds("decimal")):
            return column
        if wanted.type == "json":
            return wanted if column.children() else column
        batches = read_rows(session.storage, f"select {session.dialect.quote(column.name)} from ({sql}) v", [column])
        misses = sum(convert(batch.column(0), wanted) is None for batch in batches)
        return column if misses else wanted
