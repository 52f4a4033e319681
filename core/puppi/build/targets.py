"""Has each destination checked by the plugin of its target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from puppi.build.declarations import Declaration
from puppi.build.problems import Problems
from puppi.discovery import Plugins
from puppi.errors import PuppiError, suggest
from puppi.project.enums import Role
from puppi.project.manifest import ConnectionSpec
from puppi.spi.target import address_of


def check_targets(
    declarations: Sequence[Declaration], connections: Mapping[str, ConnectionSpec], plugins: Plugins, problems: Problems
) -> None:
    by_key = {each.spec.key: each for each in declarations}
    for spec in (each.spec for each in declarations):
        if spec.role is not Role.DESTINATION or (connection := connections.get(spec.connection or "")) is None:
            continue
        upstream = by_key.get(spec.upstream or "")
        with problems.at(spec.location, repr(spec.key)):
            address = address_of(spec, "environment")
            known = plugins.target_options(connection.type, address, upstream.all_columns if upstream else None)
            for name in sorted(spec.options.keys() - {*known}):
                remedy = suggest(name, known) if known else " It takes none, so remove `options`."
                if plugins.connector(connection.type) is None:
                    remedy = f" Install puppi-adapter-{connection.type}, which would declare it."
                raise PuppiError(f"A target of type {connection.type!r} has no option {name!r}.{remedy}")
