"""The types of the dependency graph: dependencies, the candidates that can meet them, and the keys that join the two.

Beside real packages there are virtual ones, chiefly these two. A family's *set* makes its members agree. An *exclusion*
forbids some packages to be there all at once; unlike a dependency between them, it brings in none.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from rocmpin.matrix import Family, Origin, Source
from rocmpin.model import Distribution, Finding, Requirement
from rocmpin.resolve.catalog import Artifact
from rocmpin.resolve.sets import BuildSet


class KeyKind(IntEnum):
    """What a key stands for. All but `PACKAGE` are virtual."""

    SET = 0
    EXCLUSION = 1
    OBSTACLE = 2
    PACKAGE = 3


class Key(NamedTuple):
    """What resolvelib chooses one candidate for."""

    kind: KeyKind
    name: str
    """The name, which for a package is its slot, so that distributions which exclude each other share a key."""
    extras: tuple[str, ...] = ()

    @property
    def is_virtual(self) -> bool:
        return self.kind is not KeyKind.PACKAGE

    @property
    def base(self) -> Key:
        """The key of the same package without extras."""
        return Key(self.kind, self.name) if self.extras else self


class Exclusion(NamedTuple):
    """Parties that must not all be there. Its candidates say which one stays away."""

    key: Key
    parties: int
    rule: str | None = None
    """The id of its rule, or None if it keeps apart sets that were found to clash."""


# Candidates. resolvelib tells them apart by identity, so there is one object for each.


@dataclass(eq=False)
class PackageCandidate:
    """One build of a package."""

    key: Key
    dist: Distribution
    artifact: Artifact | None = None
    """Its file. That is filled in late for a build that the matrix names, so that a refusal needs no network."""
    present: bool = False
    """Whether it is installed or locked already, so that there is no file to find."""


@dataclass(eq=False)
class ExtrasCandidate:
    """A build with some of its extras, which as in pip depends on the plain build."""

    key: Key
    base: PackageCandidate


@dataclass(eq=False)
class SetCandidate:
    """One of a family's sets."""

    key: Key
    build_set: BuildSet


@dataclass(eq=False)
class AbsentParty:
    """A way to satisfy an exclusion: the party with this number stays away."""

    key: Key
    party: int


Candidate = PackageCandidate | ExtrasCandidate | SetCandidate | AbsentParty
Pins = Mapping[Key, Candidate]


def package_of(candidate: Candidate | None) -> PackageCandidate | None:
    """The build behind a candidate, or None for a virtual one."""
    if isinstance(candidate, ExtrasCandidate):
        return candidate.base
    return candidate if isinstance(candidate, PackageCandidate) else None


# Dependencies. They too go by identity, which makes it cheap to remember what meets them.


@dataclass(eq=False)
class OnPackage:
    """A dependency on a real package."""

    key: Key
    requirement: Requirement
    origin: Origin | None = None
    """The only source that may supply it."""
    any_name: bool = False
    """Whether any distribution that fills the slot will do."""
    exactly: PackageCandidate | None = None
    """The only candidate that will do, if there is just one."""

    def accepts(self, candidate: Candidate) -> bool:
        if self.exactly:
            return candidate is self.exactly
        package = package_of(candidate)
        if package is None or not (self.any_name or package.dist.name == self.requirement.name):
            return False
        return self.requirement.is_met_by(package.dist)


@dataclass(eq=False)
class OnSet:
    """A dependency on a set of this family that suits the parent."""

    family: Family
    suits: Callable[[BuildSet], bool] = lambda build_set: True

    @property
    def key(self) -> Key:
        return Key(KeyKind.SET, self.family.name)

    def accepts(self, candidate: Candidate) -> bool:
        return isinstance(candidate, SetCandidate) and self.suits(candidate.build_set)


@dataclass(eq=False)
class PartyPresent:
    """A dependency that says that its parent is a party to an exclusion, so that another party must stay away."""

    exclusion: Exclusion
    party: int

    @property
    def key(self) -> Key:
        return self.exclusion.key

    def accepts(self, candidate: Candidate) -> bool:
        return isinstance(candidate, AbsentParty) and candidate.party != self.party


@dataclass(eq=False)
class Obstacle:
    """A dependency that nothing meets. It rules its parent out, and carries the reason to the refusal."""

    key: Key
    finding: Finding

    @classmethod
    def of(cls, package: PackageCandidate, finding: Finding) -> Obstacle:
        return cls(Key(KeyKind.OBSTACLE, str(package.dist)), finding)

    def accepts(self, candidate: Candidate) -> bool:
        return False


Dependency = OnPackage | OnSet | PartyPresent | Obstacle


class StackReached(Exception):
    """Raised when a search meets an add-on that brings its own framework, to start again with a build of it chosen."""

    def __init__(self, requirement: Requirement, source: Source) -> None:
        self.requirement, self.source = requirement, source
