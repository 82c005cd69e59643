"""What became of a project's own lock, and what its code needs of a package."""

from __future__ import annotations

from typing import NamedTuple

from packaging.version import Version

from rocmpin.model import Finding, Location, Requirement, Severity
from rocmpin.text import counted, join_first, join_words


class MovedPin(NamedTuple):
    """A pin whose version has changed."""

    name: str
    old: Version
    new: Version

    def __str__(self) -> str:
        return f"{self.name} {self.old} -> {self.new}"


class LockFollowed(NamedTuple):
    """How many of a lock's pins are kept, and which have moved."""

    lock: str
    kept: int
    moved: tuple[MovedPin, ...]
    goes_back: str | None
    """The framework that is of an older series than the project was locked with."""

    def describe(self, subject: str) -> str:
        moves = f", and moving {join_words(self.moved)}" if self.moved else ""
        risk = f"; the project may use what only a newer {self.goes_back} has" if self.goes_back else ""
        return f"keeping {counted(self.kept, 'pin')} of {self.lock}{moves}{risk}"

    @property
    def fix(self) -> str:
        return "if it fails, use a newer ROCm; `rocmpin matrix show` says which has what" if self.goes_back else ""


class LockIsStale(NamedTuple):
    """The project has requirements that its lock does not meet."""

    lock: str
    unmet: tuple[Requirement, ...]

    def describe(self, subject: str) -> str:
        return (
            f"{self.lock} is out of date, as it does not meet {join_first(self.unmet)}, so its pins are only preferred"
        )


class LockedReleasesGone(NamedTuple):
    """The index has no file of some releases that a lock pins."""

    lock: str
    pins: tuple[Requirement, ...]

    def describe(self, subject: str) -> str:
        return f"{self.lock} has {join_words(self.pins)}, which the index does not, so another release is taken"

    @property
    def fix(self) -> str:
        return "check that it is the same project, or name the index that has it"


class Use(NamedTuple):
    """A place where code uses a name that only some releases of a package have."""

    name: str
    releases: Requirement
    """The releases that have it."""
    location: Location

    def __str__(self) -> str:
        return f"{self.name} ({self.location})"


class NamesLacking(NamedTuple):
    """The planned release of a package lacks names that the code uses."""

    uses: tuple[Use, ...]

    @property
    def bounds(self) -> list[Requirement]:
        return list(dict.fromkeys(use.releases for use in self.uses))

    def describe(self, subject: str) -> str:
        strictest = [
            bound
            for bound in self.bounds
            if not any(other != bound and other.specifier.is_subset(bound.specifier) for other in self.bounds)
        ]
        return f"the code uses {join_first(self.uses)}, which {subject} lacks; it needs {join_words(strictest)}"


class TakenForNames(NamedTuple):
    """Another release of a package is taken, which has names that the code uses."""

    instead_of: Version | None
    uses: tuple[Use, ...]

    def describe(self, subject: str) -> str:
        return f"taking {subject} instead of {self.instead_of}, which lacks {join_first(self.uses)}"


def warns_of_a_lacking_name(finding: Finding) -> bool:
    return finding.rule == "name-lacking" and finding.severity is Severity.WARNING
