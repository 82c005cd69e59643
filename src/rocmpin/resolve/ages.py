"""Give an old framework libraries of its own time, since they understate the versions of it that they need.

The request is first resolved as pip would. That answer names the framework's release and shows what builds on it.
It is then resolved again with those packages' candidates in another order, and the result is taken only if it is
no worse in any other way. So the preference cannot cost a set, or an answer.
"""

from __future__ import annotations

import datetime
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace

from rocmpin.errors import RocmpinError
from rocmpin.matrix import Family, Matrix, public
from rocmpin.model import Distribution, Finding, Requirement, Severity
from rocmpin.reasons.ages import HeldBack, NotHeldBack
from rocmpin.resolve.catalog import Artifact, Catalog
from rocmpin.resolve.eras import Era, Holds
from rocmpin.resolve.libraries import Libraries
from rocmpin.resolve.request import Request
from rocmpin.resolve.solution import Solution
from rocmpin.rules import finding_for

logger = logging.getLogger(__name__)

_RULE = "library-age"

Solve = Callable[[Request], Solution]


def with_libraries_of_their_time(
    matrix: Matrix, catalog: Catalog, request: Request, newest: Solution, solve: Solve
) -> Solution:
    """`newest` is what `solve` made of the request."""
    solution = newest
    for family in matrix.families.values():
        lead = next((dist for dist in solution.dists if dist.name == family.lead), None)
        if lead and lead.version and family.window_days is not None:
            aging = _Aging(matrix, catalog, request, family, lead, solution, solve)
            solution = aging.solution()
            request = aging.request
    return solution


class _Aging:
    def __init__(
        self,
        matrix: Matrix,
        catalog: Catalog,
        request: Request,
        family: Family,
        lead: Distribution,
        newest: Solution,
        solve: Solve,
    ) -> None:
        self._matrix, self._catalog, self._family, self._lead, self._solve = matrix, catalog, family, lead, solve
        self._asked, self._newest = request, newest
        self.request = request
        """That of the best answer so far."""
        self._best = newest
        self._held: set[str] = set()
        self._setback: RocmpinError | None = None

    def solution(self) -> Solution:
        dated = [name for name, file in self._newest.artifacts.items() if file.day]
        if not dated or self._libraries(self._newest).names.isdisjoint(dated) or (era := self._era()) is None:
            return self._newest
        # An older release may bring libraries that the newest did not.
        tried: set[str] = set()
        while untried := self._too_new(era) - tried:
            tried |= untried
            if not self._hold(era, untried) and len(untried) > 1:
                for name in sorted(untried):
                    self._hold(era, {name})
        return self._best._replace(findings=(*self._best.findings, *self._findings(era, tried)))

    def _libraries(self, solution: Solution) -> Libraries:
        return Libraries(self._matrix, self._catalog, self._asked.target, self._family, solution)

    # The framework's time

    def _era(self) -> Era | None:
        """None if its date is not known, or no later release is."""
        assert self._lead.version and self._family.window_days is not None
        version, builds = public(self._lead.version), self._matrix.builds(self._lead.name)
        known = [*(build.version for build in builds), *(file.version for file in self._files_of_lead())]
        if all(public(other) <= version for other in known):
            return None
        listed = [build.row.released for build in builds if build.version == version]
        released = next(filter(None, listed), None) or self._day_on_the_index()
        if released is None:
            return None
        days = min(self._family.window_days, (datetime.date.max - released).days)
        return Era(released, released + datetime.timedelta(days=days))

    def _files_of_lead(self) -> list[Artifact]:
        try:
            files = self._catalog.listing(self._lead.name, self._asked.target, None).files
        except RocmpinError:
            return []  # the answer did not need this page
        return [file for file in files if not file.version.is_prerelease]

    def _day_on_the_index(self) -> datetime.date | None:
        assert self._lead.version
        version = public(self._lead.version)
        return min((file.day for file in self._files_of_lead() if file.day and file.version == version), default=None)

    # What to hold

    def _too_new(self, era: Era) -> set[str]:
        libraries = self._libraries(self._best)
        files = [self._best.artifacts.get(name) for name in libraries.names | libraries.followers()]
        late = [file for file in files if file and file.is_wheel and era.is_before(file) and not self._is_kept(file)]
        return {file.name for file in late if self._has_true_dates(file.name, era)}

    def _is_kept(self, file: Artifact) -> bool:
        earlier = self._asked.preferred.get(file.name)
        return earlier is not None and earlier.version == file.version

    def _has_true_dates(self, name: str, era: Era) -> bool:
        """Some mirrors give the day on which they copied a file. There, a library's very first release would win."""
        copied = self._day_on_the_index()
        return copied is None or copied <= era.end or not all(map(era.is_before, self._files_of(name)))

    def _files_of(self, name: str) -> tuple[Artifact, ...]:
        return self._catalog.listing(name, self._asked.target, None).files

    # Searching again

    def _hold(self, era: Era, names: set[str]) -> bool:
        """Hold these back too, unless that spoils the answer."""
        logger.debug("searching again, for %s as of %s", sorted(names), era.end)
        request = self._holding(era, self._held | names)
        self._prefetch(request, names)
        try:
            solution = self._solve(request)
        except RocmpinError as error:
            self._setback = error
            return False
        if not self._is_as_good(solution) or not self._are_still_libraries(solution, names):
            return False
        self.request, self._best = request, solution
        self._held |= names
        return True

    def _holding(self, era: Era, names: set[str]) -> Request:
        asked = self._asked
        eras = {**(asked.holds.eras if asked.holds else {}), **dict.fromkeys(names, era)}
        sdists = frozenset(file.url for file in self._newest.artifacts.values() if not file.is_wheel)
        pins = [Requirement.parse(f"{dist.name}=={dist.version}") for dist in self._staying() if dist.version]
        return replace(asked, holds=Holds(eras, asked.upgraded_from, sdists), constraints=(*asked.constraints, *pins))

    def _staying(self) -> Iterator[Distribution]:
        """What an old library's upper bounds must not move. A set needs no pin, since it is decided first."""
        chosen = {dist.name: dist for dist in self._newest.dists}
        for name, earlier in self._asked.preferred.items():
            if not self._matrix.governs(name) and chosen.get(name, earlier).version == earlier.version:
                yield earlier
        if self._family.name in self._asked.waivers.cpu:
            yield from (dist for dist in chosen.values() if self._matrix.family(dist.name) is self._family)

    def _prefetch(self, request: Request, names: set[str]) -> None:
        assert request.holds
        for name in sorted(names):
            releases = [file for file in self._files_of(name) if not file.version.is_prerelease]
            no_newer = [file for file in releases if file.version <= self._best.artifacts[name].version]
            for file in request.holds.ordered(name, no_newer)[:1]:
                self._catalog.expect(Requirement.parse(f"{name}=={file.version}"), request.target, None)

    def _is_as_good(self, solution: Solution) -> bool:
        """It has the same frameworks, and nothing new to warn of, such as an extra that an old release lacks."""
        same_builds = self._builds_in(solution) == self._builds_in(self._newest)
        return not solution.refused and same_builds and _concerns(solution) <= _concerns(self._newest)

    def _builds_in(self, solution: Solution) -> set[tuple[str, str | None]]:
        return {(str(dist), dist.index) for dist in solution.dists if self._matrix.governs(dist.name)}

    def _are_still_libraries(self, solution: Solution, names: set[str]) -> bool:
        """A release from before a project took up the framework, or one that only reserved its name, is no gain."""
        were = names & self._libraries(self._best).names
        return were.intersection(solution.artifacts) <= self._libraries(solution).names

    # What is said

    def _findings(self, era: Era, tried: set[str]) -> Iterator[Finding]:
        matrix, subject = self._matrix, str(self._lead)
        newest = self._newest.artifacts
        moved = [dist for dist in self._best.dists if dist.name in self._held]
        older = [one for one in moved if one.name not in newest or one.version != newest[one.name].version]
        if older:
            reason = HeldBack(tuple(map(str, older)), era.released)
            yield finding_for(matrix, _RULE, reason, subject=subject, packages=[dist.name for dist in older])
        if self._setback and (missed := sorted(tried - self._held)):
            failure = NotHeldBack(tuple(missed), str(self._setback))
            yield finding_for(matrix, _RULE, failure, subject=subject, packages=missed, severity=Severity.WARNING)


def _concerns(solution: Solution) -> set[tuple[str, tuple[str, ...]]]:
    return {(finding.rule, finding.packages) for finding in solution.findings if finding.severity > Severity.NOTE}
