"""The modules of a pipeline, as files: which ones each imports, and which are loaded."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

from puppi.build.fingerprint.trail import Namespace
from puppi.build.libraries import is_user_code
from puppi.build.sources import Sources
from puppi.build.syntax import Trees

# A package outside the project with more files than this is hashed as it stands, and not parsed.
_MAX_PARSED_FILES = 200


class Modules:
    """The files of the project's code, and of the user's packages outside it. A file is named by its absolute path."""

    def __init__(self, sources: Sources, trees: Trees) -> None:
        self.sources, self.trees = sources, trees
        self._imports: dict[str, frozenset[str]] = {}
        self._packages: dict[Path, list[Path]] = {}
        self._tops: dict[str, tuple[str | None, list[str]]] = {}

    @functools.cached_property
    def loaded(self) -> dict[str, Namespace]:
        """The variables of each module that the pipeline has imported."""
        found = {file: vars(module) for module in list(sys.modules.values()) if (file := file_of(module))}
        files = {file for file in found if self.sources.own(file)}
        # Others may be the command's own, such as a test's.
        if len(files) < len(found):
            files = {file for file in self.with_imports(files) if file in found and not self.large_package(file)}
        return {file: found[file] for file in sorted(files, key=self.name)}

    @functools.cached_property
    def bundled(self) -> set[str]:
        return {str(self.sources.root / name) for name in self.sources.files if name.endswith(".py")}

    def name(self, file: str) -> str:
        """Name a file alike on every machine: from the project's folder, or else from its top package."""
        if name := self.sources.relative(file):
            return name
        top = _top_package(file)
        return top.name if self.large_package(file) else Path(file).relative_to(top.parent).as_posix()

    def text(self, file: str) -> bytes:
        name = self.sources.relative(file)
        with contextlib.suppress(OSError):
            return self.sources.files[name] if name in self.sources.files else Path(file).read_bytes()
        return b""

    def parse(self, file: str) -> ast.Module | None:
        """Parse a file afresh, or return None if it is not Python that can be read."""
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):
            return ast.parse(self.text(file))
        return None

    def large_package(self, file: str) -> list[Path]:
        """List the files of the package that holds a file, if it is outside the project and too large to parse."""
        if self.sources.relative(file):
            return []
        if (top := _top_package(file)) not in self._packages:
            files = sorted(top.rglob("*.py"), key=lambda path: (len(path.parts), path))
            self._packages[top] = files if len(files) > _MAX_PARSED_FILES else []
        return self._packages[top]

    def with_imports(self, files: Iterable[str]) -> set[str]:
        found, todo = set(), list(files)
        while todo:
            file = todo.pop()
            # One file stands for a large package.
            if (file := str(next(iter(self.large_package(file)), file))) not in found:
                found.add(file)
                if file not in self._imports:
                    tree = None if self.large_package(file) else self.parse(file)
                    self._imports[file] = frozenset(self.imported_by(ast.walk(tree), file) if tree else ())
                todo += self._imports[file]
        return found

    def neighbours(self, file: str) -> set[str]:
        """Find the loaded modules that a module imports, or that import it, however indirectly."""
        return self._neighbours.get(file, {file})

    @functools.cached_property
    def _neighbours(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {file: set() for file in self.loaded}
        for file in self.loaded:
            for imported in self.with_imports([file]) & found.keys():
                found[file].add(imported)
                found[imported].add(file)
        return found

    def imported_by(self, nodes: Iterable[ast.AST], file: str) -> Iterator[str]:
        """Yield the users' files that the imports among some nodes would run."""
        for node in nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield from self.find(alias.name, file)
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    yield from self.find("." * node.level + ".".join(filter(None, [node.module, alias.name])), file)

    def find(self, name: str, importer: str) -> Iterator[str]:
        """Yield the users' files along a dotted name, and import none of them."""
        parts = name.lstrip(".").split(".")
        if level := len(name) - len(name.lstrip(".")):
            folders = [str(folder) for folder in Path(importer).parents[level - 1 : level]]
            files = [f"{folder}/__init__.py" for folder in folders]
        else:
            origin, folders = self._top(parts.pop(0))
            files = [origin] if origin else []
        for part in parts:
            folders = [str(Path(folder, part)) for folder in folders]
            files += [file for folder in folders for file in (f"{folder}/__init__.py", f"{folder}.py")]
        yield from (file for file in files if is_user_code(file) and Path(file).is_file())

    def _top(self, name: str) -> tuple[str | None, list[str]]:
        if name not in self._tops:
            self._tops[name] = None, []
            with contextlib.suppress(ImportError, ValueError):
                if name not in sys.stdlib_module_names and (spec := importlib.util.find_spec(name)):
                    self._tops[name] = spec.origin, list(spec.submodule_search_locations or ())
        return self._tops[name]


def file_of(module: object) -> str | None:
    """Return a module's file, if it is a user's."""
    # Not through `getattr`, which would make a lazy module load.
    variables = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
    file = variables.get("__file__")
    return file if isinstance(file, str) and is_user_code(file) else None


@functools.cache
def _top_package(file: str) -> Path:
    top = Path(file)
    while top.parent.name and (top.parent / "__init__.py").exists():
        top = top.parent
    return top
