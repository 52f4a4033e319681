"""The checks that apply to each row. They read only the rows that a version adds."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from puppi import CheckResult, PuppiError
from puppi.plugin import CheckKind, CheckSubject, from_json, key_of, to_json
from puppi_plugins.checks.common import (
    PASSED,
    as_text,
    blame_if_any,
    check_columns_exist,
    column_list,
    combine_results,
    count_of,
    expect_options,
    fail_if_any,
    one_column,
)

_MAX_VALUES = 10_000


def _all_present(subject: CheckSubject, names: Sequence[str], alias: str) -> str:
    return " and ".join(f"{alias}.{subject.dialect.quote(name)} is not null" for name in names)


class _OnColumns(CheckKind):
    def validate(self, options: Mapping[str, Any]) -> dict[str, Any]:
        expect_options(self.name, options, ["columns"])
        return {"columns": column_list(self.name, options["columns"])}


class NotNull(_OnColumns):
    """The check that columns hold no null."""

    name = "not_null"

    def run(self, subject: CheckSubject, options: Mapping[str, Any]) -> CheckResult:
        if verdict := check_columns_exist(subject, options["columns"]):
            return verdict
        rows, quote = f"select * from {subject.added} a where", subject.dialect.quote
        if fail_if_any(subject, f"{rows} not ({_all_present(subject, options['columns'], 'a')})", "").passed:
            return PASSED
        return combine_results(
            [fail_if_any(subject, f"{rows} {quote(n)} is null", f"Column {n!r} is null") for n in options["columns"]]
        )


class Unique(_OnColumns):
    """The check that columns are unique together. As in SQL, a row with a null in one of them equals no other."""

    name = "unique"

    def run(self, subject: CheckSubject, options: Mapping[str, Any]) -> CheckResult:
        names, dialect = options["columns"], subject.dialect
        if verdict := check_columns_exist(subject, names):
            return verdict
        where = _all_present(subject, names, "o")
        if subject.added != subject.output:
            where += f" and exists (select 1 from {subject.added} a where {dialect.same_key(names, 'a', 'o')})"
        listed = dialect.quote_all(names, "o")
        groups = f"select {listed} from {subject.output} o where {where} group by {listed} having count(*) > 1"
        if not count_of(subject, groups):
            return PASSED
        rows = f"select r.* from {subject.output} r join ({groups}) g on {dialect.same_key(names, 'r', 'g')}"
        rows += f" order by {dialect.quote_all(names, 'r')}"
        return fail_if_any(subject, rows, f"({', '.join(names)}) is repeated")


class AcceptedValues(CheckKind):
    """The check that a column holds only the listed values. Nulls pass; `not_null` is for them."""

    name = "accepted_values"

    def validate(self, options: Mapping[str, Any]) -> dict[str, Any]:
        expect_options(self.name, options, ["column", "values"])
        values = options["values"]
        if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__iter__"):
            raise PuppiError(f"The check {self.name} needs a list for `values`, not {values!r}.")
        texts = sorted({to_json(value) for value in values if value is not None})
        if not 0 < len(texts) <= _MAX_VALUES:
            raise PuppiError(f"The check {self.name} takes 1 to {_MAX_VALUES:,} `values`. For more, use references.")
        return {"column": one_column(self.name, options["column"]), "values": list(map(from_json, texts))}

    def run(self, subject: CheckSubject, options: Mapping[str, Any]) -> CheckResult:
        name, quote = options["column"], subject.dialect.quote
        if verdict := check_columns_exist(subject, [name]):
            return verdict
        kind = next(column.type for column in (*subject.added_columns, *subject.columns) if column.name == name)
        values = [typed for value in options["values"] if (typed := _as_type(value, kind)) is not None]
        value = as_text(subject, name) if kind == "json" else quote(name)
        slots = ", ".join(f"${index + 1}" for index in range(len(values)))
        rows = f"select * from {subject.added} where {quote(name)} is not null"
        fault = f"Column {name!r} is not one of {to_json(options['values'][:20])}"
        return fail_if_any(subject, f"{rows} and {value} not in ({slots})" if values else rows, fault, values)


def _as_type(value: Any, kind: str) -> Any:
    """Convert a value to the column type `kind`, or return None. Left to SQL, the text "1" would equal the number."""
    number = type(value) in (int, float)
    try:
        if kind in ("date", "timestamp", "timestamptz") and isinstance(value, str):
            return (dt.date if kind == "date" else dt.datetime).fromisoformat(value)
        if kind in ("decimal", "numeric") and (number or isinstance(value, str)):
            return Decimal(str(value))
    except (ValueError, ArithmeticError):
        return None
    if kind == "json":
        return to_json(value)
    if kind in ("uuid", "time", "interval"):
        return value if isinstance(value, str) else None
    fits = {"string": isinstance(value, str), "boolean": isinstance(value, bool), "integer": number, "float": number}
    return value if fits.get(kind) else None


class References(CheckKind):
    """The check that columns match a row in any partition of an asset. A row with a null in one of them passes."""

    name = "references"

    def validate(self, options: Mapping[str, Any]) -> dict[str, Any]:
        expect_options(self.name, options, ["columns", "to"], ["to_columns"])
        columns = column_list(self.name, options["columns"])
        to_columns = column_list(self.name, options.get("to_columns") or columns)
        if len(columns) != len(to_columns):
            raise PuppiError(f"The check {self.name} needs as many `to_columns` as `columns`.")
        return {"columns": columns, "to": key_of(options["to"]), "to_columns": to_columns}

    def dependencies(self, options: Mapping[str, Any]) -> Sequence[str]:
        return [options["to"]]

    def run(self, subject: CheckSubject, options: Mapping[str, Any]) -> CheckResult:
        names = options["columns"]
        if verdict := check_columns_exist(subject, names):
            return verdict
        if any(column.type == "null" for column in subject.columns if column.name in names):
            return PASSED
        dialect, target = subject.dialect, subject.whole.input(options["to"])
        # A delete may leave older rows of the same table with no match.
        checked = subject.output if subject.deleted and target == subject.output else subject.added
        rows = f"select * from {checked} a where {_all_present(subject, names, 'a')}"
        # An asset with no rows may not have the columns either.
        if subject.query(dialect.limit(f"select 1 as n from {target} t", 1)).rows:
            pairs = zip(names, options["to_columns"], strict=True)
            match = " and ".join(f"t.{dialect.quote(theirs)} = a.{dialect.quote(ours)}" for ours, theirs in pairs)
            rows += f" and not exists (select 1 from {target} t where {match})"
        return blame_if_any(subject, rows, f"({', '.join(names)}) is not in {options['to']}")
