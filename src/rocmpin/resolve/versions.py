"""Versions against specifiers: those that match, found by bisection, and how near the others come."""

from __future__ import annotations

import contextlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from packaging.specifiers import Specifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from rocmpin.model import Requirement

# Find the versions that match a specifier, without trying each of a project's thousands.


_Number = tuple[int, tuple[int, ...]]
"""A version's epoch and release. Its pre-releases, post-releases and labels have the same, and sort next to it."""


def versions_matching(newest_first: Sequence[Version], specifier: SpecifierSet, *, pre: bool) -> Iterator[Version]:
    """As `specifier.filter` gives them. Bisection only narrows where it looks, so PEP 440 is left to `packaging`."""
    count = len(newest_first)

    def number_at(age: int) -> _Number:
        """`bisect` wants the oldest first."""
        version = newest_first[count - 1 - age]
        return _number(version.epoch, version.release)

    start, stop = 0, count
    for clause in specifier:
        lowest, highest = _bounds(clause)
        if lowest:
            start = bisect_left(range(count), lowest, start, stop, key=number_at)
        if highest:
            stop = bisect_right(range(count), highest, start, stop, key=number_at)
    within = map(newest_first.__getitem__, range(count - stop, count - start))
    return specifier.filter(within, prereleases=pre or None)


def _bounds(clause: Specifier) -> tuple[_Number | None, _Number | None]:
    """No version that the clause allows has a number outside these."""
    if clause.operator in ("!=", "==="):
        return None, None
    version = Version(clause.version.removesuffix(".*"))
    own = _number(version.epoch, version.release)
    if clause.operator == "~=":
        return own, _series_after(version.epoch, version.release[:-1])
    if clause.version.endswith(".*"):
        return own, _series_after(version.epoch, version.release)
    return None if "<" in clause.operator else own, None if ">" in clause.operator else own


def _series_after(epoch: int, series: tuple[int, ...]) -> _Number:
    return epoch, (*series[:-1], series[-1] + 1)


def _number(epoch: int, release: tuple[int, ...]) -> _Number:
    """Without closing zeros, as 1.0 is 1."""
    while release and release[-1] == 0:
        release = release[:-1]
    return epoch, release


# How far a version is from what a requirement asks for.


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
