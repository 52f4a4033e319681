"""The conversion of an asset's declared checks into their manifest entries."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import attrs

from puppi.build import fields as read
from puppi.build.code import checks_of
from puppi.build.context import ProjectContext, expect_one_argument, plugin_options
from puppi.build.fingerprint.walker import normalize_sql
from puppi.build.scan import scan
from puppi.build.sql_lines import place_of_line
from puppi.errors import PuppiError
from puppi.project.manifest import AssetSpec, CheckSpec
from puppi.project.templates import TemplateError, expand_check
from puppi.sdk.checks import Check
from puppi.sdk.declarations import key_of
from puppi.spi.check import CheckKind
from puppi.sql.tokens import tokenize


@attrs.frozen(eq=False)
class DeclaredCheck:
    """One check, validated. `mentions` locates each other asset that it reads."""

    spec: CheckSpec
    function: Callable[..., Any] | None
    mentions: Mapping[str, str]
    sql_file: str | None = None

    def shape(self) -> dict[str, Any]:
        """Return what goes into `code_version`. For a check that 0.1.0 could declare, it is that release's JSON."""
        spec, options = self.spec, self.spec.options
        if spec.sql_at:
            sql = expand_check(options["sql"], lambda form, key, _: f"{form}('{key}')")
            options = options | {"sql": normalize_sql(sql)}
        shape = {"kind": spec.kind, "name": spec.name, "severity": spec.severity, "always": spec.always}
        return shape | {"options": options} | ({"owner": spec.owner} if spec.owner else {})

    def at(self, position: int) -> DeclaredCheck:
        return attrs.evolve(self, spec=attrs.evolve(self.spec, position=position if self.function else None))

    def moved(self, owner: AssetSpec, host: str, taken: Collection[str]) -> DeclaredCheck:
        """Return the check as its host has it, among others whose names are `taken`."""
        spec = attrs.evolve(
            self.spec,
            name=_free_name(f"{owner.key}:{self.spec.name}", taken),
            reads=tuple(sorted({*self.spec.reads, owner.key} - {host})),
            owner=owner.key,
            owner_schema=owner.schema,
        )
        return attrs.evolve(self, spec=spec)


@attrs.frozen
class CheckReader:
    """The validator of one asset's checks. `origin` has the frames that declared the asset."""

    _project: ProjectContext
    _key: str
    _location: str
    _origin: Sequence[tuple[str, int]]

    def read(self, given: Mapping[str, Any]) -> list[DeclaredCheck]:
        """Validate the checks among a declaration's fields, and leave out those that have a problem."""
        found: list[DeclaredCheck] = []
        allow_extra = read.flag(given.get("allow_extra", False), "allow_extra")
        for check in checks_of(given):
            with self._project.problems.at(self._location, repr(self._key)):
                kind = self._project.plugins.check_kind(read.text(check.kind, "check kind"))
                options = dict(check.options)
                if kind.name == "schema_contract":
                    if "schema" not in given:
                        raise PuppiError("The check schema_contract needs a `schema`. Add one.")
                    options.setdefault("allow_extra", allow_extra)
                taken = [each.spec.name for each in found]
                if check.name is not None and read.text(check.name, "name") in taken:
                    raise PuppiError(f"Two checks are named {check.name!r}. Rename one.")
                name = _free_name(check.name or getattr(check.function, "__name__", kind.name).strip("<>"), taken)
                found += filter(None, [self._one(check, kind, name, options)])
        return found

    def _one(self, check: Check, kind: CheckKind, name: str, given: dict[str, Any]) -> DeclaredCheck | None:
        mentions: dict[str, str] = {}
        file = None
        if kind.name == "custom":
            expect_one_argument(check.function, "A custom check")
            assert check.function
            mentions = self._scan(check.function, given.pop("deps", []))
            given |= {"deps": sorted(mentions)} if mentions else {}
        has_sql = kind.takes_sql and given.get("sql") is not None
        try:
            if has_sql:
                file, given["sql"] = self._sql(given["sql"])

                def mention(form: str, key: str, line: int) -> str:
                    if form == "input":
                        mentions.setdefault(key, f"{file}:{line}" if file else self._location)
                    elif form == "var":
                        self._project.expect_var(key)
                    return ""

                self._project.warn_of_quoted_vars(self._key, given["sql"], file, self._location)

                expand_check(given["sql"], mention)
            options = plugin_options(kind.validate, given)
        except PuppiError as error:
            if not has_sql:
                raise
            place = f"{file}:1" if file else self._location
            if isinstance(error, TemplateError):
                place = place_of_line(given["sql"], error.line, file, self._project.sources, self._location)
            self._project.problems.error(place, f"{self._key!r}: The check {name!r}: {error}")
            return None
        reads = sorted({*map(key_of, kind.dependencies(options)), *mentions} - {self._key})
        severity = read.one_of(check.severity, "severity", ("block", "warn"))
        sql_at = (file or self._location) if has_sql else None
        spec = CheckSpec(kind.name, name, severity, options, kind.always, reads=tuple(reads), sql_at=sql_at)
        return DeclaredCheck(spec, check.function, {key: mentions.get(key, self._location) for key in reads}, file)

    def _scan(self, function: Callable[..., Any], deps: object) -> dict[str, str]:
        found = dict.fromkeys(map(key_of, read.items(deps, "deps")), self._location)
        for use in scan(function, self._project.trees):
            if use.method == "input":
                found[key_of(use.name)] = self._project.sources.location([(use.file, use.line), *self._origin])
            elif use.method == "var":
                self._project.expect_var(use.name)
        return found

    def _sql(self, given: object) -> tuple[str | None, str]:
        """Return the file of a check's `sql`, if it has one, and its text."""
        if not isinstance(given, str | PurePath):
            raise PuppiError("`sql` must be text, or the Path of a .sql file. For more, give `check` a function.")
        file, sql = self._project.sources.sql(given) if isinstance(given, PurePath) else (None, given)
        expect_some_sql(sql, file, "SQL")
        return file, sql


def expect_some_sql(sql: str, file: str | None, wanted: str) -> None:
    """Refuse SQL that is empty, or is a file's name. `wanted` says what to write."""
    if not file and sql.endswith(".sql") and len(sql.split()) == 1:
        raise PuppiError(f"`sql` is the text {sql!r}. For a file, write sql=Path({sql!r}).")
    if all(token.blank for token in tokenize(sql.strip().removesuffix(";"))):
        raise PuppiError(f"{file or '`sql`'} is empty. Write {wanted} in it.")


def _free_name(base: str, taken: Collection[str]) -> str:
    return next(name for name in (base, *(f"{base}_{i + 2}" for i in range(len(taken)))) if name not in taken)
