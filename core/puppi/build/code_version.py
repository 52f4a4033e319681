"""`code_version`: a hash of everything that a producer and its checks reach."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

from puppi.build.fingerprint.cover import Cover, Fallback, Reach
from puppi.build.fingerprint.findings import Findings
from puppi.build.fingerprint.gaps import Gaps
from puppi.build.fingerprint.loading import Loading
from puppi.build.fingerprint.modules import Modules
from puppi.build.fingerprint.reads import Reads
from puppi.build.fingerprint.walker import Walker
from puppi.build.libraries import is_outside_site_packages, is_user_code
from puppi.build.sources import Sources
from puppi.build.syntax import Trees

# A step in a user's own package costs 1, and one in an installed library more.
_MAX_COST, _LIBRARY_COST = 4_000, 5


def code_version(parts: Iterable[Any], sources: Sources, trees: Trees) -> str:
    """Hash some values by the walk alone."""
    return _hash(Walker(sources, trees, is_outside_site_packages).text(list(parts)))


class Pipeline:
    """What the fingerprints of one build share. Make it once every declaration has been walked."""

    def __init__(self, sources: Sources, trees: Trees, reads: Reads, producers: Sequence[Any]) -> None:
        self.modules = Modules(sources, trees)
        self.loading = Loading(self.modules, reads, producers)
        self.cover = Cover(self.modules, self.loading, reads)


class _FormerRule:
    """The files that 0.1.0 read: any outside `site-packages`. Into a library such as pandas, that walk takes a minute.

    So it is given up after some steps. `given_up` holds the files at which other walks of the build began to do so.
    """

    def __init__(self, sources: Sources, given_up: set[str]) -> None:
        self._sources, self._given_up = sources, given_up
        self.active, self.cost = True, 0
        self._first = ""

    def reads(self, file: str) -> bool:
        if self._sources.own(file):
            return True
        if not self.active or not is_outside_site_packages(file):
            return False
        self._first = self._first or file
        self.cost += _MAX_COST if self._first in self._given_up else 1 if is_user_code(file) else _LIBRARY_COST
        if self.cost >= _MAX_COST:
            self._given_up.add(self._first)
            raise RecursionError
        return True


class Fingerprint:
    """The hashes of one declaration. `former` is that of 0.1.0, or None if that walked through a large library.

    `complete` is a second step, taken after all the declarations are walked. It may import more of the project, which
    would change what the next walk finds.
    """

    def __init__(self, parts: Sequence[Any], sources: Sources, trees: Trees, given_up: set[str]) -> None:
        rule = _FormerRule(sources, given_up)
        self._walker = Walker(sources, trees, rule.reads)
        self.former: str | None = None
        try:
            self._text = self._walker.text(list(parts))
            self.former = _hash(self._text) if rule.cost < _MAX_COST else None
        except Exception:
            if not rule.cost:
                raise
        rule.active = False
        if rule.cost:
            self._walker = Walker(sources, trees, rule.reads)
            self._text = self._walker.text(list(parts))

    def complete(self, pipeline: Pipeline, declared_in: Sequence[str], more: Sequence[Any]) -> tuple[str, str | None]:
        """Return the `code_version`, and a note if it fell back. `more` is other code that the producer runs."""
        found = Findings(self._walker, pipeline.modules, pipeline.loading, declared_in)
        try:
            found.texts += map(self._walker.text, more)
            Gaps(found).examine()
        except Exception:
            # A user's object may do anything when it is looked at.
            found.texts, found.fallbacks = [], [Fallback(Reach.BUNDLE, (), "it reaches a value that cannot be read")]
        cover, note = pipeline.cover.of(found.fallbacks) if found.fallbacks else ("", None)
        return _hash("\n".join(filter(None, [self._text, *found.texts, cover]))), note


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
