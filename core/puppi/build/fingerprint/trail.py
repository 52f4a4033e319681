"""The record of what a walk came past."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any

import attrs

from puppi.build.syntax import FunctionNode

Namespace = dict[str, Any]


@attrs.frozen(eq=False)
class Holder:
    """The nearest name by which a value was reached: a module's variable, or an attribute of the class `owner`.

    One with no `namespace` is the declaration itself.
    """

    name: str = ""
    namespace: Namespace | None = None
    owner: type | None = None
    # False if a function or a module lies between the name and the value, which was then made elsewhere.
    direct: bool = True
    # False within a set, whose items come in any order if the walk cannot tell them apart.
    ordered: bool = True
    # The modules that lie between.
    between: tuple[Namespace, ...] = ()

    def inside(self, *namespaces: Namespace) -> Holder:
        return Holder(self.name, self.namespace, self.owner, False, self.ordered, (*self.between, *namespaces))

    def unordered(self) -> Holder:
        return attrs.evolve(self, ordered=False)


@attrs.define
class Trail:
    """What a walk has met, in order. The lists are emptied as they are examined."""

    # Each syntax tree that was spelled, with the values of its names and its module's variables.
    code: list[tuple[ast.AST, Mapping[str, Any], Namespace]] = attrs.Factory(list)
    # Each class of the project, with the attributes that were left out.
    classes: list[tuple[type, dict[str, Any], Holder]] = attrs.Factory(list)
    # Functions, classes and modules that count by their names alone.
    foreign: list[tuple[Any, Holder]] = attrs.Factory(list)
    # Functions with no file, which count by their bytecode.
    compiled: list[FunctionType] = attrs.Factory(list)
    # Libraries' callables, of which only what they wrap was read.
    wrappers: list[tuple[Any, Holder]] = attrs.Factory(list)
    # Every object but the plainest.
    objects: list[tuple[Any, Holder]] = attrs.Factory(list)
    # Libraries' objects, with the names of the attributes that were read.
    opaque: list[tuple[Any, set[str], Holder]] = attrs.Factory(list)
    # Arrays and data frames, which count by their values.
    tables: list[Any] = attrs.Factory(list)
    # Attributes that the code reads from a module of the project, and that are not among its variables.
    missing: list[tuple[ModuleType, str]] = attrs.Factory(list)

    # These three are kept. The last two are the variables whose defining statements were spelled, and those statements.
    functions: list[tuple[FunctionType, FunctionNode]] = attrs.Factory(list)
    defined: set[tuple[int, str]] = attrs.Factory(set)
    statements: set[ast.stmt] = attrs.Factory(set)
