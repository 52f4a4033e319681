"""Lists what a project asks for that Puppi does not do. An error could change rows, and a warning could not."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from puppi_adapter_dbt.describe.rehearsal import OWN_TABLE, Findings
from puppi_adapter_dbt.files import PACKAGES, PROJECT_FILE
from puppi_adapter_dbt.jinja_text import uses
from puppi_adapter_dbt.sql.statements import is_select, is_upkeep, spelling, writes_to
from puppi_adapter_dbt.toolkit import DEFAULT_TARGET, Toolkit, materialization
from puppi_adapter_dbt.tracing import is_internal

_BUILT_IN = ("table", "view", "ephemeral", "incremental", "seed", "snapshot", "materialized_view")
_EXCLUDE = "Name it in `exclude`, and map it in `sources` to an asset that takes its place."
_NO_EFFECT = {
    "grants": "Grant on the stable names instead, which keep their grants",
    "indexes": "A version has no indexes of its own",
    "store_failures": "A check keeps up to 20 of the rows that broke it",
}
_NOT_RUN = ("exposures", "metrics", "semantic_models", "saved_queries")
_NAMING_MACROS = ("generate_schema_name", "generate_alias_name", "generate_database_name")
_IN_CONFIG = re.compile(r"config\s*\((?:(?!\}\}).)*target\s*\.\s*name", re.DOTALL)


@attrs.define
class Support:
    toolkit: Toolkit
    errors: list[list[str]] = attrs.field(factory=list)
    # The files that each warning is about, so that one line can stand for them all.
    _warned: dict[str, list[str]] = attrs.field(factory=lambda: defaultdict(list))

    @property
    def warnings(self) -> list[list[str]]:
        found = []
        for message, listed in self._warned.items():
            first, *others = sorted(set(listed))
            more = f" and {len(others) - 5} more" * (len(others) > 5)
            found.append([first, message + f" The same goes for {', '.join(others[:5])}{more}." * bool(others)])
        return sorted(found)

    def file_of(self, node: Any) -> str:
        """Return a node's file, from the project's folder."""
        config, path = self.toolkit.config, node.original_file_path.removeprefix("./")
        package = config.load_dependencies().get(node.package_name)
        return path if package in (config, None) else f"{PACKAGES}/{package.project_root.rpartition('/')[2]}/{path}"

    def error(self, node: Any, message: str) -> None:
        self.errors.append([self.file_of(node), message])

    def warn(self, node: Any, message: str) -> None:
        self.warn_at(self.file_of(node), message)

    def warn_at(self, file: str, message: str) -> None:
        self._warned[message].append(file)

    def check_model(self, node: Any) -> bool:
        """Report what is not supported in a model, a seed or a snapshot, and say whether it can be built at all."""
        config, kind = node.config, node.config.materialized
        macro = materialization(self.toolkit, kind)
        count = len(self.errors)
        if getattr(node, "language", "sql") != "sql":
            self.error(node, f"A Python model is not supported. {_EXCLUDE}")
        elif kind not in _BUILT_IN or (macro and not is_internal(macro)):
            what = "A custom" if macro and not is_internal(macro) else "The"
            self.error(node, f"{what} materialization {kind!r} is not supported. {_EXCLUDE}")
        elif kind == "incremental" and config.get("incremental_strategy") == "microbatch":
            self.error(node, f"The incremental strategy 'microbatch' is not supported. {_EXCLUDE}")
        if (config.get("sql_header") or "").strip():
            self.error(node, f"`sql_header` is not supported, since a model is one select. {_EXCLUDE}")
        if "infinity" in str(config.get("dbt_valid_to_current")).lower():
            self.error(node, "`dbt_valid_to_current` is infinity, which cannot be stored. Use a date in 9999.")
        constraints = node.all_constraints if hasattr(node, "all_constraints") and node.contract.enforced else ()
        if any(each.type == "foreign_key" for each in constraints):
            self.warn(node, "A `foreign_key` constraint is not enforced. A `relationships` test is.")
        self.check_config(node)
        return len(self.errors) == count

    def check_config(self, node: Any) -> None:
        for name, reason in _NO_EFFECT.items():
            if node.config.get(name):
                self.warn(node, f"`{name}` has no effect. {reason}.")

    def check_hooks(self, node: Any, what: str, found: Findings, *, may_write: bool) -> bool:
        """Report the statements of a hook that will not run, and say whether it changes the model's own rows."""
        statements = [each for each in found.statements if not is_select(each) or each in (found.fixed or ())]
        writes = [each for each in statements if may_write and writes_to(each, OWN_TABLE)]
        others = [each for each in statements if each not in writes and not is_upkeep(each)]
        if found.fault or others:
            detail = f"It runs `{spelling(others[0])[:30]}...`" if others else "It cannot be rendered before a run"
            if self.toolkit.settings.skip_hooks:
                self.warn(node, f"Its {what} is left out, as `skip_hooks` asks.")
            else:
                self.error(
                    node,
                    f"Its {what} is not supported. {detail}, and only a hook that changes the rows of its own table "
                    "can run. To go on without the others, give dbt.project skip_hooks=True.",
                )
            return False
        if not statements:
            self.warn(node, f"Its {what} is left out, since it writes nothing.")
        elif len(writes) < len(statements):
            self.warn(node, f"The grants, indexes and upkeep in its {what} are left out, since they change no row.")
        return bool(writes)

    def check_project(self, messages: Sequence[tuple[str, str]], texts: dict[str, str]) -> None:
        """Report what is no node of a run. `messages` are from the parse, and `texts` has the YAML files."""
        manifest, excludes = self.toolkit.manifest, self.toolkit.settings.excludes
        for each in (each for each in manifest.functions.values() if not excludes(each.name)):
            self.error(each, "A function is not supported. Create it in the database, and name it in `exclude`.")
        for group in _NOT_RUN:
            for each in getattr(manifest, group).values():
                self.warn(each, f"dbt's {group.replace('_', ' ')} are left out. They hold no rows.")
        for message in {" ".join(message.split()) for level, message in messages if level == "warn"}:
            self.warn_at(PROJECT_FILE, f"dbt warns: {message}")
        if self.toolkit.settings.target is None:
            for file in self._configured_by_target(texts):
                self.warn_at(
                    file,
                    f"Its configuration is read with `target.name` as {DEFAULT_TARGET!r}, in every environment. "
                    "Give dbt.project a `target`.",
                )

    def _configured_by_target(self, texts: dict[str, str]) -> Iterable[str]:
        manifest = self.toolkit.manifest
        yield from (name for name, text in texts.items() if "target" in text and "target.name" in uses(text).fields)
        for macro in manifest.macros.values():
            if macro.name in _NAMING_MACROS and not is_internal(macro):
                used = uses(macro.macro_sql)
                if "target.name" in used.fields or "generate_schema_name_for_env" in used.calls:
                    yield self.file_of(macro)
        yield from (self.file_of(node) for node in manifest.nodes.values() if _IN_CONFIG.search(node.raw_code))
