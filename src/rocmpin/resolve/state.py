"""The state of a search: all that it is given besides the user's request."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple

from packaging.version import Version

from rocmpin.matrix import Family, Origin
from rocmpin.model import Distribution, Requirement
from rocmpin.resolve.catalog import Artifact
from rocmpin.resolve.listed_sets import Members

A_YEAR = 2000
"""A major version from this on is a year, and says nothing of what the release breaks."""
_STALE_AFTER = datetime.timedelta(days=365)


class Facts(NamedTuple):
    """What earlier searches for the same request have shown. Each of these shows only in a whole answer."""

    absent: frozenset[str] = frozenset()
    """Packages that a rule's `unless` names, and that the request does not bring."""
    original_requirements: tuple[Requirement, ...] = ()
    """What libraries require of a family that a bare `--override` has unpinned. Its set stays near to these."""
    families: tuple[Family, ...] = ()
    """The families that the request reaches through a library. Their sets are then decided first."""
    heed_soft_rules: bool = True
    """Whether rules of severity `unknown` steer too. They do until one stands in the way of every answer."""
    clashes: tuple[tuple[Members, ...], ...] = ()
    """Sets of different families that cannot be there together."""
    protected: frozenset[str] = frozenset()
    """Installed packages that nobody asked for and that must keep working."""
    reached: frozenset[str] = frozenset()
    """The packages that the request itself leads to."""
    extras: Mapping[str, frozenset[str]] = {}
    """The extras of installed packages that are in use, and that an answer would have broken."""
    searches: int = 0
    """The number of searches that it took to learn these facts."""


class Unlisted(NamedTuple):
    """Builds that the sources offer beyond the matrix's rows."""

    sets: tuple[Members, ...] = ()
    add_ons: tuple[tuple[str, Origin], ...] = ()
    """Each add-on's name, with an origin that has builds of it."""

    def joined(self, other: Unlisted) -> Unlisted:
        return Unlisted((*self.sets, *other.sets), (*self.add_ons, *other.add_ons))


@dataclass(frozen=True)
class SearchState:
    """What the resolver has learnt, has chosen and is trying. The first search starts with none of it."""

    facts: Facts = field(default_factory=Facts)

    # Choices, which the resolver makes in turn until one gives an answer.
    stack: Mapping[str, Distribution] | None = None
    """An add-on that brings its own framework and the builds that it pins, by slot. None until one is reached."""
    unlisted: Unlisted = field(default_factory=Unlisted)
    """The builds that were found on the sources. There are none until the listed builds have been refused."""

    # Restrictions, which an improvement tries.
    minimums_kept: frozenset[str] = frozenset()
    """The packages whose minimum versions hold, whatever an override says."""
    cutoffs: LibraryCutoffs | None = None
    """The order for the releases of libraries that are held back to their framework's time."""
    moving: frozenset[str] = frozenset()
    """The packages that are chosen again. Those that are installed join the search, even if nothing asks for them."""

    def without_facts(self) -> SearchState:
        """The state to start again from. What was learnt under one choice or restriction may not hold under another."""
        return replace(self, facts=Facts())


INITIAL = SearchState()


class Cutoff(NamedTuple):
    """The time of a framework's release, which puts a library's releases in an order of preference."""

    released: datetime.date
    """The day on which the framework came out."""
    end: datetime.date
    """The last day on which a library still counts as being of its time."""

    def is_too_new(self, file: Artifact) -> bool:
        """Whether the file was uploaded after the cutoff."""
        return file.day is not None and file.day > self.end

    def is_stale(self, file: Artifact) -> bool:
        """Whether the file is stale: over a year older than the framework."""
        return file.day is not None and self.released - file.day > _STALE_AFTER

    def ordered(self, files: Sequence[Artifact]) -> list[Artifact]:
        """Reorder files that come newest first: those up to the cutoff stay so, and later ones follow, oldest first.

        A library can be too old as well. So stale files are the last resort, even if the library then lay dormant until
        after the cutoff: it is the release that woke it up that knows this framework.
        """
        later = [file for file in reversed(files) if self.is_too_new(file)]
        earlier = [file for file in files if not self.is_too_new(file)]
        recent = [file for file in earlier if not self.is_stale(file)]
        stale = [file for file in earlier if self.is_stale(file)]
        return [*recent, *later, *stale]


class LibraryCutoffs(NamedTuple):
    """The date cutoff and the lowest version of each library, for a search that prefers older releases."""

    by_name: Mapping[str, Cutoff]
    """The cutoff of each package that is held back."""
    floors: Mapping[str, Version]
    """The versions not to fall below: those that are being upgraded from, and the oldest that a service accepts."""
    sdists: frozenset[str]
    """The URLs of that answer's sdists. An older library is never worth another."""
    for_others: Cutoff | None = None
    """The cutoff of every other package that is not `exempt`."""
    exempt: frozenset[str] = frozenset()
    series_known_on: datetime.date = datetime.date.max
    """The day after which those others' releases are wanted for their bug fixes alone."""

    def ordered(self, name: str, files: Sequence[Artifact], releases: Iterable[Artifact]) -> list[Artifact]:
        """Reorder a package's files, which are the best of each matching release in their usual order.

        `releases` also has those that match and cannot be had, being sdists.
        """
        is_usually_a_wheel = bool(files) and files[0].is_wheel
        cutoff = self.by_name.get(name) or (self.for_others if is_usually_a_wheel and name not in self.exempt else None)
        if cutoff is None:
            return self._up_to_a_new_sdist(files)
        floor = self._floor(name, cutoff, releases)
        wheels = [file for file in files if file.is_wheel]
        backwards = [file for file in wheels if floor and file.version < floor]
        ordered = cutoff.ordered(wheels[: len(wheels) - len(backwards)])
        if name not in self.by_name:
            ordered = _patches_first(_known_series_first(ordered, self.series_known_on))
        return [*ordered, *backwards]

    def exempting(self, names: Iterable[str]) -> LibraryCutoffs:
        return self._replace(exempt=self.exempt.union(names))

    def _up_to_a_new_sdist(self, files: Sequence[Artifact]) -> list[Artifact]:
        """Return the files before the first sdist that the answer lacked. To step over it is to go far back."""
        usable = list(takewhile(lambda file: file.is_wheel or file.url in self.sdists, files))
        # With no candidate, what requires it would go back instead. A refusal names that.
        return usable or (list(files[:1]) if self.for_others else [])

    def _floor(self, name: str, cutoff: Cutoff, releases: Iterable[Artifact]) -> Version | None:
        """Return the lowest version to prefer. A wheel that an sdist had superseded by then is not of that time."""
        sdists = [file for file in releases if not (file.is_wheel or cutoff.is_too_new(file))]
        series = [Version(f"{file.version.major}.{file.version.minor}") for file in sdists]
        return max(filter(None, [*series, self.floors.get(name)]), default=None)


def _known_series_first(files: Sequence[Artifact], day: datetime.date) -> list[Artifact]:
    """Put last the series that began after this day, and the major versions last of all."""
    known = max((file.version for file in files if file.day and file.day <= day), default=None)
    if known is None or known.major >= A_YEAR:
        return list(files)

    def lateness(file: Artifact) -> tuple[bool, bool]:
        return file.version.major > known.major, (file.version.major, file.version.minor) > (known.major, known.minor)

    return sorted(files, key=lateness)


def _patches_first(files: Sequence[Artifact]) -> list[Artifact]:
    """Put the later patch releases of the first file before it. From 1.0 on, those only fix its bugs."""
    if not files or files[0].version.major == 0:
        return list(files)
    series = [file for file in files if file.version.release[:2] == files[0].version.release[:2]]
    others = [file for file in files if file.version.release[:2] != files[0].version.release[:2]]
    return [*sorted(series, key=lambda file: file.version, reverse=True), *others]
