"""Reasons that an index and its metadata give against a candidate or a file."""

from __future__ import annotations

import re
from typing import NamedTuple

from packaging.version import Version

from rocmpin.model import Distribution, Location
from rocmpin.reasons.builds import index_name
from rocmpin.target import DEFAULT_GLIBC, Release, Target
from rocmpin.text import join_words

# Why a candidate was rejected, or earns a warning


class NotOffered(NamedTuple):
    """The index has no file of the build for the target."""

    url: str | None
    target: Target
    by_hash: bool

    def describe(self, subject: str) -> str:
        hashed = " with the hash that was asked for" if self.by_hash else ""
        return f"{index_name(self.url)} offers no {subject} for {self.target}{hashed}"


class WheelForOtherTarget(NamedTuple):
    filename: str
    target: Target

    def describe(self, subject: str) -> str:
        return f"{self.filename} is not for {self.target}"


class SdistNotAllowed(NamedTuple):
    """The release would have to be built from its sdist, and `--allow-sdist` does not name it."""

    name: str
    version: Version
    filename: str
    needed_by: tuple[str, ...] = ()
    wheel: ForNewerGlibc | None = None
    """Why the same release's wheel was not taken, if it has one for this Python."""

    def __str__(self) -> str:
        return f"{self.filename} (for {join_words(self.needed_by)})" if self.needed_by else self.filename

    def describe(self, subject: str) -> str:
        wheel = f"; {self.wheel.describe(subject)}" if self.wheel else ""
        return f"{self} is a source archive, and building it would run its code{wheel}"

    @property
    def fix(self) -> str:
        return f"pass --allow-sdist {self.name}"


class SdistsNotAllowed(NamedTuple):
    """Several `SdistNotAllowed`, reported as one."""

    sdists: tuple[SdistNotAllowed, ...]

    def describe(self, subject: str) -> str:
        return f"{join_words(self.sdists)} are source archives, and building them would run their code"

    @property
    def fix(self) -> str:
        return "pass " + " ".join(f"--allow-sdist {sdist.name}" for sdist in self.sdists)


class InvalidMetadata(NamedTuple):
    fault: str

    def describe(self, subject: str) -> str:
        return f"{subject} has invalid metadata: {self.fault}"


class UnknownExtra(NamedTuple):
    """The user asked for extras that the package does not have."""

    extras: tuple[str, ...]

    def describe(self, subject: str) -> str:
        return f"{subject} has no extra {join_words(self.extras, 'or')}"


class UnknownExtraOfParent(NamedTuple):
    """A parent or a file asked for extras that the package does not have. The user may be unable to fix that."""

    extras: tuple[str, ...]
    parent: Distribution | Location

    def describe(self, subject: str) -> str:
        return f"{UnknownExtra(self.extras).describe(subject)}, which {self.parent} asks for"

    @property
    def fix(self) -> str:
        return "nothing, unless an import fails later: then add that package to the request"


class FileYanked(NamedTuple):
    explanation: str

    def describe(self, subject: str) -> str:
        why = f": {self.explanation}" if self.explanation else ""
        return f"{subject} was withdrawn (yanked){why}"


# Why a listed file was skipped, or could not be read


class ForOtherPlatform(NamedTuple):
    python: Release

    def describe(self, subject: str) -> str:
        return f"{subject} has no wheel for Python {self.python} on this platform"


class ForNewerGlibc(NamedTuple):
    needed: Release
    present: Release | None
    """The target's glibc, or None if nobody stated it and the default was assumed."""

    def describe(self, subject: str) -> str:
        target = f"the target machine has {self.present}" if self.present else f"{DEFAULT_GLIBC} was assumed"
        return f"the wheel of {subject} needs glibc {self.needed}, and {target}"

    @property
    def fix(self) -> str:
        if self.present:
            return f"use a machine or a container with glibc {self.needed} or later, or another release"
        return f"if `ldd --version` on the target machine says {self.needed} or later, pass that as --glibc"


class RequiresPython(NamedTuple):
    specifier: str

    def describe(self, subject: str) -> str:
        # "requires Python ==3.12" alone would read as no reason to refuse Python 3.12.1.
        series = re.fullmatch(r"==\s*(\d+\.\d+)", self.specifier)
        meaning = f", which is {series[1]}.0 and no later patch" if series else ""
        return f"{subject} requires Python {self.specifier}{meaning}"


class UploadedTooLate(NamedTuple):
    def describe(self, subject: str) -> str:
        return f"{subject} was uploaded after the date of --exclude-newer"


class CouldNotBeRead(NamedTuple):
    """A fetch error stopped the search for alternatives."""

    failure: str

    def describe(self, subject: str) -> str:
        return f"rocmpin could not look for a command that works, since it could not read {subject}: {self.failure}"
