"""What the walk passes over in a class: its metaclass, and whatever its own body does not settle."""

from __future__ import annotations

import ast
import enum
import inspect
import re
import sys
from collections.abc import Sequence
from types import BuiltinFunctionType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

from puppi.build.fingerprint import objects
from puppi.build.fingerprint.findings import Findings
from puppi.build.fingerprint.trail import Holder
from puppi.build.syntax import DefNode, texts_in, touched

# What Python and common libraries put in a class.
_GENERATED = re.compile(r"__\w+__|_\w+[a-z]_|_(abc_impl|is_\w*protocol|field\w+|asdict|make|replace|sa_\w+)")


class ClassGaps:
    """The examination of one of the project's classes."""

    def __init__(self, kind: type, findings: Findings) -> None:
        self._kind, self._findings, self._walker, self._loading = kind, findings, findings.walker, findings.loading
        self._namespace = vars(sys.modules[kind.__module__])
        self._file: str = self._namespace["__file__"]
        self.nodes = findings.modules.trees.classes(self._file, kind.__name__)
        self._parts = [part for node in self.nodes for part in node.body]
        self._written = {name for part in self._parts for name in (*touched(part), getattr(part, "name", ""))}

    def examine(self, unread: dict[str, Any], holder: Holder) -> None:
        """Make up for what was left out. `unread` are the attributes among that."""
        kind, findings, walker = self._kind, self._findings, self._walker
        for base in (*kind.__mro__, *inspect.getmro(type(kind))):
            findings.cover_if_shared(base.__module__)
        if walker.is_own_class(type(kind)) and not walker.has_seen(type(kind)):
            findings.add(type(kind), holder)
        if not self.nodes:
            if issubclass(kind, tuple) and hasattr(kind, "_field_defaults"):
                findings.add([getattr(kind, "_fields", ()), kind._field_defaults], holder.inside())
            elif not issubclass(kind, enum.Enum):
                findings.fall_back(holder, f"it reaches the generated class {kind.__name__}", self._file)
            return
        # A library may have taken its attributes away, as pydantic and attrs do.
        lost = any(name in unread or name not in vars(kind) for part in self._parts for name in touched(part))
        if self._reads_locals():
            findings.fall_back(holder, f"it reaches the class {kind.__name__}, which a function made", self._file)
        elif lost and self._reads_data():
            findings.fall_back(holder, f"it reaches the class {kind.__name__}, which reads a file", self._file)
        for name, member in unread.items():
            if self._is_set_later(name, member):
                held = Holder(name, self._namespace, kind)
                findings.add_state({name: getattr(member, "__func__", member)}, held, "an attribute that is set later")
        self._hidden_methods()
        self._quoted_annotations()

    def is_as_written(self, name: str) -> bool:
        """Return whether an attribute comes from the class's body alone."""
        if name not in self._written or self._reads_locals() or self._reads_data():
            return False
        member = vars(self._kind)[name]
        fixed = isinstance(member, enum.Enum | re.Pattern | type | None) or objects.never_changes(member)
        return not any(
            name in (step.stores if fixed else step.attributes) or step.sets_by_name
            for step in self._loading.near(self._file)
            if step.node not in self.nodes
        )

    def _is_set_later(self, name: str, member: Any) -> bool:
        kind = type(member)
        slot = kind in (MemberDescriptorType, GetSetDescriptorType) or kind.__name__ == "_tuplegetter"
        if slot or _GENERATED.fullmatch(name) or objects.is_stateless(member):
            return False
        if kind is self._kind and isinstance(member, enum.Enum):
            return False
        if name in self._written:
            return not self.is_as_written(name)
        if any(name in step.stores for step in self._loading.steps):
            return True
        return any(step.sets_by_name for step in self._loading.near(self._file))

    def _reads_data(self) -> bool:
        outside = (node for part in self._parts if not isinstance(part, DefNode) for node in ast.walk(part))
        if not any(isinstance(node, ast.Call) for node in outside):
            return False
        steps = map(self._loading.by_node.get, self.nodes)
        return any(step and self._loading.reads_data(step) for step in steps)

    def _reads_locals(self) -> bool:
        """Return whether the class's body reads a variable of a function that it is in."""
        if "<locals>" not in self._kind.__qualname__:
            return False
        for function in ast.walk(self._findings.modules.trees.module(self._file)):
            inside = set(ast.walk(function)) if isinstance(function, DefNode) else set()
            for node in inside.intersection(self.nodes):
                assert isinstance(node, ast.ClassDef)
                around = inside - set(ast.walk(node))
                local = {part.arg for part in around if isinstance(part, ast.arg)}
                local.update(*(touched(part) for part in around if isinstance(part, ast.Name)))
                body = [part for part in node.body if not isinstance(part, DefNode)]
                if local & _names_in([*node.decorator_list, *node.bases, *node.keywords, *body]):
                    return True
        return False

    def _hidden_methods(self) -> None:
        """Count what a method names, if a decorator has put it out of the walk's sight."""
        walked = {node for _, node in self._walker.trail.functions}
        for part in self._parts if len(self.nodes) == 1 else ():
            if isinstance(part, DefNode) and part not in walked and any(map(self._is_unseen, _names_in(part.body))):
                self._findings.add_code(part.body, self._namespace)

    def _quoted_annotations(self) -> None:
        if any(objects.package_of(base) in ("pydantic", "msgspec") for base in self._kind.__mro__):
            annotations = [part.annotation for part in self._parts if isinstance(part, ast.AnnAssign)]
            for name in re.findall(r"\w+", " ".join(text for node in annotations for text in texts_in(node))):
                if isinstance(self._namespace.get(name), type) and self._is_unseen(name):
                    self._findings.add(self._namespace[name], Holder(name, self._namespace))

    def _is_unseen(self, name: str) -> bool:
        """Return whether a name is one of the project's own things, which the walk may not have met."""
        if name not in self._namespace or self._walker.has_seen(value := self._namespace[name]):
            return False
        if isinstance(value, FunctionType | BuiltinFunctionType | type):
            value = sys.modules.get(str(value.__module__), sys)
        return self._walker.is_own_module(value) if isinstance(value, ModuleType) else not objects.is_stateless(value)


def _names_in(parts: Sequence[ast.AST]) -> set[str]:
    return {node.id for part in parts for node in ast.walk(part) if isinstance(node, ast.Name)}
