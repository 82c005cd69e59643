"""Give an old framework libraries of its own time, since they understate the versions of it that they need.

The request is first resolved as pip would. That answer names the framework's release and shows what builds on it.
It is then resolved again with those packages' candidates in another order, and the result is taken only if it is
no worse in any other way. So the preference cannot cost a set, or an answer.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.version import Version

from rocmpin.errors import RocmpinError
from rocmpin.matrix import Family
from rocmpin.model import Distribution, Finding, Requirement, Severity
from rocmpin.reasons.notes import GoesWith, HeldBack, NotHeldBack
from rocmpin.resolve.catalog import Artifact
from rocmpin.resolve.comparing import has_same_builds, is_worse
from rocmpin.resolve.library_age import LIBRARY_AGE, FrameworkDates, Libraries, end_of_window, lead_version
from rocmpin.resolve.request import Request
from rocmpin.resolve.solution import Solution, Solver
from rocmpin.resolve.state import Cutoff, LibraryCutoffs, SearchState
from rocmpin.rules import finding_for

logger = logging.getLogger(__name__)


def hold_back_libraries(solver: Solver, request: Request, state: SearchState, solution: Solution) -> Solution:
    """Take the libraries of each framework that has a window of time from that window, where that costs nothing."""
    if solution.refused or request.newest_libraries:
        return solution
    for family in solver.matrix.families.values():
        if family.window_days is not None and (version := lead_version(family, solution)):
            holder = _LibraryHolder(solver, request, state, family, solution)
            holder.hold_libraries(version)
            request, state, solution = holder.request, holder.state, holder.solution
    return solution


class _LibraryHolder:
    """Holds back one family's libraries. `request`, `state` and `solution` are the best so far."""

    def __init__(self, solver: Solver, request: Request, state: SearchState, family: Family, newest: Solution) -> None:
        self._solver, self._matrix, self._catalog, self._family = solver, solver.matrix, solver.catalog, family
        self._asked, self._start, self._newest = request, state, newest
        self.request, self.state, self.solution = request, state, newest
        self._dates = FrameworkDates(solver, request, family)
        self._libraries = self._libraries_in(newest)
        self._newest_versions: dict[str, Version] = {}
        """The version that each package which was tried would have had otherwise."""
        self._held: dict[str, Cutoff] = {}
        self._fetch_errors: dict[str, RocmpinError] = {}

    def hold_libraries(self, version: Version) -> None:
        """Hold back what is too new for this release of the framework, and then what goes with that."""
        if not any(file.day for file in self._freely_chosen(self._libraries.names)):
            return
        cutoff = None if self._dates.is_newest(version) else self._dates.cutoff(version)
        # An older release may bring libraries that the newest did not.
        while cutoff and (cutoffs := self._too_new(version, cutoff)):
            self._hold_where_possible(cutoffs)
        findings = self._meet_optional_bounds()
        if cutoff:
            findings += self._findings(f"{self._family.lead} {version}", cutoff)
        self.solution = self.solution._replace(findings=(*self.solution.findings, *findings))

    def _libraries_in(self, solution: Solution) -> Libraries:
        return Libraries(self._solver, self._asked, self._family, solution)

    def _freely_chosen(self, names: set[str]) -> list[Artifact]:
        """The files of those of these packages that are neither installed nor an earlier lock's."""
        files = [file for name, file in sorted(self.solution.artifacts.items()) if name in names]
        return [file for file in files if not self._asked.was_pinned(file.distribution)]

    def _outdated(self) -> list[str]:
        """The libraries that this answer brings, and that are behind their newest release."""
        libraries = self._libraries
        return list(filter(libraries.is_outdated, sorted(libraries.names.intersection(self.solution.artifacts))))

    # By date

    def _too_new(self, version: Version, cutoff: Cutoff) -> dict[str, Cutoff]:
        """The cutoff of each library and follower that is past it, and has not been tried yet."""
        libraries, late = self._libraries, {}
        untried = (libraries.names | libraries.followers(self._outdated())).difference(self._newest_versions)
        for file in self._freely_chosen(untried):
            own = self._cutoff_for(file.name, cutoff)
            is_late = not file.is_source and own.is_too_new(file)
            if is_late and not self._dates.look_mirrored(version, cutoff, libraries.releases(file.name)):
                late[file.name] = own
        return late

    def _cutoff_for(self, name: str, cutoff: Cutoff) -> Cutoff:
        """The framework's cutoff, or an earlier one for a package that a pinned old library depends on."""
        libraries = self._libraries
        parents = libraries.names.intersection(libraries.dists[name].via)
        pinned = [parent for parent in parents if libraries.is_capped(parent) and libraries.is_outdated(parent)]
        day = min(filter(None, map(libraries.day, pinned)), default=None)
        if day is None or day > cutoff.end:
            return cutoff
        if name not in libraries.names:
            return Cutoff(day, day)  # a follower has only its library to suit
        # A library has to know the framework too, so it is never taken from before that came out.
        return cutoff._replace(end=min(cutoff.end, max(cutoff.released, end_of_window(self._family, day))))

    def _hold_where_possible(self, cutoffs: Mapping[str, Cutoff]) -> None:
        """Hold the packages back all at once, which takes one search, or else one by one."""
        self._newest_versions |= {name: self.solution.artifacts[name].version for name in cutoffs}
        self._prefetch(cutoffs)
        if not self._hold(cutoffs) and len(cutoffs) > 1:
            for name, cutoff in cutoffs.items():
                self._hold({name: cutoff})

    def _hold(self, cutoffs: Mapping[str, Cutoff], bounds: Sequence[Requirement] = ()) -> bool:
        """Add these cutoffs and bounds to the search, unless that spoils the answer. Return whether they are added."""
        names = {*cutoffs, *(bound.name for bound in bounds)}
        logger.debug("searching again, to hold %s", sorted(names))
        request, state = self._stricter_request({**self._held, **cutoffs}, bounds)
        try:
            solution = self._solver.solve(request, state)
        except RocmpinError as error:
            self._fetch_errors |= dict.fromkeys(names, error)
            return False
        self._fetch_errors = {name: error for name, error in self._fetch_errors.items() if name not in names}
        if is_worse(solution, self._newest) or not has_same_builds(self._matrix, solution, self._newest):
            return False
        libraries = self._libraries_in(solution)
        # A release from before a project took up the framework, or one that only reserved its name, is no gain.
        if not names & self._libraries.names & solution.artifacts.keys() <= libraries.names:
            return False
        self.request, self.state, self.solution, self._libraries = request, state, solution, libraries
        self._held |= cutoffs
        return True

    def _stricter_request(
        self, cutoffs: Mapping[str, Cutoff], bounds: Sequence[Requirement]
    ) -> tuple[Request, SearchState]:
        asked, start = self._asked, self._start
        sdists = frozenset(file.url for file in self._newest.artifacts.values() if not file.is_wheel)
        pins = [Requirement.pinning(dist.name, dist.version) for dist in self._fixed_dists() if dist.version]
        request = self.request.constrained_by([*(pins if self.request is asked else ()), *bounds])
        earlier = start.cutoffs or LibraryCutoffs({}, asked.upgraded_from, sdists)
        return request, replace(start, cutoffs=earlier._replace(by_name={**earlier.by_name, **cutoffs}, sdists=sdists))

    def _fixed_dists(self) -> Iterator[Distribution]:
        """Yield what an old library's upper bounds must not move. A set needs no pin, since it is decided first."""
        chosen = {dist.name: dist for dist in self._newest.dists}
        for name, earlier in self._asked.preferred.items():
            if not self._matrix.is_managed(name) and self._asked.was_pinned(chosen.get(name, earlier)):
                yield earlier
        if self._family.name in self._asked.waivers.cpu:
            yield from (dist for dist in chosen.values() if self._matrix.family(dist.name) is self._family)

    def _prefetch(self, cutoffs: Mapping[str, Cutoff]) -> None:
        """Ask for the preferred releases' metadata, all at once. The first search has fetched the pages."""
        for name, cutoff in cutoffs.items():
            no_newer = [file for file in self._libraries.releases(name) if file.version <= self._newest_versions[name]]
            for preferred in cutoff.ordered(no_newer)[:1]:
                self._catalog.expect(Requirement.pinning(name, preferred.version), self._asked.target, None)

    # By the bounds in a library's extras

    def _meet_optional_bounds(self) -> list[Finding]:
        """Give each outdated library the optional packages that it was made for, and return a note for each.

        Where such a package cannot move, the library goes forward, to the first release that is made for it.
        """
        tried: list[tuple[str, str]] = []
        notes = []
        while unmet := self._first_unmet_bound(tried):
            library, bound = unmet
            name = library.name
            tried.append((str(library), bound.name))
            if self._may_move_within(bound):
                is_held = self._hold({}, [bound, Requirement.pinning(name, library.version)])
                # What needed the package may have gone back to a release that does not.
                if is_held and (taken := self._libraries.dists.get(bound.name)):
                    reason = GoesWith(library, bound)
                    notes.append(
                        finding_for(self._matrix, LIBRARY_AGE, reason, subject=str(taken), packages=[bound.name, name])
                    )
            elif name in self._held and self._may_move_within(later := Requirement.parse(f"{name}>{library.version}")):
                self._hold({}, [later])
        return notes

    def _first_unmet_bound(self, tried: Sequence[tuple[str, str]]) -> tuple[Distribution, Requirement] | None:
        """An outdated library with an optional bound that the answer breaks, other than the pairs that were tried."""
        libraries = self._libraries
        for library in map(libraries.dists.__getitem__, self._outdated()):
            for bound in libraries.optional_bounds(library.name):
                if not bound.is_met_by(libraries.dists[bound.name]) and (str(library), bound.name) not in tried:
                    return library, bound
        return None

    def _may_move_within(self, bound: Requirement) -> bool:
        """Whether a package is free to move, and has a release within the bound that all who need it allow."""
        if not self._freely_chosen({bound.name}):
            return False
        demands = [bound, *(line for _, line in self._libraries.demands_on(bound.name))]
        return any(all(line.allows(file.version) for line in demands) for file in self._libraries.releases(bound.name))

    def _findings(self, framework: str, cutoff: Cutoff) -> Iterator[Finding]:
        matrix = self._matrix
        held = [dist for dist in self.solution.dists if dist.name in self._held]
        if older := [dist for dist in held if dist.version and dist.version < self._newest_versions[dist.name]]:
            reason = HeldBack(tuple(map(str, older)), cutoff.released)
            yield finding_for(matrix, LIBRARY_AGE, reason, subject=framework, packages=[dist.name for dist in older])
        if missed := sorted(self._fetch_errors):
            failure = NotHeldBack(tuple(missed), str(self._fetch_errors[missed[0]]))
            yield finding_for(
                matrix, LIBRARY_AGE, failure, subject=framework, packages=missed, severity=Severity.WARNING
            )
