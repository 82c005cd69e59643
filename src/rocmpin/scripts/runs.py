"""What a script comes down to: for each way through it, the steps that build one environment."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from rocmpin.scripts.commands import PipCommand
from rocmpin.scripts.words import SCRIPT_DIRECTORY, UNKNOWN
from rocmpin.target import Platform


class Step(NamedTuple):
    """A pip command, in its circumstances."""

    command: PipCommand
    whereabouts: Whereabouts
    modules: tuple[str, ...] = ()
    guard: Platform | None = None
    """The platform that a condition or a heading above it names."""
    is_conditional: bool = False
    quotes_taken: str = ""
    """The quotes that it stands in, as after `bash -c`."""


class BlindSpot(Enum):
    """Packages may have been installed here that no step shows."""

    UNSEEN = auto()
    """By another tool, or in a way that cannot be worked out."""
    PREPARED = auto()
    """Another script ran, or an older environment was entered. It is no reason to doubt what a command spells out."""
    SKIPPED = auto()
    """Another way through the script installs something here, and a script skips what it finds already done."""


class Run(NamedTuple):
    steps: tuple[Step | BlindSpot, ...] = ()
    image: str | None = None
    modules: tuple[str, ...] = ()
    python: str | None = None
    platform: Platform | None = None
    """The one that its job or stage is named for, or `OTHER` if it took another platform's branch."""
    is_own_environment: bool = False
    """The script made it, so it has nothing of the image's or a module's."""
    tests_release: bool = False
    """It took a branch for some ROCm release, which need not be that of its image or module."""
    is_linux: bool = True

    @property
    def commands(self) -> list[Step]:
        return [step for step in self.steps if isinstance(step, Step)]


# Which file of the repository a path in a script means.


class Whereabouts(NamedTuple):
    """All that a script has done so far to give a path its meaning."""

    directory: str = "."
    """Absolute in an image. Otherwise it starts from wherever the script is run."""
    copies: tuple[tuple[str, str], ...] = ()
    """What has been copied into the image, and where to."""
    previous: str = UNKNOWN
    """The directory before the last change."""
    overwritten: frozenset[str] = frozenset()

    def after_cd(self, directory: str) -> Whereabouts:
        """`-` goes back."""
        return self._replace(
            directory=self.previous if directory == "-" else self._from_here(directory), previous=self.directory
        )

    def after_writing(self, path: str) -> Whereabouts:
        return self._replace(overwritten=self.overwritten | {posixpath.basename(path)})

    def after_copy(self, sources: Sequence[str], destination: str) -> Whereabouts:
        return self._replace(copies=(*self.copies, *((source, self._from_here(destination)) for source in sources)))

    def _from_here(self, path: str) -> str:
        if UNKNOWN in path or path.startswith("~"):
            return UNKNOWN
        if path.startswith((SCRIPT_DIRECTORY, "/")):
            return posixpath.normpath(path.replace(SCRIPT_DIRECTORY, "."))
        return UNKNOWN if self.directory == UNKNOWN else posixpath.normpath(posixpath.join(self.directory, path))

    def find(self, path: str, script: Path, root: Path) -> Path | None:
        """No script says where it is run or built from, so each directory from its own up to `root` is tried."""
        path, top = self._from_here(path), Path(os.path.realpath(root))
        if path == UNKNOWN or posixpath.basename(path) in self.overwritten:
            return None
        for candidate in self._in_checkout(path):
            for start in _directories_above(script, top):
                found = Path(os.path.normpath(start / candidate))
                if os.path.isfile(found) and Path(os.path.realpath(found)).is_relative_to(top):
                    return found
        return None

    def _in_checkout(self, path: str) -> Iterator[str]:
        for source, destination in reversed(self.copies):
            yield from _origins(path, source.lstrip("/") or ".", destination)
        if not path.startswith("/"):
            yield path


def _origins(path: str, source: str, destination: str) -> Iterator[str]:
    """What the path was before a copy. Whether `source` is a file or a directory is left to the disk to say."""
    inside = destination.rstrip("/") + "/"
    if path == destination:
        yield source
    elif path.startswith(inside):
        rest = path.removeprefix(inside)
        if fnmatchcase(rest, posixpath.basename(source)):
            yield posixpath.join(posixpath.dirname(source), rest)
        yield posixpath.join(source, rest)


def _directories_above(script: Path, top: Path) -> Iterator[Path]:
    directory = script.parent
    yield directory
    while top in Path(os.path.realpath(directory)).parents:
        directory = directory / ".."
        yield directory
