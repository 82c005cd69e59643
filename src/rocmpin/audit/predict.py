"""What an installer would make of a file, as far as the matrix can tell.

Only the managed packages are chosen and followed. The others are taken as the file writes them.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rocmpin.audit.indexes import Indexes, IsMain
from rocmpin.audit.requirements import (
    as_written,
    constrained,
    dependencies_of,
    intersection,
    is_exact,
    merged_requirements,
)
from rocmpin.lockfiles.document import Document
from rocmpin.matrix import Matrix, Origin, Part, Runtime, Verdict, profile_of
from rocmpin.matrix.availability import is_left_behind, is_newer_than_rows
from rocmpin.model import MAIN_INDEX, Distribution, Requirement

_LOOK_AHEAD = 3
"""How many levels of dependencies are tried for a clash. No chain within a family is longer."""


def predict(matrix: Matrix, document: Document, is_main: IsMain, left_out: frozenset[str]) -> list[Distribution]:
    """Return the distributions that a file would install, by name. None in `left_out` comes as a dependency."""
    return _Prediction(matrix, document, is_main, left_out).run()


class _Prediction:
    """Chooses a build for each managed requirement in turn, and then for their dependencies. It never backtracks."""

    def __init__(self, matrix: Matrix, document: Document, is_main: IsMain, left_out: frozenset[str]) -> None:
        self._matrix, self._document = matrix, document
        self._left_out = {*map(matrix.slot, left_out), *document.left_out}
        self._requirements = merged_requirements(matrix, document)
        self._indexes = Indexes(matrix, document, is_main)
        self._chosen: dict[str, Distribution] = {}
        self._selector = _BuildSelector(matrix, document, self._indexes, self._requirements, self._chosen)

    def run(self) -> list[Distribution]:
        dists: list[Distribution] = []
        managed: list[Requirement] = []
        for requirement in self._requirements.values():
            if self._matrix.is_managed(requirement.name):
                managed.append(requirement)
            else:
                dists.append(as_written(self._matrix, requirement, self._indexes.doubtful_place(requirement)))

        for requirement in sorted(managed, key=self._order_of_choice):
            self._chosen[requirement.name] = self._selector.choose(requirement, self._indexes.urls_for(requirement))
        if not self._document.closed:
            self._follow_dependencies()
            self._follow_libraries(dists)
            dists += self._unbounded_dependencies()
        return sorted(map(self._at_its_newest, [*dists, *self._chosen.values()]), key=lambda dist: dist.name)

    def _at_its_newest(self, dist: Distribution) -> Distribution:
        """Give an open requirement the main index's newest release, if the matrix knows that and it is allowed."""
        package = self._matrix.packages.get(dist.name)
        if package and package.newest and dist.is_open and not dist.version and dist.index in (None, MAIN_INDEX):
            return replace(dist, version=package.newest) if package.newest in dist.specifier else dist
        return dist

    def _order_of_choice(self, requirement: Requirement) -> tuple[bool, int, int]:
        """Sort pins first, since open requirements must fit round them, and then a core before its companions."""
        roles = list(self._matrix.roles.values())
        role = self._matrix.role(requirement.name)
        assert role
        return not is_exact(requirement), list(Part).index(role.part), roles.index(role)

    def _follow_dependencies(self) -> None:
        waiting = deque(self._chosen.values())
        while waiting:
            parent = waiting.popleft()
            for dependency in dependencies_of(self._matrix, self._document, parent):
                name = dependency.name
                if name in self._chosen:
                    self._note_parent(self._chosen[name], parent)
                elif self._leaves_framework_open(parent, name):
                    continue
                elif self._left_out.isdisjoint((name, self._matrix.slot(name))):
                    self._chosen[name] = replace(self._choose_dependency(dependency, parent), implied=True)
                    waiting.append(self._chosen[name])

    def _follow_libraries(self, libraries: Sequence[Distribution]) -> None:
        """Add the add-ons that ordinary libraries are known to bring, and their Triton where it would meet another."""
        matrix = self._matrix
        has_triton = Part.TRITON in map(matrix.part, self._chosen)
        for library in libraries:
            for name in () if library.variant else matrix.depends_on(library.name):
                counts = matrix.is_add_on(name) or (has_triton and matrix.part(name) is Part.TRITON)
                if counts and name not in self._chosen and self._left_out.isdisjoint((name, matrix.slot(name))):
                    requirement = self._as_dependency_of(library, Requirement(name))
                    chosen = self._selector.choose(requirement, self._indexes.urls_for(requirement) or [MAIN_INDEX])
                    self._chosen[name] = replace(chosen, implied=True)

    def _leaves_framework_open(self, parent: Distribution, name: str) -> bool:
        """Whether an ordinary add-on's framework is left out.

        A file without it is, as a rule, installed on top of one.
        """
        matrix = self._matrix
        return matrix.is_add_on(parent.name) and matrix.has_fixed_source(name) and parent.index in (None, MAIN_INDEX)

    def _note_parent(self, dist: Distribution, parent: Distribution) -> None:
        """Record who requires Triton, even where the file names it too, since a finding on Triton says so."""
        if self._matrix.part(dist.name) is Part.TRITON and parent.name not in dist.via:
            self._chosen[dist.name] = replace(dist, via=(*dist.via, parent.name))

    def _as_dependency_of(self, parent: Distribution, dependency: Requirement) -> Requirement:
        """Return a dependency as the file constrains it. It has no line, so a finding on it points at its parent's."""
        requirement = replace(dependency, via=(parent.name,), location=parent.location, marker=None)
        return constrained(self._matrix, self._document, requirement)

    def _choose_dependency(self, dependency: Requirement, parent: Distribution) -> Distribution:
        requirement = self._as_dependency_of(parent, dependency)
        if not self._indexes.pool:
            # The file names no source, so take it that this comes from wherever its parent did.
            origin = profile_of(self._matrix, parent).origin
            if requirement.pin and not _needs_no_index_option(parent, origin):
                return self._beside_parent(requirement, origin)
            if origin and not parent.url:
                return self._selector.choose(requirement, [origin.url])
        return self._selector.choose(requirement, self._indexes.urls_for(requirement) or [MAIN_INDEX])

    def _beside_parent(self, requirement: Requirement, origin: Origin | None) -> Distribution:
        """Return the build that the parent's source has. The source is a guess, so nothing is held against it."""
        places = [origin.url] if origin else []
        if known := next(self._indexes.known_candidates(requirement, places), None):
            return replace(known, index=None)
        return as_written(self._matrix, requirement)

    def _unbounded_dependencies(self) -> list[Distribution]:
        """Return the dependencies that the matrix bounds and the file leaves open, such as NumPy under an old torch.

        There are none if it names no source: that may be a few lines of a freeze, whose NumPy is as it should be.
        """
        if not self._names_a_source():
            return []
        bounded = {rule.needs.name for rule in self._matrix.rules.values() if rule.needs}
        unnamed = bounded.difference(self._requirements)
        brought = {}
        for parent in self._chosen.values():
            for name in unnamed.intersection(self._matrix.depends_on(parent.name)):
                brought[name] = as_written(self._matrix, self._as_dependency_of(parent, Requirement(name)))
        return [replace(dist, implied=True) for dist in brought.values()]

    def _names_a_source(self) -> bool:
        return bool(self._indexes.pool) or any(dist.url for dist in self._chosen.values())


def _needs_no_index_option(dist: Distribution, origin: Origin | None) -> bool:
    """Whether it comes by its URL or from the main index, so that there is no sign of an index that the file omits."""
    if dist.url and dist.url.startswith("http"):
        return True
    return origin is not None and origin.source.is_main


# Which build an installer would take for one requirement


class _BuildSelector:
    """Chooses the build that an installer would take, beside those that it has taken already.

    Like pip, it knows nothing of ROCm: the highest version that can be installed wins.
    """

    def __init__(
        self,
        matrix: Matrix,
        document: Document,
        indexes: Indexes,
        requirements: Mapping[str, Requirement],
        chosen: Mapping[str, Distribution],
    ) -> None:
        self._matrix, self._document, self._indexes = matrix, document, indexes
        self._requirements = requirements  # the file's own
        self._chosen = chosen  # the caller adds to it between choices

    def choose(self, requirement: Requirement, urls: Sequence[str]) -> Distribution:
        if requirement.variant:
            return as_written(self._matrix, requirement)  # conda's, and so from no index
        if requirement.url:
            return self._at_url(requirement, requirement.url)
        if self._is_locked_to_main_index(requirement):
            return as_written(self._matrix, requirement, MAIN_INDEX)
        if requirement.pin is None and (directory := self._stack_index_for(requirement.name)):
            return as_written(self._matrix, requirement, directory)
        return self._from_indexes(requirement, self._indexes.places(urls, requirement))

    def _stack_index_for(self, name: str) -> str | None:
        """Return the index of an add-on such as vLLM that pins the package there, in a version that no row gives."""
        for dist in self._chosen.values():
            origin = self._matrix.locate(dist.index)
            if origin and origin.source.serves == dist.name and name in origin.source.supplies:
                is_stated = any(dependency.name == name for dependency in self._dependencies(dist))
                return None if is_stated or not self._matrix.has_fixed_source(name) else dist.index
        return None

    def _at_url(self, requirement: Requirement, url: str) -> Distribution:
        """Return the distribution at a URL. That shows its source, unless it is the main index, which no row spells."""
        place = self._indexes.place(requirement.index or url, requirement)
        return as_written(self._matrix, requirement, place if requirement.index or place == MAIN_INDEX else None)

    def _is_locked_to_main_index(self, requirement: Requirement) -> bool:
        """Whether a rocmpin lock has it with no source. Such a lock notes every source but the main index."""
        header = self._document.header
        return header is not None and header.kind != "wheelhouse" and not requirement.index

    def _from_indexes(self, requirement: Requirement, places: Sequence[str]) -> Distribution:
        if requirement.pin and not places:
            return as_written(self._matrix, requirement)  # a file that names no source says nothing of one
        if requirement.pin and requirement.index and self._document.closed:
            return as_written(self._matrix, requirement, places[0])  # the lock's own tool has chosen
        if self._document.routing.first_index_wins:
            places = [self._indexes.first_to_have(requirement.name, places)]
        return self._from_pool(requirement, places or [MAIN_INDEX])

    def _from_pool(self, requirement: Requirement, places: Sequence[str]) -> Distribution:
        known = list(self._indexes.known_candidates(requirement, places))
        if requirement.pin is None and self._goes_with_a_newer_release(requirement.name):
            known.clear()
        best = self._best_of(known)
        for place in self._unknown_places(requirement, places, known):
            if best is None or self._may_outrank(place, best, requirement):
                best = as_written(self._matrix, requirement, place)
                break
        if best is None and self._document.closed and requirement.wheels:
            return as_written(self._matrix, requirement)  # the lock's tool saw these files, whatever the matrix expects
        if best is None:
            return as_written(self._matrix, requirement, self._fallback_place(requirement, places))
        names_its_build = bool(requirement.pin and requirement.pin.local)
        return replace(best, pooled=len(places) > 1 and not names_its_build)

    def _goes_with_a_newer_release(self, name: str) -> bool:
        """Whether its family has a release newer than the matrix, so that an installer finds a build with no row."""
        family = self._matrix.family(name)
        relatives = [dist for dist in self._chosen.values() if family and self._matrix.family(dist.name) is family]
        return self._matrix.has_fixed_source(name) and any(
            self._matrix.has_fixed_source(dist.name) and is_newer_than_rows(self._matrix, dist) for dist in relatives
        )

    def _best_of(self, candidates: Sequence[Distribution]) -> Distribution | None:
        """Return the highest installable candidate. Failing that, the highest, so that the rules can fault it."""
        ranked = sorted(candidates, key=lambda dist: (self._suits_python(dist), dist.version), reverse=True)
        for candidate in ranked:
            if self._is_installable(candidate):
                return candidate
        if ranked and ranked[0].is_open and self._matrix.is_add_on(ranked[0].name):
            return None  # an installer goes back to a release that has no row
        return ranked[0] if ranked else None

    def _unknown_places(
        self, requirement: Requirement, places: Sequence[str], known: Sequence[Distribution]
    ) -> list[str]:
        """Return the places where the matrix knows of no match, and cannot rule one out."""
        accounted_for = {MAIN_INDEX, *(candidate.index for candidate in known)}
        has_a_framework = any(map(self._matrix.has_fixed_source, self._requirements))
        if self._matrix.is_add_on(requirement.name) and MAIN_INDEX in places and has_a_framework:
            accounted_for.update(place for place in places if self._is_named_for_other_packages(place, requirement))
        return [place for place in places if place not in accounted_for and self._indexes.may_have(place, requirement)]

    def _is_named_for_other_packages(self, place: str, add_on: Requirement) -> bool:
        """Whether a vendor's source is there for the framework alone: no label or row of the add-on points to it."""
        origin = self._matrix.locate(place)
        if origin is None or (add_on.pin and add_on.pin.local):
            return False
        package = self._matrix.package(add_on.name)
        if package and any(ruling.verdict is Verdict.NAMESAKE for ruling in package.rulings):
            return bool(origin.source.torch_backend)  # any of AMD's sources may have the real one
        if self._matrix.port_at(add_on.name, origin):
            return False
        return all(build.row.source != origin.source.id for build in self._matrix.builds(add_on.name))

    def _may_outrank(self, place: str, best: Distribution, requirement: Requirement) -> bool:
        """Whether an unknown place may have what an installer prefers.

        That matters only against CUDA or a placeholder.
        """
        profile = profile_of(self._matrix, best)
        if profile.part in (Part.EXTENSION, Part.SDK) and profile.row and profile.row.broken:
            return requirement.pin is None  # a placeholder's number is lower than any real release's
        if profile.runtime is not Runtime.CUDA:
            return False
        origin = self._matrix.locate(place)
        if origin is None:
            return True
        if origin.source.keeps_days:
            return self._document.pre and requirement.pin is None  # it has only nightlies
        # At one release number a labelled build sorts higher. With the number open, a vendor lags upstream.
        may_have_it = not origin.source.complete and not is_left_behind(self._matrix, origin, requirement.name)
        return requirement.pin is not None and may_have_it

    def _fallback_place(self, requirement: Requirement, places: Sequence[str]) -> str:
        """Return the place to blame: the main index, which may be newer than the matrix, or else the first other."""
        if MAIN_INDEX in places and self._indexes.may_have(MAIN_INDEX, requirement):
            return MAIN_INDEX
        return next((place for place in places if place != MAIN_INDEX), MAIN_INDEX)

    def _suits_python(self, dist: Distribution) -> bool:
        row = profile_of(self._matrix, dist).row
        return row is None or "python" in row.partial or not row.lacks_python(self._document.target.python)

    def _is_installable(self, candidate: Distribution, depth: int = 0) -> bool:
        """Whether an installer would keep a release: it clashes with nothing, and its indexes have what it needs."""
        if not self._suits_python(candidate) or self._is_excluded(candidate):
            return False
        if depth == _LOOK_AHEAD:
            return True
        return all(self._can_be_met(dependency, depth + 1) for dependency in self._dependencies(candidate))

    def _is_excluded(self, candidate: Distribution) -> bool:
        """Whether the metadata of something that has been chosen rules it out."""
        assert candidate.version
        for dist in self._chosen.values():
            for dependency in self._dependencies(dist):
                if dependency.name == candidate.name and not dependency.allows(candidate.version):
                    return True
        return False

    def _can_be_met(self, dependency: Requirement, depth: int) -> bool:
        if chosen := self._chosen.get(dependency.name):
            return chosen.version is None or dependency.allows(chosen.version)
        if self._matrix.family(dependency.name) is None:
            return True  # the matrix lists too little of other packages to say that one is lacking
        if own := self._requirements.get(dependency.name):
            dependency = intersection(dependency, own)
        places = self._indexes.places(self._indexes.pool, dependency) or [MAIN_INDEX]
        return any(self._is_installable(dist, depth) for dist in self._indexes.known_candidates(dependency, places))

    def _dependencies(self, dist: Distribution) -> list[Requirement]:
        return dependencies_of(self._matrix, self._document, dist)
