"""How far a version is from what a requirement asks for."""

from __future__ import annotations

import contextlib
from itertools import zip_longest

from packaging.version import InvalidVersion, Version

from rocmpin.model import Requirement

Distance = tuple[int, ...]
_PARTS = 3


def bounds_of(requirement: Requirement) -> list[Version]:
    bounds = []
    for clause in requirement.specifier:
        with contextlib.suppress(InvalidVersion):  # `===` takes any text
            bounds.append(Version(clause.version.removesuffix(".*")))
    return bounds


def distance(requirement: Requirement, version: Version) -> Distance:
    """Less is nearer, and nothing is nearer than a version that is allowed."""
    if requirement.allows(version):
        return ()
    return min((_between(bound, version) for bound in bounds_of(requirement)), default=())


def _between(bound: Version, version: Version) -> Distance:
    """The first part that differs decides. In another series, its latest release is the one to have."""
    wanted, found = _padded(bound), _padded(version)
    for place in range(_PARTS):
        if gap := abs(wanted[place] - found[place]):
            is_older = found < wanted
            rest = [-part for part in found[place + 1 :]]
            if place == 0 and not is_older:
                rest[0] = found[1]  # of a later major release, the first series is the nearest
            return (_PARTS - place, gap, is_older, *rest)
    return (0,)


def _padded(version: Version) -> list[int]:
    return [part for part, _ in zip_longest(version.release[:_PARTS], range(_PARTS), fillvalue=0)]
