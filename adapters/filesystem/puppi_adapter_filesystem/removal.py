"""Removes rows from a shared dataset, by writing a new edition of each file that holds any."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from puppi.plugin import COMMIT, Commits, in_commits, same_key
from puppi_adapter_filesystem.duck import DuckSession
from puppi_adapter_filesystem.pieces import Piece, piece_name


def new_editions(
    duck: DuckSession, files: dict[Piece, str], keep: Commits, rows: str, on: Sequence[str]
) -> Iterator[tuple[Piece, str, str]]:
    """Yield each piece that holds one of `rows` or a commit outside `keep`, with its next name and its rows then.

    `files` has the `from` item of each piece.
    """
    for piece, file in files.items():
        own = f"select * from ({rows}) r where {COMMIT.name} between {piece.low} and {piece.high}"
        stays = f"{in_commits(keep)} and not exists (select 1 from ({own}) r where {same_key(on, 'r', 'p')})"
        if duck.execute(f"select 1 from {file} p where not ({stays}) limit 1"):
            yield piece, piece_name((piece.low, piece.high), piece.edition + 1), f"select * from {file} p where {stays}"
