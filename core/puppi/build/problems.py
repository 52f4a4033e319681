"""The collection of all that is wrong with a project, so that one build reports it all."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import attrs

from puppi.errors import PuppiError


@attrs.define
class Problems:
    """The errors and warnings of one build, each with its location."""

    errors: list[str] = attrs.field(factory=list)
    warnings: list[str] = attrs.field(factory=list)
    # Those of the warnings that a failed build shows too, since they belong to one list with a generator's errors.
    generated_warnings: list[str] = attrs.field(factory=list)

    def error(self, location: str, message: str) -> None:
        if (line := f"{location}: {message}") not in self.errors:
            self.errors.append(line)

    def warn(self, location: str, message: str) -> None:
        self.warnings.append(f"{location}: {message}")

    @contextlib.contextmanager
    def at(self, location: str, subject: str = "") -> Iterator[None]:
        """Note a `PuppiError` from the block, and go on after it."""
        try:
            yield
        except PuppiError as error:
            self.error(location, f"{subject}: {error}" if subject else str(error))

    def stop_if_any(self) -> None:
        if self.errors:
            count = f"{len(self.errors)} problem{'s' * (len(self.errors) > 1)}"
            warned = [f"Warning: {each}" for each in self.generated_warnings]
            raise PuppiError("\n".join(["\n  ".join([f"The build found {count}:", *self.errors]), *warned]))
