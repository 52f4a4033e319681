"""A dataset's files. Each is named for the commits that it covers, so merging files changes no version."""

from __future__ import annotations

import bisect
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from puppi.plugin import Commits

WHOLE_COPY_FILE = "data.parquet"
_NAME = re.compile(r"(\d+)-(\d+)\.(?:(\d+)_)?\w+\.parquet")
_SMALL_BYTES, _MERGED_BYTES, _MERGED_FILES = 8_000_000, 64_000_000, 10_000


class Piece(NamedTuple):
    """One Parquet file of a dataset, which holds the commits from `low` to `high`."""

    low: int
    high: int
    name: str
    size: int
    # How many times it has been written again with fewer rows.
    edition: int = 0


def piece_name(commits: tuple[int, int] | None, edition: int = 0) -> str:
    unique = f"{edition}_" * bool(edition) + uuid.uuid4().hex[:12]
    return f"{commits[0]}-{commits[1]}.{unique}.parquet" if commits else WHOLE_COPY_FILE


def live_pieces(entries: Mapping[str, int]) -> list[Piece]:
    """List a dataset's pieces in commit order, without those that were merged into a wider one or written again."""
    found = [
        Piece(int(m[1]), int(m[2]), name, size, int(m[3] or 0))
        for name, size in entries.items()
        if (m := _NAME.fullmatch(name))
    ]
    live: list[Piece] = []
    for piece in sorted(found, key=lambda piece: (piece.low, -piece.high, -piece.edition, piece.size)):
        if not live or piece.high > live[-1].high:
            live.append(piece)
    return live


def touches(commits: Commits, low: int, high: int) -> bool:
    """Return whether any of `commits` lies in the range from `low` to `high`."""
    index = bisect.bisect_left(commits, low, key=lambda span: span[1])
    return low <= high and index < len(commits) and commits[index][0] <= high


def covering(pieces: Sequence[Piece], commits: Commits) -> list[Piece] | None:
    """Return the pieces that hold `commits`, or None if one is missing."""
    chosen = [piece for piece in pieces if touches(commits, piece.low, piece.high)]
    edges = [-1, *(edge for piece in chosen for edge in (piece.low, piece.high)), 2**63]
    gaps = zip(edges[::2], edges[1::2], strict=True)
    return None if any(touches(commits, after + 1, before - 1) for after, before in gaps) else chosen


def mergeable(pieces: Sequence[Piece], keep: Commits) -> Iterator[list[Piece]]:
    """Yield runs of small adjacent pieces. None spans a lost file, whose commits the merged name would claim."""
    run: list[Piece] = []
    size = 0
    for piece in pieces:
        if piece.size < _SMALL_BYTES and not touches(keep, piece.low, piece.high):
            continue
        full = size > _MERGED_BYTES or len(run) == _MERGED_FILES
        if run and (full or piece.size >= _SMALL_BYTES or touches(keep, run[-1].high + 1, piece.low - 1)):
            yield from [run] * (len(run) > 1)
            run, size = [], 0
        if piece.size < _SMALL_BYTES:
            run.append(piece)
            size += piece.size
    yield from [run] * (len(run) > 1)
