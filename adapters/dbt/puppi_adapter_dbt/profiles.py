"""Starts a Puppi project from a dbt project and its profile. No secret is copied."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from puppi import PuppiError
from puppi.plugin import Scaffold
from puppi_adapter_dbt.files import PROJECT_FILE, read_project, read_yaml

_VARIABLE = re.compile(
    r"""\s*\{\{-?\s*env_var\(\s*(['"])(?P<name>\w+)\1\s*(,\s*(default\s*=\s*)?(?P<default>[^,()]*?)\s*)?\)"""
    r"""(\s*\|\s*(int|as_number|as_text|string))*\s*-?\}\}\s*"""
)
# Puppi's fields, each with the names that a profile may have for it.
_POSTGRES = {
    "host": ["host"],
    "port": ["port"],
    "database": ["dbname", "database"],
    "user": ["user"],
    "sslmode": ["sslmode"],
    "sslrootcert": ["sslrootcert"],
}
_NOT_TAKEN = ("role", "search_path", "sslcert", "sslkey", "attach", "extensions", "settings", "secrets", "plugins")


def scaffold(path: Path, root: Path, adapter: str | None) -> Scaffold:
    read_project(path, str(path))
    arguments: dict[str, Any] = {}
    binding: dict[str, Any] = {}
    target, output, file = _profile(path)
    kind, notes = output.get("type"), []
    own = {"postgres": "postgres", "duckdb": "filesystem"}.get(str(kind))
    if not output:
        notes.append("No dbt profile was found, so none of its settings were taken.")
    elif own is None or adapter not in (None, own):
        notes.append(f"The profile in {file} is for {kind}, so its connection was not taken.")
    elif own == "postgres":
        binding, arguments["adopt"] = _postgres_binding(output, notes), True
        arguments["database"] = _rendered(output.get("dbname", output.get("database")))
    else:
        database = path / (_rendered(output.get("path")) or ":memory:")
        arguments["database"] = database.stem.strip(":") if ":" not in database.name[:3] else "memory"
        if database.is_file():
            arguments |= {"duckdb": _from(root, database), "adopt": True}
    if left := [name for name in _NOT_TAKEN if output.get(name)]:
        notes.append(f"Puppi has no place for these settings of the profile: {', '.join(left)}.")
    schema = _rendered(output.get("schema")) or ("main" if kind == "duckdb" else None)
    # Under any other name than a new project's environment has, its models would see another `target.name`.
    arguments = {"schema": schema, "target": target if target != "dev" else None, **arguments}
    pipeline = _pipeline(_from(root, path), {name: value for name, value in arguments.items() if value})
    return Scaffold(pipeline=pipeline, adapter=adapter or own or "filesystem", binding=binding, notes=notes)


def _profile(path: Path) -> tuple[str | None, dict[str, Any], Path | None]:
    """Find the project's default target where dbt would, and return its name, its settings and its file."""
    name = _rendered(read_yaml(path / PROJECT_FILE, str(path / PROJECT_FILE)).get("profile"))
    chosen = os.environ.get("DBT_PROFILES_DIR")
    for folder in [Path(chosen)] if chosen else [path, Path.home() / ".dbt"]:
        file = folder / "profiles.yml"
        if file.is_file() and isinstance(profile := read_yaml(file, str(file)).get(name or ""), dict):
            target = os.environ.get("DBT_TARGET") or _rendered(profile.get("target")) or "default"
            outputs = profile.get("outputs")
            if not isinstance(outputs, dict) or not isinstance(outputs.get(target), dict):
                raise PuppiError(f"The profile {name!r} in {file} has no output {target!r}. Correct its `target`.")
            return target, outputs[target], file
    return None, {}, None


def _postgres_binding(output: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    binding: dict[str, Any] = {}
    for field, names in _POSTGRES.items():
        if (value := next((output[name] for name in names if name in output), None)) is None:
            continue
        read = int if field == "port" else str
        try:
            if found := _VARIABLE.fullmatch(str(value)):
                default = {"default": read(found["default"].strip("'\""))} if found["default"] else {}
                binding[field] = {"env": found["name"], **default}
            else:
                binding[field] = read(_rendered(value, strict=True) or "")
        except ValueError:
            raise PuppiError("The profile's `port` is not a number. Correct it.") from None
    password = str(output.get("password", output.get("pass")) or "")
    if found := _VARIABLE.fullmatch(password):
        binding["password"] = {"env": found["name"], **({"default": None} if found["default"] else {})}
    if password and (not found or (found["default"] or "").strip("'\"")):
        notes.append(f"The profile's password was not copied. Put it in {found['name'] if found else 'PGPASSWORD'}.")
    return binding


def _rendered(value: object, *, strict: bool = False) -> str | None:
    """Render a setting that is no secret. One whose variable is not set is None, unless it is needed."""

    def env_var(name: str, default: object = None) -> object:
        if name.startswith("DBT_ENV_SECRET") or (name not in os.environ and default is None):
            raise jinja2.TemplateError(f"it needs the value of {name}")
        return os.environ.get(name, default)

    templates = SandboxedEnvironment()
    templates.filters |= dict.fromkeys(("as_number", "as_text", "as_bool", "as_native"), str)
    try:
        return None if value is None else templates.from_string(str(value)).render(env_var=env_var)
    except jinja2.TemplateError as error:
        if strict:
            raise PuppiError(f"A setting of the dbt profile cannot be taken, since {error}. Set that.") from None
        return None


def _from(root: Path, path: Path) -> str:
    return Path(os.path.relpath(path.resolve(), root.resolve())).as_posix()


def _pipeline(folder: str, arguments: dict[str, Any]) -> str:
    listed = (f"    {name}={value if value is True else _text(value)},\n" for name, value in arguments.items())
    return (
        f"import puppi_adapter_dbt as dbt\n\ndbt.project(\n    {_text(folder)},\n{''.join(listed)}"
        '    # To feed one of its sources from an asset: {"source.table": "prefix/name"}\n    sources={},\n)\n'
    )


def _text(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)
