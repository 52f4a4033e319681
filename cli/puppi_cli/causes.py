"""Says why two versions differ, for `puppi diff --why`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from puppi.data.json_text import Json
from puppi_cli.output import count, named

_MAX_LISTED = 5


def cause_lines(steps: Sequence[Json]) -> Iterator[str]:
    for step in steps:
        other = f" of the partition {was}" if (was := step["from_partition"]) not in (None, step["partition"]) else ""
        yield f"\n{named(step['asset'], step['partition'])}, from {step['from']}{other} to {step['to']}:"
        unexplained = "Its code, variables and inputs are the same. It was forced, or reads something else, as a clock."
        yield from (f"    {line}" for line in list(_causes(step)) or [unexplained])


def _causes(step: Json) -> Iterator[str]:
    if code := step["code"]:
        yield f"Its code changed, from {code['from']} to {code['to']}."
        yield from _code_lines(code)
    for name in step["variables"]:
        yield f"The variable {name} changed."
    yield from map(_input_line, step["inputs"])
    if step["source"]:
        rows, mark = step["rows"], step["watermark"]
        moved = f", and its watermark from {mark['from'] or 'none'} to {mark['to'] or 'none'}" if mark else ""
        yield f"It read its source again. It went from {count(rows['from'], 'row')} to {rows['to']:,}{moved}."


def _code_lines(code: Json) -> Iterator[str]:
    if code["patch"]:
        yield from (f"    {line}" for line in code["patch"].splitlines())
    elif code["patch"] is None:
        yield "The text of that code is no longer kept."
    elif code["files"]:
        yield f"The change is in something that it uses. These files differ: {_some(code['files'])}."
    elif code["fields"]:
        yield f"These fields differ: {_some(code['fields'])}."


def _input_line(found: Json) -> str:
    key = found["asset"]
    if not (found["from"] and found["to"]):
        return f"It reads {key} now." if found["to"] else f"It no longer reads {key}."
    if found["partitions"]:
        return (
            f"Its input {key} differs in {count(len(found['partitions']), 'partition')}: {_some(found['partitions'])}."
        )
    moved = "changed" if found["partitions"] is not None else f"went from {found['from']} to {found['to']}"
    return f"Its input {key} {moved}." + " Those versions are not both kept." * (not found["kept"])


def _some(items: Sequence[str]) -> str:
    return ", ".join(items[:_MAX_LISTED]) + f" and {len(items) - _MAX_LISTED:,} more" * (len(items) > _MAX_LISTED)
