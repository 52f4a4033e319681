"""Lists the public surface as a flat dict, and says what a newer list breaks of an older one.

An entry's name says what it is, and its value holds what a program may rely on. `of` names its parent entry.
"""

import enum
import importlib
import inspect
import sys
import typing
from pathlib import Path

import click

from puppi.build.code_version import code_version
from puppi.build.sources import Sources
from puppi.build.syntax import Trees

ADAPTERS = (
    "filesystem",
    "postgres",
    "s3",
    "http",
    "github",
    "singer",
    "sql",
    "stripe",
    "dbt",
    "deltalake",
    "iceberg",
    "dlt",
)
MODULES = ("puppi", "puppi.plugin", "puppi.testing", *(f"puppi_adapter_{name}" for name in ADAPTERS))
# The children of these keys are named by users.
_FREE_FORM = {"rows", "added", "removed", "changed", "options", "bindings", "connections", "groups", "attributes"}


def breaks(old, new):
    """What a program that was written against `old` would trip over in `new`."""
    found = [f"{name} is gone" for name in old.keys() - new.keys()]
    for name, entry in new.items():
        was = old.get(name)
        if entry.get("required") and not (entry["of"] not in old if was is None else was.get("required")):
            found.append(f"{name} has become required")
        for field, value in (was or {}).items():
            if field not in ("required", "of") and entry.get(field) != value:
                found.append(f"{name} has the {field} {entry.get(field)!r}, and had {value!r}")
    return sorted(found)


def python_names():
    """Exported names, with their parameters and members, and the hooks."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            found |= _exported(f"{module.__name__}.{name}", getattr(module, name))
    for name, hook in vars(importlib.import_module("puppi.hookspecs")).items():
        if options := getattr(hook, "puppi_spec", None):
            found[f"hook {name}"] = {"firstresult": options["firstresult"]}
            # An implementation takes only the arguments that it wants, so a hook may gain one.
            found |= {f"hook {name}({argument})": {} for argument in inspect.signature(hook).parameters}
    return found | {
        "puppi.hookspecs.hookimpl": {},
        **_members("puppi_env.Ctx", importlib.import_module("puppi_env").Ctx),
    }


def _exported(name, value):
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return {name: {}}
    found = {name: {}}
    # A producer that uses the name has this in its own code_version. None calls a declaration or a test helper.
    if name.startswith("puppi.plugin.") or (inspect.isclass(value) and not name.startswith("puppi.testing.")):
        found[name]["code_version"] = code_version([value], Sources(Path("/nowhere")), Trees())
    if typing.is_typeddict(value):
        return found | _keys(name, value)
    if inspect.isfunction(value):
        return found | _parameters(name, value)
    if issubclass(value, enum.Enum):
        return found | {f"{name}.{member.name}": {"value": member.value} for member in value}
    is_ours = inspect.isfunction(value.__init__) and not getattr(value, "_is_protocol", False)
    return found | _members(name, value) | (_parameters(name, value.__init__) if is_ours else {})


def _members(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("puppi")]
    names = {each for base in ours for each in (*vars(base), *vars(base).get("__annotations__", ()))}
    found = {}
    for member in sorted(each for each in names if each[0] != "_"):
        value = getattr(kind, member, None)
        abstract = member in getattr(kind, "__abstractmethods__", ())
        found[f"{name}.{member}"] = {"of": name, "required": True} if abstract else {}
        if inspect.isfunction(value) or inspect.ismethod(value):
            found |= _parameters(f"{name}.{member}", value)
    return found


def _parameters(name, function):
    found = {}
    listed = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(listed):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            found[f"{name}({'*' if each.kind is each.VAR_POSITIONAL else '**'})"] = {}
            if (text := str(each.annotation)).startswith("Unpack["):
                found |= _keys(name, vars(sys.modules[function.__module__])[text[len("Unpack[") : -1]])
            continue
        entry = {} if each.kind is each.KEYWORD_ONLY else {"position": position}
        if each.default is each.empty:
            entry |= {"of": name, "required": True}
        elif isinstance(each.default, str | int | float | None):
            entry["default"] = each.default
        found[f"{name}({each.name})"] = entry
    return found


def _keys(name, typed_dict):
    return {
        f"{name}({key})": {"of": name, "required": True} if key in typed_dict.__required_keys__ else {}
        for key in typed_dict.__annotations__
    }


def commands(command, name="puppi"):
    """Commands, with their flags, arguments and choices."""
    found, owner = {f"$ {name}": {}}, f"$ {name}"
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for each in command.params:
        for spelling in [f"<{arguments.index(each) + 1}>"] if each in arguments else each.opts:
            entry = {"of": owner, "required": True} if each.required else {}
            takes = (
                "nothing" if getattr(each, "is_flag", False) else "many" if each.multiple or each.nargs < 0 else "one"
            )
            found[f"{owner} {spelling}"] = entry | {"takes": takes}
            found |= {f"{owner} {spelling} {choice}": {} for choice in getattr(each.type, "choices", ())}
    for child, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{name} {child}")
    return found


def routes(document):
    """Routes, with their scopes, parameters and body fields, from the OpenAPI document."""
    found = {}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            name = f"{method.upper()} {path}"
            found[name] = {"security": operation.get("security"), "status": min(operation["responses"])}
            fields = {f"?{each['name']}": each.get("required") for each in operation.get("parameters", ())}
            if body := operation.get("requestBody"):
                reference = body["content"]["application/json"]["schema"]["$ref"]
                schema = document["components"]["schemas"][reference.rpartition("/")[2]]
                fields |= {f"body.{field}": field in schema.get("required", ()) for field in schema["properties"]}
            for field, required in fields.items():
                found[f"{name} {field}"] = {"of": name, "required": True} if required else {}
    return found


def json_keys(name, value):
    """The path of each key in a JSON value."""
    if isinstance(value, list):
        return {path: {} for item in value for path in json_keys(f"{name}[]", item)}
    found = {}
    for key, item in value.items() if isinstance(value, dict) else ():
        found[f"{name}.{key}"] = {}
        found |= {} if key in _FREE_FORM else json_keys(f"{name}.{key}", item)
    return found
