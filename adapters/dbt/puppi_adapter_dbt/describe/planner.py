"""Works out the plan of a parsed project: its assets, what each reads, and a hash of what shapes it."""

from __future__ import annotations

import functools
import graphlib
import hashlib
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import attrs

from puppi_adapter_dbt.describe.digests import Digests
from puppi_adapter_dbt.describe.memory import Memory
from puppi_adapter_dbt.describe.rehearsal import Anything, Findings, Rehearsal
from puppi_adapter_dbt.describe.relations import Relations
from puppi_adapter_dbt.describe.support import Support
from puppi_adapter_dbt.describe.tests import TestPlanner
from puppi_adapter_dbt.files import PROJECT_FILE
from puppi_adapter_dbt.jinja_text import templates_in, words_in
from puppi_adapter_dbt.plan import DUCKDB, Model, Plan, digest_of, hash_variables
from puppi_adapter_dbt.sql.statements import spelling, split
from puppi_adapter_dbt.toolkit import Toolkit, predicates_of

# Lists the assets that are made from a model.
Hidden = Callable[[], set[str]]
_KINDS = {"materialized_view": "table"}


class Planner:
    def __init__(self, toolkit: Toolkit, blank: Plan, folder: Path, memory: Memory) -> None:
        self._toolkit, self._blank, self._folder = toolkit, blank, folder
        self._support = Support(toolkit)
        self._messages = memory.messages = sorted({*memory.messages, *toolkit.trace.messages})
        self._relations = Relations(toolkit, self._support)
        self._rehearsal, self._digests = Rehearsal(toolkit, self._relations.catalog, memory), Digests(toolkit)
        self._variables = {*toolkit.trace.variables, *(memory.plan.variables if memory.plan else ())}
        self.relations = self._relations.all
        keys = self._relations.keys
        # By key: the assets that dbt knows it to read.
        self._declared = {
            keys.get(node.unique_id): {keys[name] for name in node.depends_on_nodes if name in keys}
            for node in self._relations.nodes
        }

    def plan(self) -> Plan:
        support, blank = self._support, self._blank
        texts = {name: (self._folder / name).read_text() for name in blank.files if name.endswith((".yml", ".yaml"))}
        support.check_project(self._messages, texts)
        self._check_run_hooks()
        nodes = [node for node in self._relations.nodes if support.check_model(node)]
        models = {node.unique_id: self._model(node) for node in nodes} if self._relations.are_distinct else {}
        self._check_cycles(models.values())
        tests = TestPlanner(self._toolkit, support, self._relations, self._rehearsal, self._digests, models).plan()
        return attrs.evolve(
            blank,
            variables=hash_variables(self._variables | self._rehearsal.variables),
            relations=self.relations,
            models=models,
            tests=tests,
            errors=sorted(support.errors),
            warnings=support.warnings,
        )

    def _model(self, node: Any) -> Model:
        key, config = self._relations.keys[node.unique_id], node.config
        kind = _KINDS.get(config.materialized, config.materialized)
        if kind == "incremental" and config.full_refresh:
            kind = "table"
        hidden = functools.cache(lambda: self._made_from(key))
        found = Findings()
        if kind != "seed":
            found = self._rehearsal.run(node, functools.partial(self._compile, node), [node.raw_code], key, hidden)
            self._check_rendering(node, kind, found, hidden)
        hooks, hooked = self._hooks(node, kind, hidden)
        reads = self._declared[key] | self._suspects(node, found, hidden) | found.reads
        reads = reads.union(*(each.reads for each in hooked)) - {key}
        is_fixed = found.fixed and kind in ("table", "view") and not hooks and not node.contract.enforced
        macros: list[str] = []
        names: list[str] = []
        if is_fixed:
            digest = digest_of(spelling(found.fixed[0]), self._bindings(reads))
        else:
            for each in hooked:
                found.macros, found.vars = found.macros | each.macros, found.vars | each.vars
            digest, macros, names = self._digests.cover(node, [node.raw_code, *hooks], found)
            seed = (self._folder / self._support.file_of(node)).read_bytes() if kind == "seed" else b""
            seen = self._bindings(
                self._relations.keys.values() if found.lists_tables else {key, *reads, *found.looked_for}
            )
            digest = digest_of(digest, hashlib.sha256(seed.replace(b"\r\n", b"\n")).hexdigest(), seen)
        return Model(
            id=node.unique_id,
            name=self._relations.names[node.unique_id],
            file=self._support.file_of(node),
            digest=digest,
            reads=sorted(reads),
            sql=found.fixed[0] if is_fixed else None,
            key=key,
            kind=kind,
            # A view's SQL is stored, and would show the value of a variable.
            stores_rows=kind != "view" or found.unpinned or bool(found.variables) or self._reads_unmapped(node),
            is_ephemeral=node.unique_id in self._toolkit.ephemeral,
            restart=_restart(node, kind),
            hooks=hooks,
            description=node.description.strip(),
            columns={_column_name(each, self._toolkit): each.description.strip() for each in _described(node)},
            tags=sorted(set(node.tags)),
            macros=macros,
            vars=names,
            lists_tables=found.lists_tables,
            hidden=sorted(hidden()) if found.lists_tables else [],
        )

    def _bindings(self, keys: Collection[str]) -> list[Any]:
        """List the names that some assets have in dbt's SQL."""
        return sorted((each.key, each.database, each.schema, each.identifier) for each in self._relations.of(set(keys)))

    def _reads_unmapped(self, node: Any) -> bool:
        return any(name not in self._relations.keys for name in node.depends_on_nodes)

    def _made_from(self, key: str) -> set[str]:
        found: set[str] = set()
        todo = [key]
        while todo:
            upstream = todo.pop()
            new = {each for each, reads in self._declared.items() if each and upstream in reads} - found
            found, todo = found | new, [*todo, *new]
        return found

    def _check_rendering(self, node: Any, kind: str, found: Findings, hidden: Hidden) -> None:
        support, key = self._support, self._relations.keys[node.unique_id]
        if fault := found.sure_fault:
            support.error(node, fault)
        if found.fixed and len(split(found.fixed[0])) != 1:
            support.error(node, "A model must be a single select. Correct it, or name it in `exclude`.")
        if key in found.reads and kind not in ("incremental", "snapshot") and not node.config.full_refresh:
            support.error(node, f"It reads its own earlier rows, which a {kind} does not keep. Make it incremental.")
        others = (found.reads | found.looked_for) - self._declared[key] - {key}
        for other in sorted(others & hidden()) if others else ():
            support.error(node, f"Its macros look at {other}, which is made from it. Such a loop is not supported.")
        for source in () if self._toolkit.settings.has_tables else sorted(found.unmapped):
            support.warn(node, f"It reads {source}, which a storage of files does not have. Map that in `sources`.")

    def _suspects(self, node: Any, found: Findings, hidden: Hidden) -> set[str]:
        """If made-up results stopped a rendering, guess by the words in its macros which tables it would have read."""
        if not (found.fault and found.guessed):
            return set()
        words = words_in([node.raw_code, *found.macros.values(), *templates_in(found.vars.values())])
        named = {each.key for each in self._relations.catalog.assets if each.key and each.identifier.lower() in words}
        return named - hidden()

    def _hooks(self, node: Any, kind: str, hidden: Hidden) -> tuple[list[str], list[Findings]]:
        """Check a node's hooks, and return those that are to run, with what each does."""
        key, texts, findings = self._relations.keys[node.unique_id], [], []
        for what, hooks in (("pre-hook", node.config.pre_hook), ("post-hook", node.config.post_hook)):
            may_write = kind in ("incremental", "snapshot") or (what == "post-hook" and kind != "view")
            for hook in hooks:
                found = self._rehearsal.run(
                    node, functools.partial(self._render, node, hook.sql), [hook.sql], key, hidden
                )
                if self._support.check_hooks(node, what, found, may_write=may_write):
                    texts.append(hook.sql)
                    findings.append(found)
        return texts, findings

    def _check_run_hooks(self) -> None:
        for node in (node for node in self._toolkit.manifest.nodes.values() if node.resource_type == "operation"):
            found = self._rehearsal.run(node, functools.partial(self._render, node, node.raw_code), [node.raw_code])
            what = "on-run-start hook" if "on-run-start" in node.tags else "on-run-end hook"
            self._support.check_hooks(node, what, found, may_write=False)

    def _compile(self, node: Any) -> Sequence[str]:
        return [self._toolkit.compile(node).compiled_code, *predicates_of(node)]

    def _render(self, node: Any, text: str) -> Sequence[str]:
        context = self._toolkit.context(node)
        if node.resource_type == "operation":
            schema = self._toolkit.settings.schema
            context |= {"schemas": [schema], "database_schemas": [(None, schema)], "results": Anything(1)}
        return split(context["render"](text))

    def _check_cycles(self, models: Collection[Model]) -> None:
        try:
            graphlib.TopologicalSorter({model.key: model.reads for model in models}).prepare()
        except graphlib.CycleError as error:
            message = f"There is a cycle: {' -> '.join(error.args[1])}. Remove one dependency."
            self._support.errors.append([PROJECT_FILE, message])


def _restart(node: Any, kind: str) -> str | None:
    if kind not in ("incremental", "snapshot"):
        return None
    # dbt never starts a snapshot again, so it takes more than a pattern.
    return "never" if node.config.full_refresh is False else "selected" if kind == "incremental" else "named"


def _described(node: Any) -> list[Any]:
    return [column for column in node.columns.values() if column.description.strip()]


def _column_name(column: Any, toolkit: Toolkit) -> str:
    return str(column.name if column.quote or toolkit.settings.dialect == DUCKDB else column.name.lower())
