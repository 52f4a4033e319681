"""Says what a preview has changed: as text for a terminal, or as Markdown for a pull request."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence

from puppi.data.json_text import Json
from puppi.state.statuses import UNSUCCESSFUL
from puppi_cli.output import count, indented, named, sample_lines, say, table, tally
from puppi_cli.terminal import printable

# GitHub refuses a comment of over 65,536 characters.
_MAX_MARKDOWN = 60_000
_MAX_LISTED, _MAX_CELL = 20, 100
_TITLES = ("asset", "rows", "added", "removed", "changed", "columns")


def print_changes(report: Json) -> None:
    say(f"\n{headline(report, str)}")
    if report["diffs"]:
        say()
        table(_TITLES, [_line(each, str) for each in report["diffs"]], styled=False)
    for each in report["diffs"]:
        titles, rows = sample_lines(each["samples"])
        if rows or each["by_column"]:
            say(f"\n{each['asset']}{_by_column(each, str)}")
        if rows:
            table(["", *titles], rows, styled=False)
    for sentence, items in remarks(report, str):
        say("\n".join(["", sentence, *map(indented, items)]))


def markdown(report: Json) -> str:
    """Write a report in which users' text is only ever code. It quotes no error, which may hold a row."""
    run = report["run"]
    blocks = [
        f"### Preview {_code(report['preview'])} of {_code(report['base'])}: {run['status']}",
        f"Run {run['id']}: {tally(run) or 'nothing to build'}. {headline(report, _code)}",
    ]
    blocks += ["\n".join(f"- {line}" for line in _some(faults))] if (faults := list(_faults(run))) else []
    if report["diffs"]:
        blocks.append(_grid(_TITLES, [_line(each, _code) for each in report["diffs"]]))
    blocks += ["\n".join([sentence, "", *(f"- {i}" for i in items)]) for sentence, items in remarks(report, _code)]
    for each in report["diffs"]:
        titles, rows = sample_lines(each["samples"])
        if rows or each["by_column"]:
            blocks.append(f"{_code(each['asset'])}{_by_column(each, _code)}")
        if rows:
            blocks.append(_grid(["", *map(_code, titles)], [[row[0], *map(_code, row[1:])] for row in rows]))
    text = "\n\n".join(block.strip() for block in blocks)
    if len(text) > _MAX_MARKDOWN:
        text = text[: text.rindex("\n", 0, _MAX_MARKDOWN)] + "\n\nThe rest is left out, since it is too long."
    return text + "\n"


def headline(report: Json, text: Callable[[str], str]) -> str:
    number, base, unbuilt = len(report["diffs"]), text(report["base"]), len(report["unbuilt"])
    found = f"The rows of {count(number, 'asset')} differ from those of {base}."
    if unbuilt:
        return f"{count(unbuilt, 'asset')} could not be compared with {base}." + f" {found}" * bool(number)
    return found if number else f"No rows differ from those of {base}."


def cautions(report: Json, text: Callable[[str], str] = str) -> list[str]:
    """Say what will need attention in the base once a preview is promoted."""

    def worded(each: Json) -> str:
        key = each["asset"]
        if each["kind"] == "append_refused":
            return (
                f"{text(key)} will fail, since its upstream is rebuilt and appending would double rows. Give it "
                f"another target, or empty that and deliver again with {text(f'puppi run {key} --full-refresh')}."
            )
        command = text(f"puppi run {key}+ --from {each['from']} --to {each['to']}")
        return f"{text(key)} keeps the earlier rows of {count(each['periods'], 'closed period')}. Use {command}."

    return list(map(worded, report["cautions"]))


def _line(found: Json, text: Callable[[str], str]) -> list[str]:
    rows, columns = found["rows"], found["columns"]
    changes = [
        *(f"+{text(name)}" for name in columns["added"]),
        *(f"-{text(name)}" for name in columns["removed"]),
        *(f"{text(each['name'])} from {text(each['from'])} to {text(each['to'])}" for each in columns["changed"]),
    ]
    return [
        text(found["asset"]) + " (new)" * found["new"],
        f"{rows['from']:,} to {rows['to']:,}" if rows["from"] != rows["to"] and not found["new"] else f"{rows['to']:,}",
        f"{found['added']:,}",
        f"{found['removed']:,}",
        f"{found['changed']:,}" if found["key"] else "",
        ", ".join(_some(changes)),
    ]


def _by_column(found: Json, text: Callable[[str], str]) -> str:
    changes = [text(name) + (f" in {count(n, 'row')}" if n else "") for name, n in found["by_column"].items()]
    return f" has other values of {', '.join(_some(changes))}." if changes else ":"


def _faults(run: Json) -> Iterator[str]:
    for attempt in run["attempts"]:
        name, failed = _code(named(attempt["asset"], None)), [c for c in attempt["checks"] if not c["passed"]]
        checks = ", ".join(_code(check["name"]) for check in failed)
        if attempt["status"] in UNSUCCESSFUL:
            yield f"{name}: **{attempt['status']}**" + f", by {checks}" * bool(checks)
        elif checks:
            yield f"{name}: a warning from {checks}"


def remarks(report: Json, text: Callable[[str], str]) -> Iterator[tuple[str, list[str]]]:
    """Yield each further sentence of a report, with the items that it introduces."""
    base, name = text(report["base"]), report["preview"]
    delivering = [
        f"{text(each['asset'])}: {each['write']} on {text(each['connection'])}, since "
        + (f"the rows of {text(each['from'])} differ" if each["why"] == "rows" else f"it is {each['why']}")
        for each in report["destinations"]
    ]
    sections = {
        "These are not built here, so their rows were not compared:": list(map(text, report["unbuilt"])),
        "Nothing was delivered. After a promotion, these destinations would deliver:": delivering,
        "After a promotion, these will need your attention:": cautions(report, text),
        "Renamed:": [f"{text(each['from'])} to {text(each['to'])}" for each in report["renamed"]],
        "No longer declared:": list(map(text, report["retired"])),
        f"These have moved in {base} since the preview began. {text(f'puppi preview {name} --refresh')} catches up:": [
            text(key) for key in report["behind"]
        ],
    }
    return ((sentence, _some(items)) for sentence, items in sections.items() if items)


def _some(items: Sequence[str]) -> list[str]:
    return [*items[:_MAX_LISTED], *[f"and {len(items) - _MAX_LISTED:,} more"] * (len(items) > _MAX_LISTED)]


def _grid(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (titles, ["---"] * len(titles), *rows))


def _code(text: str) -> str:
    """Write text as code, in which nothing is a link, a mention or markup."""
    text = printable(text if len(text) <= _MAX_CELL else f"{text[: _MAX_CELL - 3]}...").replace("\n", "\\n")
    if re.fullmatch(r"[\w./,+-]([\w ./,:+-]*[\w./,+-])?", text):
        return f"`{text}`"
    return "<code>" + re.sub(r"[^\w ,/-]|_", lambda match: f"&#{ord(match[0])};", text) + "</code>"
