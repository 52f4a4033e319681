"""The checks that a user writes in SQL."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from puppi import CheckResult, PuppiError, TransientError
from puppi.plugin import CheckKind, CheckSubject, subquery, tokenize
from puppi_plugins.checks.common import PASSED, blame_if_any, count_of, expect_options, failure, sample

# `from` may come first in DuckDB.
_QUERY_WORDS = ("select", "with", "from", "values", "table", "pivot", "unpivot")


def _words(sql: str) -> list[str]:
    return [token.text.lower() for token in tokenize(sql) if not token.blank]


def _has_no_columns(subject: CheckSubject) -> bool:
    """Say whether a table is empty, and has never had a row or a schema to tell its columns."""
    return not subject.row_count and [(each.name, each.type) for each in subject.columns] == [("_empty", "null")]


class _InSql(CheckKind):
    takes_sql = True

    def validate(self, options: Mapping[str, Any]) -> dict[str, Any]:
        expect_options(self.name, options, ["sql"])
        words = _words(subquery(options["sql"]))[1:-1]
        # It is run in parentheses, which it must not be able to close.
        depths = [0, *itertools.accumulate((word == "(") - (word == ")") for word in words)]
        if "'" in words or '"' in words:
            raise PuppiError("Its SQL has a quote that is not closed.")
        if min(depths) < 0 or depths[-1]:
            raise PuppiError("The parentheses of its SQL do not match.")
        self._expect_form(words)
        return {"sql": options["sql"]}

    def _expect_form(self, words: Sequence[str]) -> None:
        raise NotImplementedError

    def _sql(self, subject: CheckSubject, options: Mapping[str, Any]) -> str:
        """Return the SQL in parentheses. It starts on the first line, so that an engine's line numbers are its own."""
        # On a destination, only `whole` has more than the batch.
        seen = subject if subject.partition else subject.whole
        return subquery(seen.expand(options["sql"]))


class Expression(_InSql):
    """The check that a condition is false for no row. Null passes, as it does in a table's `check` constraint."""

    name = "expression"

    def _expect_form(self, words: Sequence[str]) -> None:
        if ";" in words or not words or words[0] in ("select", "with", "from", "where"):
            raise PuppiError('Its SQL must be one condition, such as `cents >= 0`. For a select, use check("sql").')

    def run(self, subject: CheckSubject, options: Mapping[str, Any]) -> CheckResult:
        if not subject.row_count:
            return PASSED
        condition = self._sql(subject, options)
        try:
            kind = self._type_of(subject, condition)
        except TransientError:
            raise
        except PuppiError:
            if (untyped := _with_untyped_nulls(subject, condition)) == condition:
                raise
            kind = self._type_of(subject, condition := untyped)
        if kind != "bool":
            # A column of nulls alone has no type yet, and passes.
            if not count_of(subject, f"select 1 as n from {subject.output} where {condition} is not null"):
                return PASSED
            raise PuppiError(f"Its expression gives {kind}, and not true or false. Make it a comparison.")
        written = " ".join("".join(" " if t.blank else t.text for t in tokenize(subquery(options["sql"]))).split())
        fault = f"{written if len(written) <= 200 else 'The expression'} is false"
        return blame_if_any(subject, f"select * from {subject.added} where not {condition}", fault)

    def _type_of(self, subject: CheckSubject, condition: str) -> str:
        """Find the Arrow type of a condition, since an engine may take a number or text for a truth value."""
        probe = subject.dialect.limit(f"select {condition} as v from {subject.added}", 0)
        return str(subject.query(probe).arrow().schema.types[0])


def _with_untyped_nulls(subject: CheckSubject, condition: str) -> str:
    """Put `null` for each column that has had only nulls, whose stand-in type suits few comparisons."""
    names = {column.name for column in subject.columns if column.type == "null"}
    if not names or {"select", "from"} & set(_words(condition)):
        return condition
    return "".join("null" if token.name in names else token.text for token in tokenize(condition))


class Query(_InSql):
    """The check that a query gives no rows."""

    name = "sql"

    def _expect_form(self, words: Sequence[str]) -> None:
        if ";" in words or next((word for word in words if word != "("), "") not in _QUERY_WORDS:
            raise PuppiError(
                'Its SQL must be one select, of the rows that are wrong. For a condition, use check("expression").'
            )

    def run(self, subject: CheckSubject, options: Mapping[str, Any]) -> CheckResult:
        rows = f"select * from {self._sql(subject, options)} t"
        try:
            count = count_of(subject, rows)
        except TransientError:
            raise
        except PuppiError as error:
            if not _has_no_columns(subject.whole):
                raise
            if "{ { input (" not in " ".join(_words(options["sql"])):
                return CheckResult(True, "The table has no rows or columns yet, so it is not judged.")
            # That the table is empty may be the very fault.
            raise PuppiError(f"The table has no rows, and so no columns. Give it a `schema`. {error}") from error
        if not count:
            return PASSED
        fault = f"The query gave {count:,} row{'s' * (count > 1)}."
        try:
            return failure(fault, sample(subject, rows))
        except TransientError:
            raise
        except PuppiError as error:
            # The count is the verdict, even if two columns have one name.
            return CheckResult(False, f"{fault} None could be kept. {str(error).splitlines()[0]}")
