"""Which packages of an answer build on a framework, and which others they move in step with. Metadata tells."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rocmpin.matrix import Family, Matrix, Part
from rocmpin.model import Distribution, Requirement, normalize
from rocmpin.resolve.catalog import Artifact, Catalog
from rocmpin.resolve.solution import Solution
from rocmpin.target import Target

_NAME = re.compile(r"[\w.-]*")
_EXTRA = re.compile(r"""\bextra\s*==\s*["']([^"']+)""")
_FOR_DEVELOPERS = re.compile(r"(^|-)(all$|ci$|dev|doc|test|lint|typ|bench|example|notebook|tutorial|quality)")
"""Many projects are tested beside a framework, or show it in their manual, and do not build on it."""


class Libraries:
    def __init__(self, matrix: Matrix, catalog: Catalog, target: Target, family: Family, solution: Solution) -> None:
        self._matrix, self._catalog, self._target, self._family = matrix, catalog, target, family
        self._dists = {dist.name: dist for dist in solution.dists}
        self._files = solution.artifacts
        self._members = {name for name in self._dists if matrix.family(name) is family}
        # numpy is the framework's own dependency, and so no library's to hold back.
        in_the_set = {name for name in self._members if matrix.part(name) is not Part.EXTENSION}
        governed = filter(matrix.governs, self._dists)
        self._exempt = self._with_dependencies(in_the_set).union(governed, family.keeps_current)
        self.names = self._with_dependents(self._members | set(filter(self._offers_it, self._dists))) - self._exempt
        """Of those that build on the framework."""

    def _with_dependencies(self, names: set[str]) -> set[str]:
        while more := {name for name, dist in self._dists.items() if names.intersection(dist.via)} - names:
            names = names | more
        return names

    def _with_dependents(self, names: set[str]) -> set[str]:
        while more := {asker for name in names for asker in self._dists[name].via if asker in self._dists} - names:
            names = names | more
        return names

    def _offers_it(self, name: str) -> bool:
        """Whether an extra brings this framework and none brings another, as when the user is to choose its build."""
        families = self._matrix.families_of(optional_dependencies(self._dists[name]))
        return families == [self._family] and name not in self._exempt

    def followers(self) -> set[str]:
        """What the libraries that are behind their newest release move in step with, as far down as the row says."""
        found: set[str] = set()
        level = self.names
        for _ in range(self._family.reach):
            level = {follower for name in level if name in self._files for follower in self._followers_of(name)} - found
            if not level:
                break
            found |= level
        return found - self.names

    def _followers_of(self, name: str) -> Iterator[str]:
        file = self._files[name]
        if not any(other.version > file.version for other in self.releases_beside(file)):
            return
        for requirement in self._dists[name].needs(self._target):
            is_open = requirement.name in self._files and requirement.name not in self._exempt
            if is_open and self._is_in_step(file, requirement):
                yield requirement.name

    def _is_in_step(self, library: Artifact, requirement: Requirement) -> bool:
        """A library that asks for last month's release of something tracks it closely. `rich>=11` tracks nothing."""
        most_days = self._family.in_step_days
        if most_days is None:
            return True
        releases = self.releases_beside(self._files[requirement.name])
        allowed = [file for file in releases if requirement.allows(file.version)]
        if not allowed or allowed[-1].version == releases[-1].version:
            return False  # it has no minimum
        minimum = allowed[-1]
        return bool(library.day and minimum.day and (library.day - minimum.day).days <= most_days)

    def releases_beside(self, file: Artifact) -> list[Artifact]:
        """Those of the listing that a dated file was chosen from, newest first. No other index is asked."""
        listings = self._catalog.listing(file.name, self._target, None).in_turn() if file.day else ()
        for listing in listings:
            if any(other.url == file.url for other in listing.files):
                return [other for other in listing.files if other.yanked is None and not other.version.is_prerelease]
        return []


def optional_dependencies(dist: Distribution) -> Iterator[str]:
    """The names in its users' extras. Parsing every line of a big project would be slow."""
    for text in dist.requires:
        extras = map(normalize, _EXTRA.findall(text))
        if not all(map(_FOR_DEVELOPERS.search, extras)) and (name := _NAME.match(text.lstrip())):
            yield normalize(name[0])
