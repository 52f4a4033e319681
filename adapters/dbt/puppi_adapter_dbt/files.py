"""Reads the files of a dbt project and of its installed packages, and no others. `profiles.yml` is never among them."""

from __future__ import annotations

import codecs
import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from puppi import PuppiError

PROJECT_FILE, PACKAGES = "dbt_project.yml", "dbt_packages"
MAX_BYTES = 50_000_000
_FOLDERS = {
    "model-paths": "models",
    "macro-paths": "macros",
    "seed-paths": "seeds",
    "test-paths": "tests",
    "snapshot-paths": "snapshots",
    "analysis-paths": "analyses",
    "function-paths": "functions",
    "docs-paths": None,
}
_FORMER_NAMES = {"model-paths": "source-paths", "seed-paths": "data-paths"}
_SUFFIXES = (".sql", ".yml", ".yaml", ".csv", ".md", ".py", ".jinja", ".jinja2", ".j2")
# These may hold passwords, or tokens in the addresses of packages.
_PRIVATE = ("profiles.yml", "packages.yml", "dependencies.yml", "package-lock.yml")


def read_project(folder: Path, shown: str) -> dict[str, bytes]:
    """Return a project's files by their paths, with its packages under `dbt_packages`. `shown` names the folder."""
    if not (folder / PROJECT_FILE).is_file():
        raise PuppiError(f"There is no {PROJECT_FILE} in {shown}. Give the folder of a dbt project, from Puppi's own.")
    files, size = {}, 0
    for name, path in _project_paths(folder, shown):
        if (size := size + path.stat().st_size) > MAX_BYTES:
            raise PuppiError(
                f"With {shown}/{name}, the dbt project is past the limit of {MAX_BYTES:,} bytes. Load large seeds "
                "with a source instead."
            )
        files[name] = _read_text(path, f"{shown}/{name}")
    return files


def write_project(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def read_yaml(path: Path, shown: str) -> dict[str, Any]:
    try:
        found = yaml.load(_read_text(path, shown), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except yaml.YAMLError as error:
        # The error's own text quotes the line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        raise PuppiError(f"{shown}{f':{mark.line + 1}' if mark else ''} is not valid YAML. Correct it.") from None
    return found if isinstance(found, dict) else {}


def _project_paths(folder: Path, shown: str) -> Iterator[tuple[str, Path]]:
    config = read_yaml(folder / PROJECT_FILE, f"{shown}/{PROJECT_FILE}")
    yield from _package_paths(folder, config, shown)
    installed = folder / _plain(config.get("packages-install-path", PACKAGES), "packages-install-path", shown)
    packages = sorted(path.parent for path in installed.glob(f"*/{PROJECT_FILE}"))
    lists = (name for name in ("packages.yml", "dependencies.yml") if (folder / name).is_file())
    wanted = [each for name in lists for each in read_yaml(folder / name, f"{shown}/{name}").get("packages") or ()]
    if len(wanted) > len(packages):
        raise PuppiError(
            f"{shown} lists {len(wanted)} package{'s' * (len(wanted) > 1)}, and has {len(packages)} installed. "
            "Run `dbt deps` there."
        )
    for package in packages:
        place = f"{PACKAGES}/{package.name}"
        own = read_yaml(package / PROJECT_FILE, f"{shown}/{place}/{PROJECT_FILE}")
        yield from ((f"{place}/{name}", path) for name, path in _package_paths(package, own, f"{shown}/{place}"))


def _package_paths(folder: Path, config: Mapping[str, Any], shown: str) -> Iterator[tuple[str, Path]]:
    names = {name for name in (PROJECT_FILE, ".dbtignore") if (folder / name).is_file()}
    for field, default in _FOLDERS.items():
        listed = config.get(field, config.get(_FORMER_NAMES.get(field, field), [default] if default else []))
        for each in listed if isinstance(listed, list) else ():
            path = PurePosixPath(os.path.normpath(_plain(each, field, shown)))
            if path.is_absolute() or ".." in path.parts:
                raise PuppiError(
                    f"{shown}/{PROJECT_FILE}: `{field}` has {each!r}, which is outside the project, and so cannot be "
                    "bundled. Link that folder into the project, or make it a package."
                )
            names.update(_walk(folder, folder / path))
    yield from ((name, folder / name) for name in sorted(names))


def _walk(root: Path, top: Path) -> Iterator[str]:
    seen = set()
    for place, folders, files in os.walk(top, followlinks=True):
        if (real := os.path.realpath(place)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        inside = Path(place).relative_to(root)
        for name in files:
            if name.lower().endswith(_SUFFIXES) and name[0] not in ".#~" and name not in _PRIVATE:
                yield (inside / name).as_posix()


def _plain(value: object, field: str, shown: str) -> str:
    if not isinstance(value, str) or "{" in value:
        raise PuppiError(f"{shown}/{PROJECT_FILE}: `{field}` has {value!r}. Write a plain path, with no Jinja.")
    return value


def _read_text(path: Path, shown: str) -> bytes:
    try:
        content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        if "\0" not in content.decode():
            return content
    except OSError as error:
        raise PuppiError(f"Cannot read {shown}: {error.strerror}. Correct that, or remove it.") from None
    except UnicodeDecodeError:
        pass
    raise PuppiError(f"{shown} is not UTF-8 text, which is all that dbt reads. Save it as UTF-8.")
