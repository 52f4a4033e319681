"""Manages environments, their bindings and secrets, tokens and console sessions, in this process."""

from __future__ import annotations

import contextlib
import hashlib
import re
import secrets
import time
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from puppi.data.json_text import Json
from puppi.engine.api.protocol import Administration
from puppi.engine.execution.reports import deployment_id, iso_time
from puppi.engine.hosting.host import Host
from puppi.engine.hosting.previews import expires_at
from puppi.engine.hosting.rotations import forget_rotations
from puppi.engine.versions.workspace import Workspace
from puppi.errors import NotFound, PuppiError, suggest
from puppi.project.manifest import ConnectionSpec, Manifest
from puppi.project.variables import Variables, expect_declared, storable
from puppi.sdk.bindings import BINDINGS_FILE, Bindings
from puppi.spi.secrets import MAX_SECRET_BYTES
from puppi.state.statements import Record

# From the weakest. Each may do all that those before it may.
SCOPES = ("public", "read", "admin")
SESSION_SECONDS = 7 * 86_400
_DEPLOYMENTS_ASKED = 5


class LocalAdministration(Administration):
    """`read_vars` gives the variables of a project's config. Without it, they are those of the deployments."""

    def __init__(self, host: Host, read_vars: Callable[[], Mapping[str, Any]] | None = None) -> None:
        self._host, self._read_vars = host, read_vars

    def names(self) -> list[str]:
        with self._host.store.reading() as state:
            return list(state.overview.environments())

    def environments(self) -> list[Json]:
        return [self.environment(name) for name in self.names()]

    def previews(self, base: str) -> list[Json]:
        """List an environment's previews, each with its `name` and when it `expires_at`."""
        with self._host.store.reading() as state:
            known = state.overview.records()
        own = {name: row for name, row in known.items() if row["base"] == known[base]["id"]}
        return [{"name": name, "expires_at": iso_time(expires_at(row))} for name, row in own.items()]

    def create_environment(self, name: str) -> Json:
        self._host.create_environment(name)
        return self.environment(self._ordinary(name).environment.name)

    def environment(self, name: str) -> Json:
        workspace = self._host.workspace(name)
        with workspace.store.reading() as state:
            found, digests = (
                state.settings.environment(),
                {row["id"]: row["digest"] for row in state.settings.deployments()},
            )
        return {
            "name": name,
            "paused": found["paused_at"] is not None,
            "deployment": deployment_id(digests[found["deployment"]]) if found["deployment"] else None,
            "created_at": iso_time(found["created_at"]),
            "bindings": workspace.bindings.outline(),
            "secrets": sorted(workspace.bindings.secrets),
            "variables": _overrides(workspace),
            "base": workspace.base.environment.name if workspace.base else None,
            "expires_at": iso_time(expires_at(found)) if workspace.base else None,
        }

    def pause(self, name: str, paused: bool) -> Json:
        with self._ordinary(name).store.writing() as state:
            state.settings.update(paused_at=time.time() if paused else None)
        return self.environment(name)

    def configure(self, name: str, bindings: Mapping[str, Json | None], values: Mapping[str, str | None]) -> Json:
        workspace = self._ordinary(name)
        if workspace.is_local:
            raise PuppiError(
                f"The environment {name!r} is bound by the project's {BINDINGS_FILE}. Edit that file, or choose a "
                "server's environment with --env or --engine-url."
            )
        given = {connection: binding for connection, binding in bindings.items() if binding is not None}
        proposed = Bindings.stored(name, self._host.folder, given, {})
        for connection in given:
            proposed.check(connection, self._spec(workspace, _checked_name(connection, "A connection")))
        encrypted = {
            secret: None if value is None else self._encrypt(workspace, secret, value)
            for secret, value in values.items()
        }
        with workspace.store.writing() as state:
            held, known = state.settings.environment()["bindings"] or {}, state.settings.secrets()
            for what, changes, there in (("binding", bindings, held), ("secret", values, known)):
                for missing in (each for each, new in changes.items() if new is None and each not in there):
                    raise NotFound(f"The environment {name!r} has no {what} {missing!r}.{suggest(missing, there)}")
            state.settings.update(bindings={each: new for each, new in {**held, **bindings}.items() if new is not None})
            for secret, content in encrypted.items():
                state.settings.set_secret(secret, content)
            removed = [secret for secret, content in encrypted.items() if content is None]
            forget_rotations(state, secrets=removed, connections=[each for each in bindings if each not in given])
        return self.environment(name)

    def set_variables(self, name: str, values: Mapping[str, Any]) -> Json:
        workspace, given = self._host.workspace(name), {k: v for k, v in values.items() if v is not None}
        if given and (declared := self._declared_vars(workspace)) is not None:
            for variable in given:
                expect_declared(variable, declared)
            Variables(dict(declared), given).check()
        with workspace.store.writing() as state:
            held = state.settings.environment()["variables"] or {}
            for missing in values.keys() - given.keys() - held.keys():
                raise NotFound(f"`puppi env var` has not set {missing!r} in {name!r}.{suggest(missing, held)}")
            state.settings.update(variables=storable({k: v for k, v in {**held, **values}.items() if v is not None}))
        return self.environment(name)

    def metrics(self) -> dict[str, list[Any]]:
        """Return each metric's samples: an environment, perhaps a status or an asset, and a number."""
        with self._host.store.reading() as state:
            return state.overview.totals()

    def check_key(self) -> None:
        """Refuse a key that the stored secrets were not encrypted with."""
        with self._host.store.reading() as state:
            found = state.overview.any_secret()
        if found:
            self._host.cipher.decrypt(found["environment"], found["name"], found["sealed"])

    def tokens(self) -> list[Json]:
        with self._host.store.reading() as state:
            return [_token_report(row) for row in state.overview.tokens()]

    def create_token(self, name: str | None, scope: str, token: str | None = None) -> Json:
        """Create a token, or store a `token` that is supplied. One that is already known stays as it is."""
        if scope not in SCOPES:
            raise PuppiError(f"There is no scope {scope!r}.{suggest(scope, SCOPES)}")
        digest = _digest(token := token or f"puppi_{secrets.token_urlsafe(32)}")
        name = _checked_name(name, "A token") if name is not None else f"{scope}-{digest[:6]}"
        with self._host.store.writing() as state:
            if not state.overview.token(digest):
                if any(row["name"] == name and not row["revoked_at"] for row in state.overview.tokens()):
                    raise PuppiError(f"There is a token named {name!r}. Revoke it, or choose another name.")
                state.overview.add_token(digest, name, scope)
            return {**_token_report(state.overview.token(digest) or {}), "token": token}

    def revoke_token(self, name: str) -> Json:
        with self._host.store.writing() as state:
            live = [row for row in state.overview.tokens() if not row["revoked_at"]]
            if not (found := next((row for row in live if name in (row["name"], row["digest"][:12])), None)):
                raise NotFound("No token in use has that name or id. `puppi token list` shows them.")
            state.overview.revoke_token(found["digest"])
            return _token_report(state.overview.token(found["digest"]) or {})

    def find_token(self, token: str) -> Json | None:
        """Return a token's `name` and `scope`, unless it is wrong or revoked."""
        with self._host.store.reading(wait=False) as state:
            found = state.overview.token(_digest(token))
        return _token_report(found) if found and not found["revoked_at"] else None

    def open_session(self, token: str | None) -> str:
        """Make a secret that stands in for a token, so that no browser holds that. With None, it is an admin's."""
        secret = secrets.token_urlsafe(32)
        with self._host.store.writing() as state:
            state.overview.add_session(_digest(secret), token and _digest(token), time.time() + SESSION_SECONDS)
        return secret

    def session(self, secret: str) -> Json | None:
        """Return the `name` and `scope` of a session's token, for as long as that is not revoked."""
        with self._host.store.reading(wait=False) as state:
            if (found := state.overview.session(_digest(secret))) is None:
                return None
            if found["token"] is None:
                return {"name": "puppi dev", "scope": "admin"}
            token = state.overview.token(found["token"])
        return _token_report(token) if token and not token["revoked_at"] else None

    def close_session(self, secret: str) -> None:
        with self._host.store.writing() as state:
            state.overview.end_session(_digest(secret))

    def _encrypt(self, workspace: Workspace, name: str, value: str) -> bytes:
        if not value or len(value.encode(errors="replace")) > MAX_SECRET_BYTES:
            raise PuppiError(f"The secret {name!r} is empty, or past the limit of {MAX_SECRET_BYTES:,} bytes.")
        self.check_key()
        return self._host.cipher.encrypt(workspace.environment.id, _checked_name(name, "A secret"), value)

    def _ordinary(self, name: str) -> Workspace:
        if base := (workspace := self._host.workspace(name)).base:
            raise PuppiError(
                f"{name!r} is a preview, which has the bindings of {base.environment.name!r} and no schedules. Give "
                "that environment, or another name."
            )
        return workspace

    def _manifests(self, workspace: Workspace) -> Iterator[Manifest]:
        """Yield the newest deployments' code and the active one's, so that a setting can come before activation."""
        with workspace.store.reading() as state:
            numbers = [row["id"] for row in state.settings.deployments()[:_DEPLOYMENTS_ASKED]]
            numbers += filter(None, [state.settings.environment()["deployment"]])
        return (self._host.deployment(number).manifest for number in numbers)

    def _declared_vars(self, workspace: Workspace) -> Mapping[str, Any] | None:
        if self._read_vars:
            return self._read_vars()
        manifests = list(self._manifests(workspace))
        return ChainMap(*(manifest.vars for manifest in manifests)) if manifests else None

    def _spec(self, workspace: Workspace, connection: str) -> ConnectionSpec:
        """Find a connection in the newest deployment that has it."""
        names: set[str] | None = None
        for manifest in self._manifests(workspace):
            if connection in manifest.connections:
                return manifest.connections[connection]
            names = {*(names or ()), *manifest.connections}
        if names is not None:
            raise PuppiError(
                f"No deployment has the connection {connection!r}. If it is new, first use `puppi deploy "
                "--no-activate`." + suggest(connection, names)
            )
        return ConnectionSpec(type="")


def _overrides(workspace: Workspace) -> Json:
    # A bindings file may name a variable of the process that is not set.
    with contextlib.suppress(PuppiError):
        return dict(workspace.overrides)
    return {}


def _checked_name(name: str, what: str) -> str:
    if not name.isprintable() or not re.fullmatch(r"\S(.{0,198}\S)?", name):
        raise PuppiError(f"{what}'s name must be printable text of up to 200 characters.")
    return name


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _token_report(row: Record) -> Json:
    times = {name: iso_time(row[name]) for name in ("created_at", "revoked_at")}
    return {"id": row["digest"][:12], "name": row["name"], "scope": row["scope"], **times}
