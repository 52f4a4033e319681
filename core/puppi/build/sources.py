"""A project's files, read once from its folder or from a bundle, and imported from memory."""

from __future__ import annotations

import contextlib
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import linecache
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from types import CodeType, ModuleType

from puppi.build.libraries import is_outside_site_packages, is_user_code
from puppi.errors import PuppiError

MAX_FILE_BYTES = 20_000_000


class Sources:
    """A project's files, each held as first read, so that the bundle is exactly what was scanned and hashed."""

    def __init__(self, root: Path, bundle: dict[str, bytes] | None = None) -> None:
        self.root = root
        self.files = dict(bundle or {})
        self._live = bundle is None
        self._owned: dict[str, str | None] = {}
        self._relative: dict[str, str | None] = {}

    def relative(self, path: str | os.PathLike[str]) -> str | None:
        """Return a path relative to the project folder, or None if it is outside that."""
        if (given := os.fspath(path)) not in self._relative:
            full = Path(os.path.normpath(self.root / given))
            try:
                self._relative[given] = full.relative_to(self.root).as_posix()
            except ValueError:
                self._relative[given] = None
        return self._relative[given]

    def exists(self, name: str) -> bool:
        return name in self.files or (self._live and os.path.isfile(self.root / name))  # noqa: PTH113 - never raises

    def has_code_in(self, folder: str) -> bool:
        if self._live:
            return (self.root / folder).is_dir() and any((self.root / folder).rglob("*.py"))
        return any(name.startswith(f"{folder}/") and name.endswith(".py") for name in self.files)

    def read(self, name: str) -> bytes:
        if name not in self.files:
            if not self.exists(name):
                raise PuppiError(f"There is no file {name} in the project. Paths start from the project folder.")
            try:
                with (self.root / name).open("rb") as stream:
                    content = stream.read(MAX_FILE_BYTES + 1)
            except OSError as error:
                raise PuppiError(f"Cannot read {name}: {error.strerror}.") from None
            if len(content) > MAX_FILE_BYTES:
                raise PuppiError(f"{name} is over {MAX_FILE_BYTES:,} bytes, which is the limit for code. Split it.")
            self.files[name] = content
        return self.files[name]

    def sql(self, path: str | os.PathLike[str]) -> tuple[str, str]:
        """Read a SQL file, and return its name and text."""
        if (name := self.relative(path)) is None:
            raise PuppiError(f"{path} is outside the project folder, so it cannot be bundled. Move it inside.")
        content = self.read(name)
        try:
            text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:
            raise PuppiError(f"{name} is not UTF-8 text. Save it as UTF-8.")
        return name, text.replace("\r\n", "\n").replace("\r", "\n")

    def location(self, frames: Sequence[tuple[str, int]]) -> str:
        """Return the `file:line` of the first frame that is the project's own, or else of a user's other code."""
        for file, line in frames:
            if name := self.own(file):
                return f"{name}:{line}"
        return next((f"{Path(file).name}:{line}" for file, line in frames if is_user_code(file)), "the pipeline")

    def own(self, file: str) -> str | None:
        """Return the name in the project of a code file, or None if it is a library's or outside the folder."""
        if file not in self._owned:
            self._owned[file] = self.relative(file) if is_user_code(file) else None
        return self._owned[file]

    @contextlib.contextmanager
    def importable(self, folders: Sequence[str]) -> Iterator[set[str]]:
        """Let `import` find modules in `folders`, and forget them afterwards. Yield the names of those found."""
        finder, before, path = _Finder(self, folders), set(sys.modules), list(sys.path)
        sys.meta_path.insert(0, finder)
        try:
            yield finder.found
        finally:
            sys.meta_path.remove(finder)
            sys.path[:] = path
            for name in set(sys.modules) - before:
                module = sys.modules[name]
                file = getattr(getattr(module, "__spec__", None), "origin", None)
                if name in finder.found or (file and is_outside_site_packages(file) and self.relative(file)):
                    del sys.modules[name]

    def import_folders(self, entry: str) -> list[str]:
        """List the folders that the entry imports from: beside its top package, beside it, then the project folder."""
        top = beside = PurePosixPath(entry).parent
        while top.name and self.exists(f"{top}/__init__.py"):
            top = top.parent
        return list(dict.fromkeys([str(top), str(beside), "."]))

    def run(self, name: str) -> ModuleType:
        """Import a file, under the name by which its neighbours would import it."""
        path = PurePosixPath(name)
        parts = path.relative_to(self.import_folders(name)[0]).with_suffix("").parts
        dotted = ".".join(parts).removesuffix(".__init__")
        if all(map(str.isidentifier, parts)) and parts[0] not in sys.modules and not _is_reserved(parts[0]):
            return importlib.import_module(dotted)
        spec = _Loader(self, name).spec("_puppi_entry", package=False)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        _Loader(self, name).exec_module(module)
        return module


def _is_reserved(name: str) -> bool:
    # A project's `queue.py` must not replace the module that Puppi and its drivers import later.
    return name in sys.stdlib_module_names or name in ("puppi", "puppi_env")


class _Loader(importlib.abc.InspectLoader):
    reads_bundle = True

    def __init__(self, sources: Sources, name: str) -> None:
        self._sources, self._name, self._file = sources, name, str(sources.root / name)

    def spec(self, module: str, *, package: bool) -> importlib.machinery.ModuleSpec:
        spec = importlib.machinery.ModuleSpec(module, self, origin=self._file)
        spec.has_location = True
        spec.submodule_search_locations = [str(Path(self._file).parent)] if package else None
        return spec

    def get_source(self, fullname: str) -> str:
        try:
            return importlib.util.decode_source(self._sources.read(self._name))
        except (SyntaxError, UnicodeDecodeError):
            raise PuppiError(f"{self._name} is not UTF-8 text. Save it as UTF-8.") from None

    def get_code(self, fullname: str) -> CodeType:
        text = self.get_source(fullname)
        # With no modification time, tracebacks keep showing this text even if the file changes.
        linecache.cache[self._file] = (len(text), None, [f"{line}\n" for line in text.split("\n")], self._file)
        return compile(text, self._file, "exec", dont_inherit=True)


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self, sources: Sources, folders: Sequence[str]) -> None:
        self._sources, self._folders = sources, folders
        self.found = {"_puppi_entry"}

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        parent, _, last = fullname.rpartition(".")
        if (parent and parent not in self.found) or _is_reserved(fullname):
            return None
        folders = [self._sources.relative(folder) for folder in path or ()] if parent else self._folders
        stems = [str(PurePosixPath(folder, last)) for folder in folders if folder is not None]
        for stem in stems:
            for name, package in ((f"{stem}/__init__.py", True), (f"{stem}.py", False)):
                if self._sources.exists(name):
                    self.found.add(fullname)
                    return _Loader(self._sources, name).spec(fullname, package=package)
        portions = [str(self._sources.root / stem) for stem in stems if self._sources.has_code_in(stem)]
        if not portions or (not parent and self._installed(fullname)):
            return None
        self.found.add(fullname)
        spec = importlib.machinery.ModuleSpec(fullname, None, is_package=True)
        spec.submodule_search_locations = portions
        return spec

    def _installed(self, name: str) -> bool:
        others = (finder.find_spec(name, None) for finder in sys.meta_path if not isinstance(finder, _Finder))
        return any(spec is not None and spec.origin for spec in others)
