"""Tell the catalog what is likely to be asked for, so that its round trips overlap. None of this changes an answer."""

from __future__ import annotations

from collections import Counter

from rocmpin.model import Distribution, Requirement
from rocmpin.resolve.finder import CandidateFinder
from rocmpin.resolve.graph import Key, OnPackage, PackageCandidate

_RELEASES_AHEAD = 16
_FIRST_SIGN_OF_BACKTRACKING = 2


class Prefetcher:
    def __init__(self, finder: CandidateFinder) -> None:
        self._finder, self._matrix, self._catalog, self._target = finder, finder.matrix, finder.catalog, finder.target
        self._tries: Counter[Key] = Counter()
        self._followed: set[str] = set()

    def member(self, dist: Distribution) -> None:
        self._finder.pool.files.prefetch(dist)
        self._usual_dependencies(dist.name)

    def dependency(self, dependency: OnPackage) -> None:
        requirement = dependency.requirement
        # A governed package's page is known only once its set is.
        place_is_known = dependency.origin is not None or self._comes_from_the_pool(requirement.name)
        has_address = any(one.url for one in (requirement, *self._finder.constraints(requirement.name)))
        if place_is_known and not has_address and requirement.name not in self._finder.request.locked:
            self._catalog.expect(requirement, self._target, dependency.origin)
        self._usual_dependencies(requirement.name)

    def _comes_from_the_pool(self, name: str) -> bool:
        matrix = self._matrix
        return matrix.role(name) is None or (
            matrix.is_add_on(name) and all(map(matrix.on_main_index, matrix.builds(name)))
        )

    def _usual_dependencies(self, name: str) -> None:
        """Ask at once for the projects that the matrix says this one will lead to."""
        row = self._matrix.packages.get(name)
        if row is None or name in self._followed:
            return
        self._followed.add(name)
        for other in (*row.depends_on, *row.prefetch):
            if self._matrix.role(other) is None:
                self._catalog.expect(Requirement(other), self._target, None)
            self._usual_dependencies(other)

    def tried(self, package: PackageCandidate) -> None:
        """A project that keeps being turned down is being walked back through, so fetch its next releases at once."""
        self._tries[package.key] += 1
        # Again each time that half of the last batch has been used up.
        is_due = self._tries[package.key] % (_RELEASES_AHEAD // 2) == _FIRST_SIGN_OF_BACKTRACKING
        if is_due and package.artifact and self._comes_from_the_pool(package.dist.name):
            older = Requirement.parse(f"{package.dist.name}<={package.artifact.version.public}")
            self._catalog.expect(older, self._target, None, depth=_RELEASES_AHEAD)
