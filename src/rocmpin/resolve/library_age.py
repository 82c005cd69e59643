"""Give an old framework libraries of its own time, since they understate the versions of it that they need.

The request is first resolved as pip would. That answer names the framework's release and shows what builds on it.
It is then resolved again with those packages' candidates in another order, and the result is taken only if it is
no worse in any other way. So the preference cannot cost a set, or an answer.
"""

from __future__ import annotations

import datetime
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from packaging.version import Version

from rocmpin.errors import RocmpinError
from rocmpin.matrix import Family, Matrix, Part, public
from rocmpin.model import Distribution, Finding, Requirement, Severity, extras_tested_in, normalize
from rocmpin.reasons.notes import HeldBack, NotHeldBack
from rocmpin.resolve.catalog import Artifact, Catalog
from rocmpin.resolve.request import Request
from rocmpin.resolve.solution import Solution, Solver
from rocmpin.resolve.state import Cutoff, LibraryCutoffs, SearchState
from rocmpin.rules import finding_for
from rocmpin.target import Target

logger = logging.getLogger(__name__)

_RULE = "library-age"
_NAME = re.compile(r"[\w.-]*")
_FOR_DEVELOPERS = re.compile(r"(^|-)(all$|ci$|dev|doc|test|lint|typ|bench|example|notebook|tutorial|quality)")
"""The extras that are for a project's developers.

Many projects are tested beside a framework, or show it in their manual, and do not build on it.
"""


def hold_back_libraries(solver: Solver, request: Request, state: SearchState, solution: Solution) -> Solution:
    """Take the libraries of each framework that has a window of time from that window, where that costs nothing."""
    if solution.refused or request.newest_libraries:
        return solution
    for family in solver.matrix.families.values():
        if family.window_days is not None:
            holder = _LibraryHolder(solver, request, state, family, solution)
            holder.hold_libraries(family.window_days)
            request, state, solution = holder.request, holder.state, holder.solution
    return solution


class _LibraryHolder:
    """Holds back one family's libraries. `request`, `state` and `solution` are the best so far."""

    def __init__(self, solver: Solver, request: Request, state: SearchState, family: Family, newest: Solution) -> None:
        self._solver, self._matrix, self._catalog, self._family = solver, solver.matrix, solver.catalog, family
        self._asked, self._start, self._newest = request, state, newest
        self.request, self.state, self.solution = request, state, newest
        self._newest_versions: dict[str, Version] = {}
        """The version that each package which was tried would have had otherwise."""
        self._held: set[str] = set()
        self._fetch_errors: dict[str, RocmpinError] = {}

    def hold_libraries(self, window_days: int) -> None:
        lead = next((dist for dist in self._newest.dists if dist.name == self._family.lead), None)
        if lead is None or lead.version is None or not self._dated_wheels(self._libraries(self._newest).names):
            return
        dates = _FrameworkDates(self._matrix, self._catalog, self._asked.target, lead.name, lead.version)
        cutoff = dates.cutoff(window_days)
        if cutoff is None:
            return
        # An older release may bring libraries that the newest did not.
        while files := self._too_new(cutoff, dates):
            self._hold_where_possible(cutoff, files)
        self.solution = self.solution._replace(findings=(*self.solution.findings, *self._findings(lead, cutoff)))

    def _libraries(self, solution: Solution) -> _Libraries:
        return _Libraries(self._matrix, self._catalog, self._asked.target, self._family, solution)

    def _dated_wheels(self, names: set[str]) -> list[Artifact]:
        """The wheels that were chosen freely for these packages, from an index that dates them."""
        files = [file for name, file in sorted(self.solution.artifacts.items()) if name in names]
        dated = [file for file in files if file.is_wheel and file.day]
        return [file for file in dated if not self._asked.was_pinned(file.distribution)]

    def _too_new(self, cutoff: Cutoff, dates: _FrameworkDates) -> list[Artifact]:
        """The files of the libraries and their followers that are past the cutoff, and have not been tried yet."""
        libraries = self._libraries(self.solution)
        untried = (libraries.names | libraries.followers()).difference(self._newest_versions)
        late = filter(cutoff.is_too_new, self._dated_wheels(untried))
        return [file for file in late if not dates.look_mirrored(cutoff, libraries.releases_beside(file))]

    def _hold_where_possible(self, cutoff: Cutoff, files: Sequence[Artifact]) -> None:
        """Hold the packages back all at once, which takes one search, or else one by one."""
        self._newest_versions |= {file.name: file.version for file in files}
        if not self._hold(cutoff, files) and len(files) > 1:
            for file in files:
                self._hold(cutoff, [file])

    def _hold(self, cutoff: Cutoff, files: Sequence[Artifact]) -> bool:
        """Hold these files' packages back too, unless that spoils the answer. Return whether they are held."""
        names = {file.name for file in files}
        logger.debug("searching again, for %s as of %s", sorted(names), cutoff.end)
        request, state = self._stricter_request(cutoff, self._held | names)
        self._prefetch(cutoff, files)
        try:
            solution = self._solver.solve(request, state)
        except RocmpinError as error:
            self._fetch_errors |= dict.fromkeys(names, error)
            return False
        self._fetch_errors = {name: error for name, error in self._fetch_errors.items() if name not in names}
        if not self._is_as_good(solution) or not self._are_still_libraries(solution, names):
            return False
        self.request, self.state, self.solution = request, state, solution
        self._held |= names
        return True

    def _stricter_request(self, cutoff: Cutoff, names: set[str]) -> tuple[Request, SearchState]:
        asked, start = self._asked, self._start
        by_name = {**(start.cutoffs.by_name if start.cutoffs else {}), **dict.fromkeys(names, cutoff)}
        sdists = frozenset(file.url for file in self._newest.artifacts.values() if not file.is_wheel)
        pins = [Requirement.pinning(dist.name, dist.version) for dist in self._fixed_dists() if dist.version]
        return asked.constrained_by(pins), replace(start, cutoffs=LibraryCutoffs(by_name, asked.upgraded_from, sdists))

    def _fixed_dists(self) -> Iterator[Distribution]:
        """Yield what an old library's upper bounds must not move. A set needs no pin, since it is decided first."""
        chosen = {dist.name: dist for dist in self._newest.dists}
        for name, earlier in self._asked.preferred.items():
            if not self._matrix.is_managed(name) and self._asked.was_pinned(chosen.get(name, earlier)):
                yield earlier
        if self._family.name in self._asked.waivers.cpu:
            yield from (dist for dist in chosen.values() if self._matrix.family(dist.name) is self._family)

    def _prefetch(self, cutoff: Cutoff, files: Sequence[Artifact]) -> None:
        """Ask for the preferred releases' metadata, all at once. The first search has fetched the pages."""
        libraries = self._libraries(self.solution)
        for file in files:
            no_newer = [other for other in libraries.releases_beside(file) if other.version <= file.version]
            for preferred in cutoff.ordered(no_newer)[:1]:
                self._catalog.expect(Requirement.pinning(file.name, preferred.version), self._asked.target, None)

    def _is_as_good(self, solution: Solution) -> bool:
        """Whether it has the same frameworks and nothing new to warn of, such as an extra that an old release lacks."""
        same_builds = self._builds_in(solution) == self._builds_in(self._newest)
        return not solution.refused and same_builds and _warnings_in(solution) <= _warnings_in(self._newest)

    def _builds_in(self, solution: Solution) -> set[tuple[str, str | None]]:
        return {(str(dist), dist.index) for dist in solution.dists if self._matrix.is_managed(dist.name)}

    def _are_still_libraries(self, solution: Solution, names: set[str]) -> bool:
        """Whether these packages still build on the framework in this solution.

        A release from before a project took up the framework, or one that only reserved its name, is no gain.
        """
        were = names & self._libraries(self.solution).names
        return were.intersection(solution.artifacts) <= self._libraries(solution).names

    def _findings(self, lead: Distribution, cutoff: Cutoff) -> Iterator[Finding]:
        matrix, subject = self._matrix, str(lead)
        held = [dist for dist in self.solution.dists if dist.name in self._held]
        if older := [dist for dist in held if dist.version and dist.version < self._newest_versions[dist.name]]:
            reason = HeldBack(tuple(map(str, older)), cutoff.released)
            yield finding_for(matrix, _RULE, reason, subject=subject, packages=[dist.name for dist in older])
        if missed := sorted(self._fetch_errors):
            failure = NotHeldBack(tuple(missed), str(self._fetch_errors[missed[0]]))
            yield finding_for(
                matrix, _RULE, failure, subject=subject, packages=missed, severity=Severity.WARNING, fix=failure.fix
            )


def _warnings_in(solution: Solution) -> set[tuple[str, tuple[str, ...]]]:
    return {(finding.rule, finding.packages) for finding in solution.findings if finding.severity > Severity.NOTE}


class _FrameworkDates:
    """When a framework's release came out: by the matrix, or else by the index."""

    def __init__(self, matrix: Matrix, catalog: Catalog, target: Target, name: str, version: Version) -> None:
        self._catalog, self._target, self._name = catalog, target, name
        self._version = public(version)  # a ROCm build is as old as the release that it was made from
        self._builds = matrix.builds(name)

    def cutoff(self, window_days: int) -> Cutoff | None:
        """The release's cutoff, or None if it is the newest release there is or its date is not known."""
        known = [*(build.version for build in self._builds), *(file.version for file in self._files)]
        if all(public(other) <= self._version for other in known):
            return None
        listed = [build.row.released for build in self._builds if build.version == self._version]
        released = next(filter(None, listed), self._day_on_the_index)
        if released is None:
            return None
        days = min(window_days, (datetime.date.max - released).days)
        return Cutoff(released, released + datetime.timedelta(days=days))

    def look_mirrored(self, cutoff: Cutoff, files: Iterable[Artifact]) -> bool:
        """Whether the files seem to be dated by when a mirror copied them.

        By such dates, a library's very first release would win.
        """
        copied = self._day_on_the_index
        return copied is not None and copied > cutoff.end and all(map(cutoff.is_too_new, files))

    @cached_property
    def _day_on_the_index(self) -> datetime.date | None:
        return min((file.day for file in self._files if file.version == self._version and file.day), default=None)

    @cached_property
    def _files(self) -> list[Artifact]:
        try:
            files = self._catalog.listing(self._name, self._target, None).files
        except RocmpinError:
            return []  # the answer did not need this page
        return [file for file in files if not file.version.is_prerelease]


class _Libraries:
    """The packages of an answer that build on a framework, and the others that they move in step with, by metadata."""

    def __init__(self, matrix: Matrix, catalog: Catalog, target: Target, family: Family, solution: Solution) -> None:
        self._matrix, self._catalog, self._target, self._family = matrix, catalog, target, family
        self._dists = {dist.name: dist for dist in solution.dists}
        self._files = solution.artifacts
        self._members = {name for name in self._dists if matrix.family(name) is family}
        # numpy is the framework's own dependency, and so no library's to hold back.
        in_the_set = {name for name in self._members if matrix.part(name) is not Part.EXTENSION}
        managed = filter(matrix.is_managed, self._dists)
        self._exempt = self._with_dependencies(in_the_set).union(managed, family.keeps_current)
        offering = set(filter(self._offers_framework, self._dists))
        self.names = self._with_dependents(self._members | offering) - self._exempt
        """The names of the packages that build on the framework."""

    def _with_dependencies(self, names: set[str]) -> set[str]:
        while more := {name for name, dist in self._dists.items() if names.intersection(dist.via)} - names:
            names = names | more
        return names

    def _with_dependents(self, names: set[str]) -> set[str]:
        while more := {parent for name in names for parent in self._dists[name].via if parent in self._dists} - names:
            names = names | more
        return names

    def _offers_framework(self, name: str) -> bool:
        """Whether an extra brings this framework and none brings another, as when the user is to choose its build."""
        families = self._matrix.families_of(optional_dependencies(self._dists[name]))
        return families == [self._family] and name not in self._exempt

    def followers(self) -> set[str]:
        """The packages that outdated libraries move in step with, as far down as the family's row says.

        A library is outdated if it is behind its newest release.
        """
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
        """Whether the library tracks this dependency closely.

        One that asks for last month's release of something does. `rich>=11` tracks nothing.
        """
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
        """The releases in the listing that a dated file was chosen from, newest first. No other index is asked."""
        listings = self._catalog.listing(file.name, self._target, None).in_turn() if file.day else ()
        for listing in listings:
            if any(other.url == file.url for other in listing.files):
                return [other for other in listing.files if other.yanked is None and not other.version.is_prerelease]
        return []


def optional_dependencies(dist: Distribution) -> Iterator[str]:
    """Yield the names that a package's extras require, leaving out the extras for its developers.

    The lines are only matched, since parsing every line of a big project would be slow.
    """
    for text in dist.requires:
        extras = filter(None, extras_tested_in(text))
        if not all(map(_FOR_DEVELOPERS.search, extras)) and (name := _NAME.match(text.lstrip())):
            yield normalize(name[0])
