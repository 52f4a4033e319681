"""The build, from start to end."""

from __future__ import annotations

import contextlib
import errno
import importlib
import os
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import attrs

from puppi.build import bundle
from puppi.build.code_version import Pipeline
from puppi.build.context import ProjectContext
from puppi.build.declarations import Declaration, read_types
from puppi.build.fingerprint.reads import Reads
from puppi.build.generation import Generator
from puppi.build.graph import check_graph, read_groups
from puppi.build.problems import Problems
from puppi.build.project import (
    connection_specs,
    declared_vars,
    default_storages,
    expect_project,
    load_config,
    load_pipeline,
    notifications,
)
from puppi.build.sources import Sources
from puppi.build.stub import STUB_FILE, write_stub
from puppi.build.targets import check_targets
from puppi.discovery import Plugins
from puppi.errors import PuppiError
from puppi.project.bundle import pack
from puppi.project.enums import Role, Types
from puppi.project.manifest import ConnectionSpec, Manifest, Notification
from puppi.sdk.config import CONFIG_FILE, Config


@attrs.frozen
class Build:
    """The result of building a project: its manifest, bundle, type stub and warnings."""

    manifest: Manifest
    bundle: bytes
    stub: str
    warnings: list[str]
    root: Path
    out: Path

    def write(self) -> list[Path]:
        files = {
            self.out / "bundle.zip": self.bundle,
            self.out / "manifest.json": self.manifest.to_json().encode(),
            self.root / STUB_FILE: self.stub.encode(),
        }
        for path, content in files.items():
            try:
                if not path.exists() or path.read_bytes() != content:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    # Through a rename, since another command may be building the same project.
                    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
                    draft.write_bytes(content)
                    draft.replace(path)
            except OSError as error:
                full = error.errno in (errno.ENOSPC, errno.EDQUOT)
                remedy = "Free some space, as `puppi gc` does." if full else "Check the folder's permissions."
                raise PuppiError(f"Cannot write {path}: {error.strerror}. {remedy}") from None
        return list(files)


def build(root: Path, plugins: Plugins) -> Build:
    expect_project(root)
    reads = Reads(root)
    with contextlib.chdir(root):
        with reads.recording():
            config = load_config(root)
        sources = Sources(root)
        entry = sources.relative(config.entry)
        if entry is None or not entry.endswith(".py") or not sources.exists(entry):
            raise PuppiError(
                f"{CONFIG_FILE}: the entry {config.entry} is not a Python file in the project. Create it, or set "
                "`entry`."
            )
        out = Path(os.path.normpath(root / config.out))
        bundle.gather(sources, entry, out)
        problems = Problems()
        with reads.recording(), sources.importable(sources.import_folders(entry)):
            manifest = _describe(config, entry, sources, plugins, problems, reads)
            stub = write_stub(manifest, _client_modules(manifest.connections))
            bundle.gather_imported(sources)
    return Build(manifest, pack(sources.files), stub, problems.warnings, root, out)


def _describe(
    config: Config, entry: str, sources: Sources, plugins: Plugins, problems: Problems, reads: Reads
) -> Manifest:
    where = sources.location(config.origin)
    if not isinstance(config.connections, Mapping):
        raise PuppiError(
            f'{where}: `connections` must map names to connections, like {{"db": {{"type": "postgres"}}}}.'
        )
    _warn_of_shadows(sources, entry, problems)
    declared = load_pipeline(sources, entry)
    connections = connection_specs(config, declared.connectors, plugins, problems, where)
    # When the default is wrong, that is the one problem to report, and not each asset's lack of storage.
    storages: dict[str, str] = dict.fromkeys(Role, "")
    notify: tuple[Notification, ...] = ()
    with problems.at(where):
        storages = default_storages(config)
    with problems.at(where):
        notify = notifications(config, connections)
    types: Types | None = None
    with problems.at(where):
        types = None if config.types is None else read_types(config.types)
    variables = None
    with problems.at(where):
        variables = declared_vars(config)
    generated = Generator(declared, sources, problems, connections, storages).run()
    groups = read_groups(declared.groups, sources, problems)
    project = ProjectContext(sources, plugins, problems, config.connections, storages, groups, types, variables)
    declarations = [Declaration(asset, project, generated.get(asset)) for asset in list(declared.assets)]
    check_graph(declarations, problems)
    check_targets(declarations, connections, plugins, problems)
    if not declarations:
        problems.warn(entry, "it declares no assets. Add a source, or import the modules that do.")
    problems.stop_if_any()
    bundle.gather_imported(sources)
    pipeline = Pipeline(sources, project.trees, reads, [each for found in declarations for each in found.functions])
    own = {name: found for name, spec in connections.items() if (found := declared.connectors.get(spec.type))}
    for declaration in declarations:
        declaration.set_code_version(pipeline, own)
    assets = tuple(sorted((declaration.spec for declaration in declarations), key=lambda spec: spec.key))
    return Manifest(
        entry=entry, assets=assets, connections=connections, groups=groups, notify=notify, vars=variables or {}
    )


def _warn_of_shadows(sources: Sources, entry: str, problems: Problems) -> None:
    folders = sources.import_folders(entry)
    for path in map(PurePosixPath, sorted(sources.files)):
        if path.suffix == ".py" and str(path.parent) == folders[0] and path.stem in sys.stdlib_module_names:
            problems.warn(str(path), f"`import {path.stem}` gives Python's own module, not this file. Rename it.")


def _client_modules(connections: Mapping[str, ConnectionSpec]) -> dict[str, str]:
    """Map each connection to its module, if that has a `Client`. One that cannot be imported here is assumed to."""
    found = {}
    for name, spec in connections.items():
        if spec.client_module and spec.client_module != "_puppi_entry":
            try:
                with contextlib.redirect_stdout(sys.stderr):
                    module = importlib.import_module(spec.client_module)
                if "Client" not in vars(module) and "Client" not in getattr(module, "__all__", ()):
                    continue
            except Exception:
                pass
            found[name] = spec.client_module
    return found
