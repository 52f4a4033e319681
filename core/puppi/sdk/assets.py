"""Declaring assets and groups. Fields are validated by the build, so that it can report every problem at once."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from puppi.errors import PuppiError, suggest
from puppi.project.enums import Mode, Role
from puppi.sdk import registry
from puppi.sdk.checks import Check
from puppi.sdk.declarations import Asset, Group, Key, key_of

Visibility = Literal["group", "project", "public"]
Duration = dt.timedelta | str


class SharedFields(TypedDict, total=False):
    # Its columns: an attrs class, a dataclass, a `TypedDict`, a pydantic model, an Arrow schema, or `{"columns":
    # [{"name": "id", "type": "integer"}]}`. A version that breaks it is quarantined.
    schema: Any
    # Whether its rows may have columns that `schema` does not list. Default False.
    allow_extra: bool
    # The rules that each version must pass before it is published, as results of `check`.
    checks: Sequence[Check]
    # When a server runs it: `{"every": "15m"}` or `{"cron": "0 6 * * fri"}`. Either takes a `timezone`, which is UTC by
    # default.
    schedule: Mapping[str, str] | None
    # The connection that holds its versions. Default: the config's `default_storage`.
    storage: str | None
    # The assets that it reads, beyond those that the build finds in its code, as when a key is computed.
    deps: Sequence[Key]
    # The connections that it uses, beyond those that the build finds in its code.
    connections: Sequence[str]
    # How it is sliced: `{"by": "time", "grain": "day"}`, the same with `"hour"`, or `{"by": "key", "column": NAME}`.
    # Each partition of a `full_refresh` source or a `table` model has its own latest.
    partitioning: Mapping[str, str] | None
    # The group that it belongs to: a result of `group`, or its name.
    group: Group | str | None
    # Who may depend on it: only its own `group`, or the whole `project`. With `public`, a server's `public` tokens can
    # read it too. Default: its group's, and it may not be narrower.
    visibility: Visibility | None
    # The column or columns that identify a row. A null or repeated key fails the attempt, but in a delta a row replaces
    # the stored one with its key. A snapshot takes none.
    primary_key: str | Sequence[str] | None
    # What it holds, in words for people.
    description: str | None
    # What each column holds, by the column's name.
    column_descriptions: Mapping[str, str] | None
    # Words to select it by, as in `puppi run tag:nightly`.
    tags: str | Sequence[str] | None
    # The key that it had before. The next run gives it that key's versions, and rebuilds nothing.
    renamed_from: str | None
    # How many more times to try after a transient fault. Default 2.
    retries: int
    # The longest that one attempt may take: a `timedelta`, or text such as `"90s"` or `"1h30m"`. Default: no limit.
    timeout: Duration | None
    # How much history to keep, for each partition: `{"versions": N, "days": D}`. Default: 10 versions, of any age.
    retention: Mapping[str, float] | None
    # With `native`, intervals, times, UUIDs, lists, structs and maps keep types of their own. With `portable` they
    # become text or JSON. Default: the config's `types`.
    types: Literal["portable", "native"] | None


class _ProducerFields(SharedFields, total=False):
    # The producer: a function of `ctx` that emits, yields or returns the rows. Leave it out to decorate one.
    run: Callable[..., Any]
    # The name of a plugin's producer, which then makes the rows.
    producer: str
    # The settings of that `producer`.
    options: Mapping[str, Any]
    # The connection that it reads from. The build also finds those that its code names.
    connection: str | None


class SourceFields(_ProducerFields, total=False):
    # With `full_refresh`, the default, each version is a whole copy. With `append` it is the last one and a delta.
    mode: Literal["full_refresh", "append"]
    # The column that says how far an append source has been read. Its greatest value is the watermark, from which
    # `ctx.cursor_from` resumes.
    cursor: str | None
    # The value of `ctx.cursor_from` on a full load: a number, a date, a timestamp or text.
    cursor_start: Any
    # How far before the watermark to resume, for rows that come late: a duration, or a number.
    lookback: Duration | float | Decimal | None
    # Whether the producer of an append source sets `ctx.primary_key` as it runs, in place of a `primary_key` here.
    finds_key: bool


class ModelFields(_ProducerFields, total=False):
    # The select that makes its rows: text, the `Path` of a file, or a function of `ctx` that returns text. In text or a
    # file, `{{ input("key") }}`, `{{ delta("key") }}` and `{{ var("name") }}` are filled in.
    sql: str | Path | Callable[..., Any]
    # A `table`, the default, is rebuilt whole. A `view` stores only its query. An `incremental` model adds a delta to
    # its last version. So does a `history` model, which is never rebuilt.
    mode: Literal["table", "view", "incremental", "history"]
    # The upstream asset whose deltas an incremental model follows, or whose every version a history model sees.
    cursor: Key | None
    # For an incremental model: the columns, shared with its `cursor`, that group its rows. `delta` is then all the rows
    # of each group that has changed, and the result replaces those groups.
    replace_by: str | Sequence[str] | None
    # For a history model: which `--full-refresh` starts it from nothing. That is one that gives its key (`named`, the
    # default), any that selects it (`selected`), or none (`never`).
    restart: Literal["named", "selected", "never"]
    # Whether it runs in every run that selects it, even when it is not stale. Default False.
    always: bool


class DestinationFields(SharedFields, total=False):
    # The asset whose rows it delivers. Required.
    from_: Key
    # The connection that it delivers through. Required.
    connection: str
    # `replace` swaps the target's contents, `append` adds what is new, and `merge` upserts on the `primary_key`, its
    # own or else its upstream's. Required.
    write: Literal["replace", "append", "merge"]
    # On a database, the table: `name` or `schema.name`. It may hold `{environment}`. Default: one that is named after
    # the environment and the key.
    table: str | None
    # On files, the path under the connection's root. It may hold `{environment}`. Default: one that is named after the
    # environment and the key.
    path: str | None
    # On files, the format: `parquet`, `jsonl`, `csv` or `csv-verbatim`. Default: by the suffix of `path`, or Parquet if
    # there is no `path`.
    format: str | None
    # Whether a merge also removes the keys that the upstream lacks. Default False.
    delete_missing: bool
    # The settings that the connection's kind of target declares, such as a lake's `partition_by`.
    options: Mapping[str, Any]


FIELDS = {
    Role.SOURCE: SourceFields.__optional_keys__,
    Role.RAW: SourceFields.__optional_keys__,
    Role.MODEL: ModelFields.__optional_keys__ | {"track", "updated_at"},
    Role.DESTINATION: DestinationFields.__optional_keys__,
}


def source(key: str, **fields: Unpack[SourceFields]) -> Asset:
    """Declare an asset that brings data in from outside. It runs in every run that selects it.

    `key` names it, usually as `prefix/name`. Decorate its producer with the result, or give that as `run`. A producer
    takes `ctx`, may be `async`, and emits, yields or returns the rows.
    """
    return _declare(key, Role.SOURCE, fields)


def raw(key: str, **fields: Unpack[SourceFields]) -> Asset:
    """Declare a source that keeps each record whole, in the json column `payload`.

    It is declared like a `source`. Its `cursor` and `primary_key` become columns beside the payload, and may be dotted
    paths into it, such as `meta.updated`.
    """
    return _declare(key, Role.RAW, fields)


def model(key: str, **fields: Unpack[ModelFields]) -> Asset:
    """Declare an asset that is computed from others, in Python or SQL. A plain run skips it unless it is stale.

    `key` names it, usually as `prefix/name`. Decorate its producer with the result, or give `run` or `sql`. The build
    finds its upstreams from the calls of `input` and `delta` in that code.
    """
    return _declare(key, Role.MODEL, fields)


def snapshot(
    key: str,
    *,
    from_: Key,
    track: str | Sequence[str] | None = None,
    updated_at: str | None = None,
    **fields: Unpack[SharedFields],
) -> Asset:
    """Declare a model that keeps each state of each row of another asset, with `valid_from` and `valid_to`.

    `from_` is that asset, which needs a primary key. A change in one of the columns `track`, by default any, opens a
    new interval. Times are those of the upstream's versions, or else the values of its column that `updated_at` names.
    A snapshot cannot be partitioned.
    """
    known = {"track", "updated_at", *SharedFields.__optional_keys__}
    if taken := sorted(fields.keys() - known):
        raise PuppiError(f"A snapshot has no field `{taken[0]}`.{suggest(taken[0], known)}")
    own = {"mode": Mode.SNAPSHOT.value, "cursor": from_, "track": track, "updated_at": updated_at}
    return _declare(key, Role.MODEL, {**fields, **own, "sql": f'select * from {{{{ delta("{key_of(from_)}") }}}}'})


def destination(key: str, **fields: Unpack[DestinationFields]) -> Asset:
    """Declare the delivery of an asset's rows to a table or a file that other programs own or read.

    `key` names the destination, usually as `prefix/name`. It needs `from_`, `connection` and `write`, and has no
    producer. Its `checks` run before anything is delivered.
    """
    return _declare(key, Role.DESTINATION, fields)


def group(name: str, visibility: Visibility = "project") -> Group:
    """Declare a group, which assets join by their field `group`.

    `visibility` is the default of its assets, and the narrowest that they may have. With `group`, only its own assets
    may depend on them. With `project` any may, and with `public` a server's `public` tokens can read them too.
    """
    declared = Group(name, visibility, registry.origin())
    registry.current().groups.append(declared)
    return declared


def _declare(key: str, role: Role, fields: Mapping[str, Any]) -> Asset:
    if callable(key):
        raise PuppiError(f'`{role}` needs a key first. Write @{role}("prefix/name").')
    # Copied, so that a list or dict that a loop goes on changing does not change this asset.
    copied = {name: value.copy() if type(value) in (list, dict) else value for name, value in fields.items()}
    asset = Asset(key, role.value, copied, registry.origin())
    registry.current().assets.append(asset)
    return asset
