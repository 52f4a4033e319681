"""The check that a `schema` implies."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from puppi import CheckResult
from puppi.plugin import ISO_PATTERNS, CheckKind, CheckSubject, Column, Field, satisfies
from puppi_plugins.checks.common import as_text, combine_results, expect_options, failure, sample

_NAIVE_HINT = " The value has no time zone: give it one, such as tzinfo=UTC, or declare the column as timestamp."
# What a value of each declared type looks like as text, to find a row that is not one.
_SHAPES = {
    "integer": r"-?[0-9]{1,18}(\.0)?",
    "float": r"-?[0-9]{1,15}(\.[0-9]+)?(e[+-]?[0-9]+)?",
    "decimal": r"-?[0-9]+",
    "boolean": "true|false",
    "string": '".*"',
    "uuid": "[0-9a-fA-F-]{32,36}",
    **{kind: f'"?{pattern}"?' for kind, pattern in ISO_PATTERNS.items()},
}


class SchemaContract(CheckKind):
    """The check that a version's columns, types and nulls match the asset's schema."""

    name = "schema_contract"

    def validate(self, options: Mapping[str, Any]) -> dict[str, Any]:
        expect_options(self.name, options, (), ("allow_extra",))
        return {"allow_extra": bool(options.get("allow_extra"))}

    def run(self, subject: CheckSubject, options: Mapping[str, Any]) -> CheckResult:
        declared = {field.name: field for field in subject.schema or ()}
        observed = {column.name: column for column in subject.added_columns}
        everything, quote = f"select * from {subject.added}", subject.dialect.quote
        faults = []
        for name, field in declared.items():
            if name not in observed:
                faults.append(
                    failure(f"Column {name!r} is missing: expected {field.type}.", sample(subject, everything))
                )
            elif not satisfies(observed[name], field):
                faults.append(_wrong_type(subject, field, observed[name]))
        strict = [name for name, field in declared.items() if name in observed and not field.nullable]
        if strict:
            counts = ", ".join(f"count(*) - count({quote(name)}) as n{index}" for index, name in enumerate(strict))
            nulls = subject.query(f"select {counts} from {subject.added}").rows[0].values()
            faults += [
                failure(
                    f"Column {name!r}: expected {declared[name].type}, observed null in {count:,} "
                    f"row{'s' * (count > 1)}.",
                    sample(subject, f"{everything} where {quote(name)} is null"),
                )
                for name, count in zip(strict, nulls, strict=True)
                if count
            ]
        if not options["allow_extra"]:
            faults += [
                failure(
                    f"Column {name!r} ({column.type}) is extra: add it to the schema, or set allow_extra=True.",
                    sample(subject, f"{everything} where {quote(name)} is not null"),
                )
                for name, column in observed.items()
                if name not in declared
            ]
        return combine_results(faults)


def _wrong_type(subject: CheckSubject, field: Field, column: Column) -> CheckResult:
    present = f"select * from {subject.added} where {subject.dialect.quote(field.name)} is not null"
    matches = subject.dialect.matches(as_text(subject, field.name), "$1")
    unlike = []
    if field.kind in _SHAPES:
        shape = f"^({_SHAPES[field.kind]})$"
        unlike = sample(subject, f"{present} and not ({matches})", [shape])
    naive = field.kind == "timestamptz" and column.type == "timestamp"
    if field.kind == "timestamptz" and column.type in ("string", "json"):
        pattern = f'^"?{ISO_PATTERNS["timestamp"]}"?$'
        naive = bool(sample(subject, f"{present} and {matches}", [pattern]))
    observed = "json (mixed or nested values)" if column.type == "json" else column.type
    fault = f"Column {field.name!r}: expected {field.type}, observed {observed}.{_NAIVE_HINT * naive}"
    return failure(fault, unlike or sample(subject, present))
