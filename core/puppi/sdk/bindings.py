"""Bindings: the values that an environment gives to a project's connections."""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from puppi.errors import PuppiError, suggest
from puppi.project.manifest import ConnectionSpec
from puppi.project.variables import storable
from puppi.spi.connector import Connection

BINDINGS_FILE = "bindings.local.json"
MAX_BYTES = 1_000_000
_MAX_DEPTH = 20
_FLAGS = ("read_only", "shared")
_KINDS: dict[type, str] = {bool: "boolean", int: "integer", float: "float", str: "string", dict: "json", list: "json"}
_BOOLEANS = {"true": True, "1": True, "yes": True, "on": True, "false": False, "0": False, "no": False, "off": False}


@attrs.frozen
class Bindings:
    """An environment's bindings and secrets, resolved one connection at a time, since a run needs only some bound."""

    origin: str
    project: Path
    variables: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    environment: str | None = None
    bindings: Mapping[str, Any] = attrs.field(factory=dict, repr=False)
    secrets: Mapping[str, Any] = attrs.field(factory=dict, repr=False)
    served: bool = False
    vars: Mapping[str, Any] = attrs.field(factory=dict)

    @classmethod
    def read(cls, file: Path, project: Path, variables: Mapping[str, str]) -> Bindings:
        """Read a bindings file, whose `env` references are looked up in `variables`."""
        data = _read_json(file)
        _expect_keys(data, ("environment", "bindings", "secrets", "vars"), file.name)
        environment = data.get("environment")
        if environment is not None and not isinstance(environment, str):
            raise PuppiError(f'{file.name}: "environment" must be a name such as "dev".')
        sections = {name: data.get(name, {}) for name in ("bindings", "secrets", "vars")}
        for name, section in sections.items():
            _expect_keys(section, None, f'{file.name}: "{name}"')
        return cls(file.name, project, variables, environment, **sections)

    @classmethod
    def stored(cls, name: str, folder: Path, bindings: Mapping[str, Any], secrets: Mapping[str, str]) -> Bindings:
        """Make the bindings that a server stores.

        Each carries the text of the variables that it names, from `export`.
        """
        return cls(f"Environment {name!r}", folder, {}, name, bindings, secrets, served=True)

    def export(self) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the bindings and the secrets to send to a server, with this process's variables filled in."""
        found = {
            name: self._value(value, "secret", f"{self.origin}: secret {name!r}")
            for name, value in self.secrets.items()
        }
        secrets = {name: _secret_text(name, value, self.origin) for name, value in found.items() if value is not None}
        bindings = {}
        for name, binding in self.bindings.items():
            self.check(name, ConnectionSpec(type=""))
            refs = binding.get("secret_refs", {})
            bindings[name] = {
                **binding,
                "secret_refs": {field: ref for field, ref in refs.items() if ref in secrets or ref not in found},
                "variables": {
                    each: self.variables[each]
                    for each in _variable_names(binding.get("config"))
                    if each in self.variables
                },
            }
        return bindings, secrets

    def overrides(self) -> dict[str, Any]:
        """Return the values that it gives to the project's `vars`, with this process's variables filled in."""
        found = {name: self._value(value, None, f"{self.origin}: var {name!r}") for name, value in self.vars.items()}
        return storable(found)

    def outline(self) -> dict[str, Any]:
        """Describe each binding for display, with no secret's value."""
        found = {}
        for name, binding in self.bindings.items():
            with contextlib.suppress(PuppiError):
                refs = self._check_structure(name, ConnectionSpec(type=""))
                config = self._with_variables_of(name)._config(binding.get("config", {}), ConnectionSpec(type=""), "")
                # A name that is not a secret's may be the secret itself, pasted in the wrong place.
                known = {field: ref if ref in self.secrets else None for field, ref in refs.items()}
                found[name] = {"config": config, "secret_refs": known, **{f: binding.get(f, False) for f in _FLAGS}}
        return found

    def check(self, name: str, spec: ConnectionSpec) -> None:
        """Raise if a binding does not suit its connection. Its secrets need not be there yet."""
        self._check_structure(name, spec)
        self._with_variables_of(name)._config(self.bindings[name].get("config", {}), spec, self._where(name))

    def resolve(self, name: str, spec: ConnectionSpec) -> Connection:
        """Return the connection `name` with its config and secrets filled in. Raise if it is unbound or invalid."""
        where = self._where(name)
        if name not in self.bindings:
            fields = {field: "..." for field, kind in (spec.config_schema or {}).items() if not kind.endswith("null")}
            if self.served:
                raise PuppiError(f"{where} is not bound. Use `puppi env bind {name} --config '{json.dumps(fields)}'`.")
            raise PuppiError(
                f'{where} is not bound. Add {json.dumps({name: {"config": fields}})[1:-1]} under "bindings".'
            )
        binding, refs = self.bindings[name], self._check_structure(name, spec)
        config = self._with_variables_of(name)._config(binding.get("config", {}), spec, where)
        return Connection(name, spec.type, config, self._secrets(refs, where), binding.get("read_only", False))

    def _where(self, name: str) -> str:
        return f"{self.origin}: connection {name!r}"

    def _with_variables_of(self, name: str) -> Bindings:
        return attrs.evolve(self, variables=self.bindings[name].get("variables", {})) if self.served else self

    def _check_structure(self, name: str, spec: ConnectionSpec) -> dict[str, str]:
        """Check all of a binding but its config, and return its `secret_refs`."""
        binding, where = self.bindings[name], self._where(name)
        _expect_keys(binding, ("config", "secret_refs", *_FLAGS, *["variables"] * self.served), where)
        for flag in _FLAGS:
            if not isinstance(binding.get(flag, False), bool):
                raise PuppiError(f'{where}: "{flag}" must be true or false.')
        if _depth(binding) > _MAX_DEPTH:
            raise PuppiError(f"{where} is nested over {_MAX_DEPTH} levels deep, which is the limit.")
        _expect_keys(refs := binding.get("secret_refs", {}), spec.secret_fields, f'{where}: "secret_refs"')
        if not all(isinstance(ref, str) for ref in refs.values()):
            raise PuppiError(f'{where}: "secret_refs" must give each field the name of a secret.')
        return dict(refs)

    def _config(self, given: Any, spec: ConnectionSpec, where: str) -> dict[str, Any]:
        _expect_keys(given, None, f'{where}: "config"')
        schema = spec.config_schema
        config = dict(spec.config_defaults)
        for field, value in given.items():
            if field in (spec.secret_fields or ()):
                raise PuppiError(
                    f'{where}: {field!r} is a secret, so it cannot be plain config. Put its value under "secrets", '
                    f'and name it in the binding: "secret_refs": {{"{field}": "NAME"}}.'
                    if not self.served
                    else f"{where}: {field!r} is a secret, so it cannot be plain config. Use --secret-ref {field}=NAME."
                )
            if schema is not None and field not in schema:
                raise PuppiError(f"{where} has the unknown field {field!r}.{suggest(field, schema)}")
            kind = schema[field].partition("|")[0] if schema else None
            value = self._value(value, kind, f"{where}, field {field!r}")
            if value is None:
                continue
            if kind and not _fits(value, kind):
                raise PuppiError(f"{where}: field {field!r} must be {kind}, not {_KINDS[type(value)]}.")
            config[field] = value
        for field, kind in (schema or {}).items():
            if field not in config and not kind.endswith("null"):
                raise PuppiError(f'{where} needs the field {field!r} ({kind}). Add it under "config".')
        for field in spec.path_fields:
            if isinstance(config.get(field), str) and "://" not in config[field]:
                config[field] = str(self.project / Path(config[field]).expanduser())
        return config

    def _secrets(self, refs: Mapping[str, str], where: str) -> dict[str, str]:
        secrets = {}
        for field, name in refs.items():
            if name not in self.secrets:
                # The name is not shown, since people paste the secret itself here.
                fault = (
                    "no secret has. Set it with `puppi env secret`."
                    if self.served
                    else 'is not under "secrets". Add it there.'
                )
                raise PuppiError(
                    f'{where}: "secret_refs" gives {field!r} a name that {fault}{suggest(name, self.secrets)}'
                )
            if (value := self._value(self.secrets[name], "secret", f"{where}, secret field {field!r}")) is not None:
                secrets[field] = _secret_text(name, value, self.origin)
        return secrets

    def _value(self, value: Any, kind: str | None, where: str) -> Any:
        if not isinstance(value, dict):
            return value
        if "env" not in value:
            if kind not in ("json", None):
                return value
            return {key: self._value(item, None, f"{where}, key {key!r}") for key, item in value.items()}
        _expect_keys(value, ("env", "default"), where)
        if not isinstance(variable := value["env"], str):
            raise PuppiError(f'{where}: "env" must be the name of a variable.')
        if variable not in self.variables:
            if "default" not in value:
                raise PuppiError(f'{where}: the variable {variable} is not set. Set it, or add a "default".')
            return value["default"]
        if kind != "secret" and not (kind == "float" and type(value.get("default")) is int):
            kind = _KINDS.get(type(value.get("default")), kind)
        try:
            return _parse(self.variables[variable], kind)
        except (ValueError, KeyError, RecursionError):
            raise PuppiError(f"{where}: the variable {variable} does not hold a valid {kind}. Correct it.") from None


def _secret_text(name: str, value: Any, origin: str) -> str:
    if type(value) not in (str, int):
        raise PuppiError(f'{origin}: secret {name!r} must be text, or {{"env": "VARIABLE"}}.')
    return str(value)


def _variable_names(value: Any) -> Iterator[str]:
    """Yield the names of the variables that a config refers to."""
    if isinstance(value, dict) and isinstance(value.get("env"), str):
        yield value["env"]
    for item in value.values() if isinstance(value, dict) else ():
        yield from _variable_names(item)


def _parse(text: str, kind: str | None) -> Any:
    if kind == "integer":
        return int(text)
    if kind == "float":
        if not math.isfinite(number := float(text)):
            raise ValueError(text)
        return number
    if kind == "boolean":
        return _BOOLEANS[text.strip().lower()]
    return json.loads(text) if kind == "json" else text


def _fits(value: Any, kind: str) -> bool:
    found = _KINDS[type(value)]
    if kind in ("float", "decimal") and found in ("integer", "float"):
        return True
    return kind in ("json", found) or (found == "string" and kind not in _KINDS.values())


def _expect_keys(data: Any, allowed: tuple[str, ...] | None, where: str) -> None:
    if not isinstance(data, dict):
        raise PuppiError(f"{where} must be a JSON object, in braces.")
    for key in data if allowed is not None else ():
        if key not in (allowed or ()):
            raise PuppiError(f"{where} has the unknown key {key!r}.{suggest(key, allowed or ()) or ' It takes none.'}")


def _read_json(file: Path) -> Any:
    def no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        seen: dict[str, Any] = {}
        for key, value in pairs:
            if key in seen:
                raise PuppiError(f"{file.name} has the key {key!r} twice in one object. Remove one.")
            seen[key] = value
        return seen

    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise PuppiError(f"{file.name} is over {MAX_BYTES:,} bytes, which is the limit. Is it the right file?")
        data = json.loads(content, object_pairs_hook=no_repeats)
        if _depth(data) > _MAX_DEPTH:
            raise RecursionError
        json.dumps(data, ensure_ascii=False).encode()
    except OSError as error:
        raise PuppiError(f"Cannot read the bindings file {file}: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise PuppiError(f"{file.name}:{error.lineno}: not valid JSON: {error.msg}. Correct that line.") from None
    except RecursionError:
        raise PuppiError(f"{file.name} is nested over {_MAX_DEPTH} levels deep, which is the limit.") from None
    except ValueError:
        raise PuppiError(f"{file.name} is not JSON text. Save it as UTF-8.") from None
    return data


def _depth(data: Any) -> int:
    items = data.values() if isinstance(data, dict) else data if isinstance(data, list) else None
    return 0 if items is None else 1 + max(map(_depth, items), default=0)
