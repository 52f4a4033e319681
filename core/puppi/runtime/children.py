"""Makes the pipeline importable in the processes that a producer starts."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from puppi.build.project import load_pipeline
from puppi.build.sources import Sources
from puppi.errors import PuppiError
from puppi.project.bundle import unpack

# In a child, the imports stay open for as long as it lives.
_child_imports = contextlib.ExitStack()


class _BundlePath(str):
    """An entry of `sys.path` that names no folder, and loads the pipeline in the process that unpickles it.

    `multiprocessing` and joblib send a pickle of `sys.path` to each new interpreter, before anything else. The
    project's folder would not do in its place, since it may have been edited, and a server has only the bundle.
    """

    __slots__ = ("arguments",)
    arguments: tuple[str, str, str]

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_in_child, self.arguments


def _bundle_path(project: str, bundle: str, entry: str) -> _BundlePath:
    path = _BundlePath(f"{bundle}.pipeline")
    path.arguments = project, bundle, entry
    return path


@contextlib.contextmanager
def passed_to_children(project: str, bundle: str, entry: str) -> Iterator[None]:
    """Have child processes load the bundle. Those that are left at the end are stopped, since they hold its code."""
    sys.path.append(path := _bundle_path(project, bundle, entry))
    before = _children()
    try:
        yield
    finally:
        sys.path[:] = [each for each in sys.path if each is not path]
        for child in _children() - before:
            child.terminate()
            child.join(5)


def _children() -> set[Any]:
    multiprocessing = sys.modules.get("multiprocessing")
    return set(multiprocessing.active_children()) if multiprocessing else set()


def _load_in_child(project: str, bundle: str, entry: str) -> _BundlePath:
    """Run the entry file, as Python runs a child's main module, so that the child has what its parent had."""
    if not any(isinstance(path, _BundlePath) for path in sys.path):
        sources = Sources(Path(project), unpack(Path(bundle).read_bytes()))
        imported = _child_imports.enter_context(sources.importable(sources.import_folders(entry)))
        try:
            with contextlib.chdir(project):
                load_pipeline(sources, entry)
        except PuppiError as error:
            # A pool would replace a child that dies, for ever. This way its task fails.
            sys.modules.update({name: _failed_module(name, str(error)) for name in imported})
    return _bundle_path(project, bundle, entry)


def _failed_module(name: str, message: str) -> ModuleType:
    def fail(*args: Any, **keywords: Any) -> NoReturn:
        raise PuppiError(f"A process that the producer started cannot load the pipeline. {message}")

    def member(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return fail

    module = ModuleType(name)
    vars(module)["__getattr__"] = member
    return module
