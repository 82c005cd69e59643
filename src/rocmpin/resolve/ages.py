"""Give an old framework libraries of its own time, since they understate the versions of it that they need.

The request is first resolved as pip would. That answer names the framework's release and shows what builds on it.
It is then resolved again with those packages' candidates in another order, and the result is taken only if it is
no worse in any other way. So the preference cannot cost a set, or an answer.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from rocmpin.errors import RocmpinError
from rocmpin.matrix import Family
from rocmpin.model import Distribution, Finding, Requirement, Severity
from rocmpin.reasons.ages import HeldBack, NotHeldBack
from rocmpin.resolve.catalog import Artifact
from rocmpin.resolve.dating import FrameworkDates
from rocmpin.resolve.eras import Era, Holds
from rocmpin.resolve.libraries import Libraries
from rocmpin.resolve.request import Request
from rocmpin.resolve.solution import Solution, Solver
from rocmpin.resolve.state import SearchState
from rocmpin.rules import finding_for

logger = logging.getLogger(__name__)

_RULE = "library-age"


def hold_back_libraries(solver: Solver, request: Request, state: SearchState, solution: Solution) -> Solution:
    """Take the libraries of each framework that has a window of time from that window, where that costs nothing."""
    if solution.refused or request.newest_libraries:
        return solution
    for family in solver.matrix.families.values():
        if family.window_days is not None:
            holder = _Holder(solver, request, state, family, solution)
            holder.hold_libraries(family.window_days)
            request, state, solution = holder.request, holder.state, holder.solution
    return solution


class _Holder:
    """Holds back one family's libraries. `request`, `state` and `solution` are the best so far."""

    def __init__(self, solver: Solver, request: Request, state: SearchState, family: Family, newest: Solution) -> None:
        self._solver, self._matrix, self._catalog, self._family = solver, solver.matrix, solver.catalog, family
        self._asked, self._start, self._newest = request, state, newest
        self.request, self.state, self.solution = request, state, newest
        self._passed_over: dict[str, Version] = {}
        """For each package that was tried, the version that it would have had."""
        self._held: set[str] = set()
        self._setbacks: dict[str, RocmpinError] = {}

    def hold_libraries(self, window_days: int) -> None:
        lead = next((dist for dist in self._newest.dists if dist.name == self._family.lead), None)
        if lead is None or lead.version is None or not self._dated(self._libraries(self._newest).names):
            return
        dates = FrameworkDates(self._matrix, self._catalog, self._asked.target, lead.name, lead.version)
        era = dates.era(window_days)
        if era is None:
            return
        # An older release may bring libraries that the newest did not.
        while files := self._too_new(era, dates):
            self._hold_as_many_as_can_be(era, files)
        self.solution = self.solution._replace(findings=(*self.solution.findings, *self._findings(lead, era)))

    def _libraries(self, solution: Solution) -> Libraries:
        return Libraries(self._matrix, self._catalog, self._asked.target, self._family, solution)

    def _dated(self, names: set[str]) -> list[Artifact]:
        """The wheels that were chosen freely for these, from an index that dates them."""
        files = [file for name, file in sorted(self.solution.artifacts.items()) if name in names]
        return [file for file in files if file.is_wheel and file.day and not self._is_kept(file.distribution)]

    def _is_kept(self, dist: Distribution) -> bool:
        earlier = self._asked.preferred.get(dist.name)
        return earlier is not None and earlier.version == dist.version

    def _too_new(self, era: Era, dates: FrameworkDates) -> list[Artifact]:
        libraries = self._libraries(self.solution)
        untried = (libraries.names | libraries.followers()).difference(self._passed_over)
        late = filter(era.is_before, self._dated(untried))
        return [file for file in late if not dates.are_a_mirrors(era, libraries.releases_beside(file))]

    def _hold_as_many_as_can_be(self, era: Era, files: Sequence[Artifact]) -> None:
        """All at once, which takes one search, or else one by one."""
        self._passed_over |= {file.name: file.version for file in files}
        if not self._hold(era, files) and len(files) > 1:
            for file in files:
                self._hold(era, [file])

    def _hold(self, era: Era, files: Sequence[Artifact]) -> bool:
        """Hold these files' packages back too, unless that spoils the answer."""
        names = {file.name for file in files}
        logger.debug("searching again, for %s as of %s", sorted(names), era.end)
        request, state = self._holding(era, self._held | names)
        self._prefetch(era, files)
        try:
            solution = self._solver.solve(request, state)
        except RocmpinError as error:
            self._setbacks |= dict.fromkeys(names, error)
            return False
        self._setbacks = {name: error for name, error in self._setbacks.items() if name not in names}
        if not self._is_as_good(solution) or not self._are_still_libraries(solution, names):
            return False
        self.request, self.state, self.solution = request, state, solution
        self._held |= names
        return True

    def _holding(self, era: Era, names: set[str]) -> tuple[Request, SearchState]:
        asked, start = self._asked, self._start
        eras = {**(start.holds.eras if start.holds else {}), **dict.fromkeys(names, era)}
        sdists = frozenset(file.url for file in self._newest.artifacts.values() if not file.is_wheel)
        pins = [Requirement.pinning(dist.name, dist.version) for dist in self._staying() if dist.version]
        return asked.constrained_by(pins), replace(start, holds=Holds(eras, asked.upgraded_from, sdists))

    def _staying(self) -> Iterator[Distribution]:
        """What an old library's upper bounds must not move. A set needs no pin, since it is decided first."""
        chosen = {dist.name: dist for dist in self._newest.dists}
        for name, earlier in self._asked.preferred.items():
            if not self._matrix.governs(name) and self._is_kept(chosen.get(name, earlier)):
                yield earlier
        if self._family.name in self._asked.waivers.cpu:
            yield from (dist for dist in chosen.values() if self._matrix.family(dist.name) is self._family)

    def _prefetch(self, era: Era, files: Sequence[Artifact]) -> None:
        """The preferred releases' metadata, all at once. The first search has fetched the pages."""
        libraries = self._libraries(self.solution)
        for file in files:
            no_newer = [other for other in libraries.releases_beside(file) if other.version <= file.version]
            for preferred in era.ordered(no_newer)[:1]:
                self._catalog.expect(Requirement.pinning(file.name, preferred.version), self._asked.target, None)

    def _is_as_good(self, solution: Solution) -> bool:
        """It has the same frameworks, and nothing new to warn of, such as an extra that an old release lacks."""
        same_builds = self._builds_in(solution) == self._builds_in(self._newest)
        return not solution.refused and same_builds and _concerns(solution) <= _concerns(self._newest)

    def _builds_in(self, solution: Solution) -> set[tuple[str, str | None]]:
        return {(str(dist), dist.index) for dist in solution.dists if self._matrix.governs(dist.name)}

    def _are_still_libraries(self, solution: Solution, names: set[str]) -> bool:
        """A release from before a project took up the framework, or one that only reserved its name, is no gain."""
        were = names & self._libraries(self.solution).names
        return were.intersection(solution.artifacts) <= self._libraries(solution).names

    def _findings(self, lead: Distribution, era: Era) -> Iterator[Finding]:
        matrix, subject = self._matrix, str(lead)
        held = [dist for dist in self.solution.dists if dist.name in self._held]
        if older := [dist for dist in held if dist.version and dist.version < self._passed_over[dist.name]]:
            reason = HeldBack(tuple(map(str, older)), era.released)
            yield finding_for(matrix, _RULE, reason, subject=subject, packages=[dist.name for dist in older])
        if missed := sorted(self._setbacks):
            failure = NotHeldBack(tuple(missed), str(self._setbacks[missed[0]]))
            yield finding_for(
                matrix, _RULE, failure, subject=subject, packages=missed, severity=Severity.WARNING, fix=failure.fix
            )


def _concerns(solution: Solution) -> set[tuple[str, tuple[str, ...]]]:
    return {(finding.rule, finding.packages) for finding in solution.findings if finding.severity > Severity.NOTE}
