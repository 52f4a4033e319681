"""Rewords a storage's SQL error in the user's terms: their file and line, and the assets that they may have meant."""

from __future__ import annotations

import difflib
import itertools
import re
import traceback
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import attrs

from puppi.build.code import Code
from puppi.build.sources import Sources
from puppi.build.sql_lines import Passage, literal_of, passages
from puppi.errors import PuppiError
from puppi.project.manifest import AssetSpec, stable_name
from puppi.runtime.checks import CheckError
from puppi.sql.faults import Position, missing_table, position_of
from puppi.sql.tokens import subquery

_PLACE = "\n  in the SQL at "
# With less of the engine's excerpt than this in common, a line of unknown SQL may match by chance.
_MIN_MATCH = 8


class _Match(NamedTuple):
    same_line: bool
    length: int
    passage: Passage
    offset: int


def reword(error: BaseException, asset: AssetSpec, code: Code, sources: Sources, keys: Collection[str]) -> None:
    """Rewrite an error's message, if it is a storage's about SQL. `keys` are those of the project's assets."""
    if isinstance(error, CheckError):
        _reword_check(error, asset, sources, keys)
    if type(error) is not PuppiError or not str(error).startswith("The SQL failed."):
        return
    message, named, place = str(error).partition(_PLACE)
    if table := missing_table(message):
        message = _no_such_table(table, keys, in_template=asset.producer == "sql") or message
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if sources.own(frame.filename)]
    position, found = position_of(error), None
    if position and code.sql is not None and not frames:
        if _is_past_the_end(position, code.sql):
            message = message.replace('at or near ")"', "at end of input")
        found = _in_declared_sql(position, asset, code, sources, sure=bool(named))
    elif position and asset.producer != "delivery":
        near = [f"{sources.own(frame.filename)}:{frame.lineno}" for frame in reversed(frames)]
        found = _in_any_sql(position, sources, [*near, *asset.code, asset.location])
    if asset.producer == "sql" and not place and not position and not asset.checks:
        # The storage runs a select once the producer has returned.
        place = code.sql_file or asset.location
    if found:
        place = _quoted(*found)
    error.args = (f"{message}{_PLACE}{place}" if place else message,)


def _reword_check(error: CheckError, asset: AssetSpec, sources: Sources, keys: Collection[str]) -> None:
    check, cause = error.check, error.__cause__
    if not (check.sql_at and cause):
        return
    before, failed, message = str(error).partition("The SQL failed.")
    message, place = failed + message, check.sql_at
    if table := missing_table(message):
        message = _no_such_table(table, keys, in_template=True) or message
    if position := position_of(cause):
        code = Code(None, check.options["sql"], (), place if place in sources.files else None)
        if found := _in_declared_sql(position, attrs.evolve(asset, location=place), code, sources, sure=True):
            place = _quoted(*found)
    error.args = (f"{before}{message}{_PLACE}{place}",)


def _quoted(passage: Passage, offset: int) -> str:
    return f"{passage.place(offset)}\n    {passage.lines[offset].strip()[:200]}"


def _no_such_table(table: str, keys: Collection[str], *, in_template: bool) -> str | None:
    names = {str(stable_name(key)) if "." in table else stable_name(key).name: key for key in sorted(keys)}
    if close := difflib.get_close_matches(table, names, n=1, cutoff=0.75):
        key = names[close[0]]
        form = f'{{{{ input("{key}") }}}}' if in_template else f'ctx.input("{key}")'
        return f"The SQL failed. There is no table {table} here. To read the asset {key}, name it with {form}."
    return f"The SQL failed. There is no table {table} here. Check its name." if "." in table else None


def _is_past_the_end(position: Position, sql: str) -> bool:
    """Return whether the fault is at the parenthesis in which Puppi puts a query."""
    inner = subquery(sql)[1:-1]
    last = inner.rpartition("\n")[2].rpartition("}}")[2]
    ends = position.before.endswith(last[-20:]) or last.endswith(position.before)
    return position.after.startswith(")") and position.line == inner.count("\n") + 1 and ends


def _in_declared_sql(
    position: Position, asset: AssetSpec, code: Code, sources: Sources, *, sure: bool
) -> tuple[Passage, int] | None:
    """Find the line in an asset's own SQL. Unless it is `sure`, the statement may be a check's, or Puppi's own."""
    sql = code.sql or ""
    passage = next(passages(sources, code.sql_file)) if code.sql_file else literal_of(sql, sources, asset.location)
    if passage is None:
        return _in_any_sql(position, sources, [asset.location])
    matches = [match for match in _matches(position, [passage]) if sure or match.length >= _MIN_MATCH]
    # Puppi adds no line to a query, so the number holds even where a template form hides the text.
    line_for_line = len(passage.lines) == sql.count("\n") + 1 >= position.line
    if line_for_line and (sure or any(match.same_line for match in matches)):
        return passage, position.line - 1
    if best := max(matches, key=lambda match: match.length, default=None):
        return passage, best.offset
    return (passage, 0) if sure else None


def _in_any_sql(position: Position, sources: Sources, near: list[str]) -> tuple[Passage, int] | None:
    """Find the line of SQL that was computed, by the text around the fault. `near` are the likeliest places."""
    files = [name for name in sorted(sources.files) if name.endswith((".py", ".sql"))]
    word = re.match(r"\w*", position.after)
    holding = [name for name in files if word and word[0].encode() in sources.files[name]]
    found = _matches(position, (passage for name in holding for passage in passages(sources, name)))
    matches = [match for match in found if match.length >= _MIN_MATCH]
    best = max(((match.length, match.same_line) for match in matches), default=None)
    matches = [match for match in matches if (match.length, match.same_line) == best]
    for file, _, line in (place.rpartition(":") for place in near if len(matches) > 1):
        if after := [m for m in matches if m.passage.file == file and line.isdigit() and m.passage.first >= int(line)]:
            first = min(match.passage.first for match in after)
            matches = [match for match in after if match.passage.first == first]
            break
    return (matches[0].passage, matches[0].offset) if len({(*m.passage[:2], m.offset) for m in matches}) == 1 else None


def _matches(position: Position, candidates: Iterable[Passage]) -> Iterator[_Match]:
    """Yield each line that has the word at the fault, with how much of the text around it is the same."""
    if not (word := re.match(r"\w+|\S", position.after)):
        return
    for passage in candidates:
        for offset, line in enumerate(passage.lines):
            for found in re.finditer(re.escape(word[0]), line):
                left = _shared_start(line[: found.start()][::-1], position.before[::-1])
                right = _shared_start(line[found.start() :], position.after)
                yield _Match(offset + 1 == position.line, len((left[::-1] + right).strip()), passage, offset)


def _shared_start(one: str, other: str) -> str:
    return "".join(a for a, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))
