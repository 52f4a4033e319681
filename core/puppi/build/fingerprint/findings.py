"""What is added to one walk's text: more text where that is possible, and fallbacks where it is not."""

from __future__ import annotations

import ast
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from puppi.build.fingerprint.cover import Fallback, Reach
from puppi.build.fingerprint.loading import Loading
from puppi.build.fingerprint.modules import Modules, file_of
from puppi.build.fingerprint.trail import Holder, Namespace
from puppi.build.fingerprint.walker import Walker
from puppi.build.libraries import is_user_code
from puppi.build.syntax import touched


class Findings:
    """The additions to one declaration's fingerprint. `declared_in` are the files whose code made the declaration."""

    def __init__(self, walker: Walker, modules: Modules, loading: Loading, declared_in: Sequence[str]) -> None:
        self.walker, self.modules, self.loading = walker, modules, loading
        self._declared_in = tuple(declared_in)
        self._shared: set[str] = set()
        self.texts: list[str] = []
        self.fallbacks: list[Fallback] = []

    def add(self, value: Any, holder: Holder) -> None:
        with self.walker.holding(holder):
            self.texts.append(self.walker.text(value))

    def add_code(self, nodes: Sequence[Any], namespace: Namespace) -> None:
        self.texts.append(self.walker.code(ast.Module(list(nodes), []), namespace, namespace))

    def add_state(self, fields: Mapping[str, Any], holder: Holder, what: str) -> None:
        """Count some values, unless they might differ from one process to the next."""
        names = {holder.name, getattr(holder.owner, "__name__", "")} - {""}
        if holder.ordered and names and not any(self.loading.is_volatile(names, file) for file in self.files(holder)):
            self.add(sorted(fields.items()), holder.inside())
        else:
            self.fall_back(holder, f"it reaches {what}")

    def fall_back(self, holder: Holder, reason: str, *also: str, reach: Reach = Reach.LOADING) -> None:
        """Cover the modules that may have made what `holder` holds, and `also` some others."""
        if holder.name and holder.namespace is not None:
            name = f"{holder.owner.__name__}.{holder.name}" if holder.owner else holder.name
            reason += f", through {name}{self._place(holder, holder.namespace)}"
        self.fallbacks.append(Fallback(reach, (*also, *self.files(holder)) or tuple(self.modules.loaded), reason))

    def files(self, holder: Holder) -> list[str]:
        """List the files on the way from a name to its value."""
        start = self._declared_in if holder.namespace is None else [holder.namespace.get("__file__")]
        files = [*start, *(namespace.get("__file__") for namespace in holder.between)]
        return [file for file in files if isinstance(file, str) and is_user_code(file)]

    def _place(self, holder: Holder, namespace: Namespace) -> str:
        if not is_user_code(file := str(namespace.get("__file__"))):
            return ""
        name = holder.owner.__name__ if holder.owner else holder.name
        body = self.modules.trees.module(file).body
        line = next((node.lineno for node in body if name in touched(node) or getattr(node, "name", "") == name), None)
        return f" at {self.modules.name(file)}:{line}" if line else f" in {self.modules.name(file)}"

    def cover_if_shared(self, name: object) -> None:
        """Cover the module of this name, if it is outside the project and a user may edit it."""
        module = sys.modules.get(str(name))
        if name in self._shared or not isinstance(module, ModuleType):
            return
        self._shared.add(str(name))
        if file_of(module) or (vars(module).get("__file__") is None and "__path__" in vars(module)):
            # Those within a package are its attributes, wherever they were imported.
            within = [each for key, each in sorted(sys.modules.items()) if key.startswith(f"{name}.")]
            files = [file for file in map(file_of, [module, *within]) if file and not self.modules.sources.own(file)]
            if files:
                reason = f"it uses {name}, which is outside the project folder and may be edited"
                self.fallbacks.append(Fallback(Reach.MODULES, tuple(files), reason))
