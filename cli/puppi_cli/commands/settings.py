"""The `env` and `token` commands."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

import click

from puppi import PuppiError
from puppi.sdk.bindings import Bindings
from puppi_cli.engines import open_administration
from puppi_cli.options import Invocation, command, shared_options
from puppi_cli.output import cell, local_time, say, table, warn, write_json


@click.group("env")
@shared_options
def env() -> None:
    """Manage environments, and a server's bindings and secrets."""


@click.group("token")
@shared_options
def token() -> None:
    """Manage the tokens that a server accepts."""


def _schedules(found: dict[str, Any]) -> str:
    if found.get("base"):
        return f"none, as a preview of {found['base']} that expires {local_time(found['expires_at'])} if idle"
    return "paused" if found["paused"] else "on"


def _done(invocation: Invocation, report: dict[str, Any], words: str) -> None:
    write_json(invocation, report) if invocation.as_json else say(words)


@env.add_command
@command("create")
@click.argument("name")
def create(invocation: Invocation, name: str) -> None:
    """Create an environment."""
    with open_administration(invocation, name) as (administration, _):
        _done(
            invocation,
            administration.create_environment(name),
            f"The environment {name} is ready. Next: puppi deploy --env {name}",
        )


@env.add_command
@command("list")
def list_environments(invocation: Invocation) -> None:
    """List the environments."""
    with open_administration(invocation) as (administration, _):
        found = administration.environments()
    lines = [[each["name"], each["deployment"], _schedules(each), ", ".join(each["bindings"])] for each in found]
    write_json(invocation, found) if invocation.as_json else table(["name", "deployment", "schedules", "bound"], lines)


@env.add_command
@command("show")
@click.argument("name", required=False)
def show(invocation: Invocation, name: str | None) -> None:
    """Show an environment's bindings, and the names of its secrets."""
    with open_administration(invocation, name) as (administration, name):
        found = administration.environment(name)
    if invocation.as_json:
        return write_json(invocation, found)
    say(f"{name}: deployment {found['deployment'] or 'none'}, schedules {_schedules(found)}.")
    if variables := found.get("variables"):
        say(f"Variables: {', '.join(f'{each}={cell(value)}' for each, value in variables.items())}")
    say(f"Secrets: {', '.join(found['secrets']) or 'none'}\n")
    lines = [
        [
            connection + " (read only)" * binding["read_only"] + " (shared)" * binding["shared"],
            json.dumps(binding["config"], ensure_ascii=False),
            ", ".join(f"{field}={secret or '(not set)'}" for field, secret in binding["secret_refs"].items()),
        ]
        for connection, binding in found["bindings"].items()
    ]
    return table(["connection", "config", "secrets"], lines)


@env.add_command
@command("bind")
@click.argument("connection", metavar="CONN")
@click.option("--config", metavar="JSON", default="{}", help="The connection's plain fields.")
@click.option(
    "--secret-ref", "refs", metavar="FIELD=NAME", multiple=True, help="A secret field, and its secret. Repeatable."
)
@click.option("--read-only", is_flag=True, help="Refuse writes through it.")
@click.option("--shared", is_flag=True, help="Every worker of a cluster has its paths mounted.")
def bind(invocation: Invocation, connection: str, config: str, refs: tuple[str, ...], **flags: bool) -> None:
    """Set where a connection points, in place of its last binding."""
    try:
        binding = {
            "config": json.loads(config),
            "secret_refs": dict(ref.split("=", 1) for ref in refs),
            **flags,
        }
    except (ValueError, RecursionError):
        raise click.UsageError("--config takes a JSON object, and --secret-ref takes FIELD=NAME.") from None
    bindings = Bindings("--config", invocation.root, os.environ, bindings={connection: binding}).export()[0]
    with open_administration(invocation) as (administration, name):
        report = administration.configure(name, bindings, {})
    for field in (field for field, secret in report["bindings"][connection]["secret_refs"].items() if secret is None):
        warn(f"The secret for {field!r} is not set yet. Set it with `puppi env secret NAME`.")
    _done(invocation, report, f"{connection} is bound in {name}.")


@env.add_command
@command("unbind")
@click.argument("connection", metavar="CONN")
def unbind(invocation: Invocation, connection: str) -> None:
    """Remove a connection's binding."""
    with open_administration(invocation) as (administration, name):
        _done(
            invocation,
            administration.configure(name, {connection: None}, {}),
            f"{connection} is no longer bound in {name}.",
        )


@env.add_command
@command("secret", context_settings={"allow_extra_args": True})
@click.argument("secret", metavar="NAME")
@click.option("--from-env", "variable", metavar="VAR", help="Take its value from this variable.")
@click.option("--remove", is_flag=True, help="Remove it.")
def set_secret(invocation: Invocation, secret: str, variable: str | None, remove: bool) -> None:
    """Set a secret, from a prompt, standard input or a variable."""
    if click.get_current_context().args or "=" in secret:
        raise click.UsageError("A secret is never an argument, which others can see. Pipe it in, or use --from-env.")
    value = None if remove else _read_secret(variable)
    with open_administration(invocation) as (administration, name):
        report = administration.configure(name, {}, {secret: value})
    _done(invocation, report, f"The secret {secret} is {'removed from' if remove else 'set in'} {name}.")


@env.add_command
@command("var", context_settings={"ignore_unknown_options": True})
@click.argument("variable", metavar="NAME")
@click.argument("value", required=False)
@click.option("--remove", is_flag=True, help="Go back to the value in the bindings, or else to the default.")
def set_variable(invocation: Invocation, variable: str, value: str | None, remove: bool) -> None:
    """Override one of the project's `vars`. Unless its default is text, VALUE is JSON."""
    # Unknown options are let in for the sake of negative numbers.
    if remove == (value is not None) or (value or "").startswith("--"):
        raise click.UsageError("Give NAME and VALUE, or NAME and --remove.")
    with open_administration(invocation) as (administration, name):
        report = administration.set_variables(name, {variable: value})
    _done(invocation, report, f"The variable {variable} is {'no longer set' if remove else 'set'} in {name}.")


def _read_secret(variable: str | None) -> str:
    if variable:
        if variable not in os.environ:
            raise PuppiError("The variable that --from-env names is not set. Give its name, with no $.")
        return os.environ[variable]
    if sys.stdin.isatty():
        return str(click.prompt("Value", hide_input=True, err=True))
    try:
        return sys.stdin.buffer.read(1_000_000).decode("utf-8-sig").removesuffix("\n").removesuffix("\r")
    except UnicodeDecodeError:
        raise PuppiError("A secret must be UTF-8 text. Encode other data as base64.") from None


@env.add_command
@command("apply")
@click.argument("file")
def apply(invocation: Invocation, file: str) -> None:
    """Set the bindings, secrets and vars of a bindings file, with the process's variables as they are here."""
    given = Bindings.read(invocation.root / file, invocation.root, os.environ)
    bindings, secrets = given.export()
    with open_administration(invocation, invocation.env or os.environ.get("PUPPI_ENV") or given.environment) as (
        administration,
        name,
    ):
        administration.create_environment(name)
        report = administration.configure(name, bindings, secrets)
        if variables := {each: value for each, value in given.overrides().items() if value is not None}:
            report = administration.set_variables(name, variables)
    named = [*bindings, *(f"the secret {each}" for each in secrets), *(f"the variable {each}" for each in variables)]
    _done(
        invocation,
        report,
        f"Set in {name}: {', '.join(named) or 'nothing'}.",
    )


def _pause_command(verb: str, about: str, words: str) -> click.Command:
    @click.argument("name", required=False)
    def change(invocation: Invocation, name: str | None) -> None:
        with open_administration(invocation, name) as (administration, name):
            _done(invocation, administration.pause(name, verb == "pause"), words.format(name))

    return command(verb, help=about)(change)


env.add_command(
    _pause_command("pause", "Hold an environment's schedules.", "Schedules in {} are paused. Manual runs still work.")
)
env.add_command(
    _pause_command("resume", "Let its schedules fire again.", "Schedules in {} are on. What is due fires once.")
)


@token.add_command
@command("create")
@click.argument("name", required=False)
@click.option("--scope", type=click.Choice(["admin", "read", "public"]), default="read", show_default=True)
def create_token(invocation: Invocation, name: str | None, scope: str) -> None:
    """Create a token, and print it, just this once."""
    with open_administration(invocation) as (administration, _):
        report = administration.create_token(name, scope)
    _done(invocation, report, report["token"])


@token.add_command
@command("list")
def list_tokens(invocation: Invocation) -> None:
    """List the tokens."""
    with open_administration(invocation) as (administration, _):
        found = administration.tokens()
    lines = [[t["id"], t["name"], t["scope"], local_time(t["created_at"]), local_time(t["revoked_at"])] for t in found]
    write_json(invocation, found) if invocation.as_json else table(["id", "name", "scope", "created", "revoked"], lines)


@token.add_command
@command("revoke")
@click.argument("name")
def revoke_token(invocation: Invocation, name: str) -> None:
    """Revoke a token, by its name or id."""
    with open_administration(invocation) as (administration, _):
        report = administration.revoke_token(name)
    _done(invocation, report, f"The token {report['name']} is revoked.")


COMMANDS = (env, token)
