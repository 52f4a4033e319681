"""Works out which asset each of dbt's tests is a check of, and what it reads."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
from dbt.clients.jinja import get_rendered

from puppi_adapter_dbt.describe.digests import Digests
from puppi_adapter_dbt.describe.rehearsal import Findings, Rehearsal
from puppi_adapter_dbt.describe.relations import Relations, freshness_name
from puppi_adapter_dbt.describe.support import Support
from puppi_adapter_dbt.kinds import FRESHNESS, LIVE_TEST, TEST, UNIT_TEST
from puppi_adapter_dbt.plan import Model, Test, digest_of
from puppi_adapter_dbt.sql.statements import spelling
from puppi_adapter_dbt.toolkit import Toolkit


@attrs.frozen
class TestPlanner:
    toolkit: Toolkit
    support: Support
    relations: Relations
    rehearsal: Rehearsal
    digests: Digests
    models: Mapping[str, Model]

    def plan(self) -> dict[str, Test]:
        manifest, excludes = self.toolkit.manifest, self.toolkit.settings.excludes
        # dbt disables a test of a model that is missing or disabled, and leaves it among the nodes.
        data_tests = [node for node in manifest.nodes.values() if node.resource_type == "test" and node.config.enabled]
        found = [
            *(self._data_test(node) for node in data_tests if not excludes(node.name)),
            *(self._unit_test(each) for each in manifest.unit_tests.values() if not excludes(each.name)),
            *(self._freshness(each) for each in manifest.sources.values() if not excludes(freshness_name(each))),
        ]
        return {test.id: test for test in sorted(filter(None, found), key=lambda test: test.id)}

    def _data_test(self, node: Any) -> Test | None:
        if not (owners := self._owners(node)):
            return None
        self.support.check_config(node)
        config, keys = node.config, self.relations.keys
        texts = [node.raw_code, *_templates(getattr(getattr(node, "test_metadata", None), "kwargs", {}))]
        found = self.rehearsal.run(node, lambda: self.toolkit.compile_test(node), texts)
        if fault := found.sure_fault:
            self.support.error(node, f"The test {node.name}: {fault}")
        reads = found.reads | {keys[name] for name in node.depends_on_nodes if name in keys}
        is_live = found.varies or any(name not in keys for name in node.depends_on_nodes)
        shape = spelling(found.fixed[1]) if found.fixed else self.digests.cover(node, texts, found).digest
        return Test(
            id=node.unique_id,
            name=node.name,
            file=self.support.file_of(node),
            digest=digest_of(shape),
            reads=sorted(reads),
            sql=found.fixed and found.fixed[0],
            kind=LIVE_TEST if is_live else TEST,
            owners=owners,
            blocks=config.severity.lower() == "error",
            verdict=found.fixed and found.fixed[1],
            limits={"warn": config.warn_if, "error": config.error_if},
        )

    def _owners(self, node: Any) -> list[str]:
        """Choose the assets that a test holds back. That of a source holds back each model that reads the source."""
        inputs, attached = node.depends_on_nodes, getattr(node, "attached_node", None)
        if not attached and getattr(node, "file_key_name", "").startswith("sources."):
            kwargs = node.test_metadata.kwargs["model"]
            sources = [self.toolkit.manifest.sources[name] for name in inputs if name.startswith("source.")]
            attached = next(s.unique_id for s in sources if f"'{s.source_name}', '{s.name}'" in kwargs)
        built = sorted(name for name in inputs if name in self.models)
        subjects = [attached] if attached else built[-1:] or inputs
        if any(name in self.relations.names and name not in self.models for name in inputs):
            # The build has said why that model cannot run.
            return []
        owners = sorted({key for name in subjects for key in self._held_back_by(name)})
        if not owners and not (attached and attached.partition(".")[0] != "source"):
            self.support.warn(node, "A test of what no model reads is left out, since it has nothing to hold back.")
        return owners

    def _held_back_by(self, name: str) -> list[str]:
        if name in self.models:
            return [self.models[name].key]
        key, nodes = self.relations.keys.get(name), self.toolkit.manifest.nodes
        readers = (m for m in self.models.values() if key in m.reads or name in nodes[m.id].depends_on_nodes)
        return [model.key for model in readers]

    def _unit_test(self, definition: Any) -> Test | None:
        if not definition.config.enabled or (model := self.models.get(definition.depends_on.nodes[0])) is None:
            return None
        node: Any = self.toolkit.manifest.nodes[model.id]
        given = definition.to_dict(omit_none=True)
        # Its overrides may take branches that the model itself does not.
        code = self.digests.cover(node, [node.raw_code], Findings()).digest if definition.overrides else None
        return Test(
            id=definition.unique_id,
            name=definition.name,
            file=self.support.file_of(definition),
            digest=digest_of([given.get(field) for field in ("given", "expect", "overrides")], code),
            reads=sorted({model.key, *model.reads}),
            kind=UNIT_TEST,
            owners=[model.key],
            blocks=True,
        )

    def _freshness(self, source: Any) -> Test | None:
        rule = source.freshness
        times = {"warn": rule.warn_after, "error": rule.error_after} if rule else {}
        limits = {
            level: dt.timedelta(**{each.period.plural(): each.count}).total_seconds()
            for level, each in times.items()
            if each
        }
        if not limits:
            return None
        if not (source.loaded_at_field or source.loaded_at_query):
            self.support.warn(source, "A freshness with no `loaded_at_field` or `loaded_at_query` is left out.")
            return None
        if not (owners := self._held_back_by(source.unique_id)):
            self.support.warn(source, "The freshness of a source that no model reads is left out.")
            return None
        # A package's own tests feed its sources from seeds, whose rows can only grow old.
        key = self.relations.keys.get(source.unique_id)
        is_seed = any(model.key == key and model.kind == "seed" for model in self.models.values())
        relation = self.toolkit.source_relation(source)
        sql = f"select max({source.loaded_at_field}) from {relation}" + f" where {rule.filter}\n" * bool(rule.filter)
        if source.loaded_at_query:
            sql = get_rendered(source.loaded_at_query, {"this": relation}).strip().removesuffix(";") + "\n"
        return Test(
            id=source.unique_id,
            name=freshness_name(source),
            file=self.support.file_of(source),
            digest=digest_of(spelling(sql), limits),
            reads=sorted(self.rehearsal.run(source, lambda: [sql], []).reads),
            sql=sql,
            kind=FRESHNESS,
            owners=sorted(owners),
            blocks="error" in limits and not is_seed,
            limits=limits,
        )


def _templates(value: Any) -> Iterator[str]:
    """Yield a generic test's arguments as templates, so that they count toward its hash."""
    if isinstance(value, dict):
        for name in value:
            yield str(name)
            yield from _templates(value[name])
    elif isinstance(value, list):
        for each in value:
            yield from _templates(each)
    else:
        # dbt takes an argument such as `var('x')` for a call.
        yield f"{{{{ {value} }}}}" if str(value).startswith(("var(", "env_var(")) else str(value)
