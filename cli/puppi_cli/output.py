"""Output for people and for programs. Users' text is never taken as markup or as terminal codes."""

from __future__ import annotations

import datetime as dt
import itertools
import json
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from puppi.data.json_text import shown
from puppi_cli.terminal import printable

if TYPE_CHECKING:
    from puppi_cli.options import Invocation

STYLES = {
    **dict.fromkeys(("materialized", "succeeded", "published", "current", "ok", "passed", "repointed", "run"), "green"),
    **dict.fromkeys(("failed", "quarantined", "error"), "red"),
    **dict.fromkeys(("blocked", "cancelled", "stale", "warn", "rebuilt", "maybe"), "yellow"),
    **dict.fromkeys(("skipped", "unchanged", "kept", "skip", "debug"), "dim"),
}
_CELL_LENGTH = 300
_PAGE_ROWS, _MAX_WRAPPED_ROWS = 1000, 300


def say(text: str = "") -> None:
    click.echo(printable(text))


def warn(text: str) -> None:
    click.echo(f"Warning: {printable(text)}", err=True)


def indented(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.splitlines())


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def tally(run: dict[str, Any]) -> str:
    """Count a run's attempts by their status, as in "2 materialized, 1 skipped"."""
    statuses = Counter(attempt["status"] for attempt in run["attempts"])
    return ", ".join(f"{number:,} {status}" for status, number in statuses.items())


def local_time(moment: str | None) -> str:
    return dt.datetime.fromisoformat(moment).astimezone().strftime("%Y-%m-%d %H:%M:%S") if moment else ""


def named(asset: str | None, partition: str | None) -> str:
    return (asset or "") + ("" if partition is None else f" [{partition}]")


def write_json(invocation: Invocation, value: Any) -> None:
    invocation.wrote_json = True
    invocation.out.write(json.dumps(shown(value), indent=2) + "\n")


def write_rows(invocation: Invocation, columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> int:
    """Stream rows as a table or as JSON, in bounded memory, and return their count."""
    total = 0
    if invocation.as_json:
        invocation.wrote_json = True
        invocation.out.write("[")
        for total, row in enumerate(rows, 1):
            invocation.out.write(("\n" if total == 1 else ",\n") + json.dumps(shown(row)))
        invocation.out.write("\n]\n" if total else "]\n")
        return total
    # Cut down as they come, since a page of whole rows may be large.
    remaining = ([cell(row[name]) for name in columns] for row in rows)
    while (page := list(itertools.islice(remaining, _PAGE_ROWS))) or not total:
        table(columns, page, styled=False)
        if not page:
            break
        total += len(page)
    return total


def cell(value: Any) -> str:
    value = shown(value)
    text = "NULL" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return (text if len(text) <= _CELL_LENGTH else text[: _CELL_LENGTH - 3] + "...").replace("\n", "\\n")


def sample_lines(samples: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Give the column names of a diff's samples, and a line of cells for each row, led by +, -, was or now."""
    marked = [*(("+", row) for row in samples["added"]), *(("-", row) for row in samples["removed"])]
    marked += [pair for each in samples["changed"] for pair in (("was", each["from"]), ("now", each["to"]))]
    return list(marked[0][1]) if marked else [], [[tag, *map(cell, row.values())] for tag, row in marked]


def table(titles: Sequence[str], rows: Iterable[Sequence[Any]], *, styled: bool = True) -> None:
    """Print a table. Cells wrap only on a terminal, and not in a long table, which rich takes seconds to lay out."""
    lines = [[_cell_text(value) for value in row] for row in (titles, *rows)]
    if sys.stdout.isatty() and len(lines) <= _MAX_WRAPPED_ROWS:
        return _wrapped_table(lines, styled)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return click.echo("\n".join("  ".join(map(str.ljust, line, widths)).replace("\n", " ").rstrip() for line in lines))


def _cell_text(value: Any) -> str:
    return "" if value is None else f"{value:,}" if type(value) is int else printable(str(value))


def _wrapped_table(lines: Sequence[Sequence[str]], styled: bool) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in lines[0]:
        grid.add_column(Text(title), overflow="fold")
    for line in lines[1:]:
        grid.add_row(*(Text(words, STYLES.get(words, "") if styled else "") for words in line))
    Console(highlight=False).print(grid)
