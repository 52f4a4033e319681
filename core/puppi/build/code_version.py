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
from puppi.build.libraries import is_outside_site_packages
from puppi.build.sources import Sources
from puppi.build.syntax import Trees


def code_version(parts: Iterable[Any], sources: Sources, trees: Trees) -> str:
    """Hash some values by the walk alone."""
    return _hash(Walker(sources, trees, is_outside_site_packages).text(list(parts)))


class Pipeline:
    """What the fingerprints of one build share. Make it once every declaration has been walked."""

    def __init__(self, sources: Sources, trees: Trees, reads: Reads, producers: Sequence[Any]) -> None:
        self.modules = Modules(sources, trees)
        self.loading = Loading(self.modules, reads, producers)
        self.cover = Cover(self.modules, self.loading, reads)


class Fingerprint:
    """The hashes of one declaration. `former` is that of 0.1.0, or None if that release could not build it.

    `complete` is a second step, taken after all the declarations are walked. It may import more of the project, which
    would change what the next walk finds.
    """

    def __init__(self, parts: Iterable[Any], sources: Sources, trees: Trees) -> None:
        self._parts, self._sources = list(parts), sources
        self._as_formerly, self._left_project = True, False
        self._walker, self._text = Walker(sources, trees, self._reads), ""
        self.former: str | None = None
        try:
            self._text = self._walker.text(self._parts)
            self.former = _hash(self._text)
        except Exception:
            if not self._left_project:
                raise
        self._as_formerly = False
        if self._left_project:
            self._walker = Walker(sources, trees, self._reads)
            self._text = self._walker.text(self._parts)

    def _reads(self, file: str) -> bool:
        if self._sources.own(file):
            return True
        # 0.1.0 walked into any library that was not in site-packages.
        entered = self._as_formerly and is_outside_site_packages(file)
        self._left_project |= entered
        return entered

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
