"""The time of a framework's release, and the order that it puts a library's releases in."""

from __future__ import annotations

import datetime
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from packaging.version import Version

from rocmpin.resolve.catalog import Artifact

_STALE_AFTER = datetime.timedelta(days=365)


class Era(NamedTuple):
    released: datetime.date
    """When the framework came out."""
    end: datetime.date
    """The last day on which a library still counts as being of its time."""

    def is_before(self, file: Artifact) -> bool:
        return file.day is not None and file.day > self.end

    def is_long_after(self, file: Artifact) -> bool:
        return file.day is not None and self.released - file.day > _STALE_AFTER

    def ordered(self, files: Sequence[Artifact]) -> list[Artifact]:
        """`files` come newest first. Those of the era stay so, and the later ones follow, oldest first.

        A library can be too old as well. So stale ones are the last resort, even if the library then lay dormant
        through the whole era: it is the release that woke it up that knows this framework.
        """
        later = [file for file in reversed(files) if self.is_before(file)]
        earlier = [file for file in files if not self.is_before(file)]
        recent = [file for file in earlier if not self.is_long_after(file)]
        stale = [file for file in earlier if self.is_long_after(file)]
        return [*recent, *later, *stale]


class Holds(NamedTuple):
    """What a search for older libraries is told about the answer that it is to improve on."""

    eras: Mapping[str, Era]
    """For each package that is held back."""
    floors: Mapping[str, Version]
    """The versions that are being upgraded from, which an upgrade must not fall below."""
    sdists: frozenset[str]
    """The addresses of that answer's sdists. An older library is never worth another."""

    def ordered(self, name: str, files: Sequence[Artifact]) -> list[Artifact]:
        """`files` are the best of each matching release, in the order that they would have otherwise."""
        if name not in self.eras:
            # To step over an sdist would be to take a far older wheel.
            return list(takewhile(lambda file: file.is_wheel or file.url in self.sdists, files))
        floor = self.floors.get(name)
        wheels = [file for file in files if file.is_wheel]
        backwards = [file for file in wheels if floor and file.version < floor]
        return [*self.eras[name].ordered(wheels[: len(wheels) - len(backwards)]), *backwards]
