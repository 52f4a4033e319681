"""The checks that apply to a table as a whole."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from puppi import CheckResult, PuppiError
from puppi.plugin import CheckKind, CheckSubject, seconds
from puppi_plugins.checks.common import PASSED, check_columns_exist, expect_options, first_value, one_column


class Volume(CheckKind):
    """The check that a version has enough rows, and has not lost too many since the one before."""

    name = "volume"

    def validate(self, options: Mapping[str, Any]) -> dict[str, Any]:
        expect_options(self.name, options, (), ("min_rows", "max_drop"))
        least, drop = options.get("min_rows"), options.get("max_drop")
        if least is None and drop is None:
            raise PuppiError("The check volume needs `min_rows=` or `max_drop=`. Add one.")
        if least is not None and (type(least) is not int or least < 0):
            raise PuppiError(f"`min_rows` is {least!r}. Use a whole number.")
        if drop is not None and (type(drop) not in (int, float) or not 0 <= drop <= 1):
            raise PuppiError(f"`max_drop` is {drop!r}. Use a fraction from 0 to 1, such as 0.2 for 20%.")
        return {"min_rows": least, "max_drop": drop}

    def run(self, subject: CheckSubject, options: Mapping[str, Any]) -> CheckResult:
        count, before = subject.row_count, subject.previous_row_count
        if count < (options["min_rows"] or 0):
            return CheckResult(False, f"There are {count:,} rows, and min_rows is {options['min_rows']:,}.")
        drop = options["max_drop"]
        if drop is not None and before and Fraction(before - count, before) > Fraction(str(drop)):
            return CheckResult(False, f"Rows fell from {before:,} to {count:,}, and max_drop is {drop}.")
        return PASSED


class Freshness(CheckKind):
    """The check that a column's newest value is recent. One with no time zone is in UTC, and a date is its midnight.

    Of an asset partitioned by time, it judges the open period, and counts the rows of all periods.
    """

    name = "freshness"
    always = True

    def validate(self, options: Mapping[str, Any]) -> dict[str, Any]:
        expect_options(self.name, options, ["column", "max_age"])
        return {"column": one_column(self.name, options["column"]), "max_age": seconds(options["max_age"], "max_age")}

    def run(self, subject: CheckSubject, options: Mapping[str, Any]) -> CheckResult:
        partition = subject.partition
        if partition and partition.end:
            if partition.end <= dt.datetime.now(dt.UTC):
                return CheckResult(True, "The period has ended, so it is not judged.")
            # A period that has just begun may well be empty.
            return PASSED if self._judge(subject, options).passed else self._judge(subject.whole, options)
        if partition and subject.row_count == subject.previous_row_count == 0:
            return CheckResult(True, "The key has no rows any more, so it is not judged.")
        if partition and subject.row_count == 0:
            return CheckResult(False, "The key has no rows now. If it is gone for good, release this version.")
        return self._judge(subject, options)

    def _judge(self, subject: CheckSubject, options: Mapping[str, Any]) -> CheckResult:
        name = options["column"]
        if verdict := check_columns_exist(subject, [name]):
            return CheckResult(False, verdict.detail)
        column = next(column for column in subject.columns if column.name == name)
        if column.type not in ("date", "timestamp", "timestamptz", "string", "null"):
            return CheckResult(False, f"Column {name!r} is {column.type}. Freshness needs a date or a timestamp.")
        instant = subject.dialect.instant(subject.dialect.quote(name), column)
        newest = first_value(subject, f"select max({instant}) as m from {subject.output}")
        if newest is None:
            return CheckResult(False, f"Column {name!r} has no value.")
        age, limit = dt.datetime.now(dt.UTC) - newest, dt.timedelta(seconds=options["max_age"])
        if age <= limit:
            return PASSED
        age -= dt.timedelta(microseconds=age.microseconds)
        return CheckResult(False, f"The newest {name!r} is {newest.isoformat()}, {age} old, and max_age is {limit}.")
