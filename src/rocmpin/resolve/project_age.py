"""Give an old project the releases that it was written with, wherever it leaves a version open.

Its authors tested with whatever was newest, and a library's next major release is seldom in their bounds. As with a
framework's libraries, this only reorders the candidates, and the result is taken only if it is no worse otherwise.
"""

from __future__ import annotations

import datetime
from collections.abc import Collection, Iterator, Sequence, Set
from dataclasses import replace

from rocmpin.errors import RocmpinError
from rocmpin.matrix import Matrix
from rocmpin.model import Distribution, Requirement
from rocmpin.reasons.candidates import SdistNotAllowed
from rocmpin.reasons.notes import OfThePinsTime, OfTheProjectsTime
from rocmpin.resolve.catalog import Artifact
from rocmpin.resolve.comparing import has_same_builds, unless_worse
from rocmpin.resolve.library_age import (
    LIBRARY_AGE,
    FrameworkDates,
    goes_with_a_framework,
    is_cap,
    lead_version,
    optional_dependencies,
)
from rocmpin.resolve.request import Request
from rocmpin.resolve.solution import Solution, Solver
from rocmpin.resolve.state import A_YEAR, Cutoff, LibraryCutoffs, SearchState
from rocmpin.resolve.versions import bounds_of
from rocmpin.rules import finding_for
from rocmpin.target import Release

WINDOW = datetime.timedelta(days=90)
"""How long after a project's last commit a release still counts as being of its time, which takes in its bug fixes."""
_YEAR_OF_PYTHON_3_0 = 2011
"""Since 3.8, Python 3.x has come out in October of this year plus x."""


def hold_to_project_age(solver: Solver, request: Request, state: SearchState, solution: Solution) -> Solution:
    """Prefer the releases from the time of the project's last commit, for all that is freely chosen."""
    if solution.refused or request.newest_libraries or request.last_commit is None:
        return solution
    own_day = max([request.last_commit, day_of_python(request.target.python)])
    later_day = max([own_day, *_days_to_know(solver, request, solution)])
    held = _held_to(solver, request, state, solution, _cutoffs(solver, request, later_day, solution))
    if own_day < later_day:
        # What has nothing to do with the framework or the git dependencies need not know them.
        tied = _tied_to_later_code(solver.matrix, held)
        pins = [Requirement.pinning(one.name, one.version) for one in held.dists if one.name in tied and not one.tree]
        cutoffs = _cutoffs(solver, request, own_day, held).exempting(tied)
        # With those pinned, a search no longer tells why they were chosen.
        held = _held_to(solver, request.constrained_by(pins), state, held, cutoffs)._replace(findings=held.findings)
    older = _changed(solution, held, first=request.names)
    if not older:
        return solution
    reason = OfTheProjectsTime(tuple(map(str, older)), request.last_commit, later_day + WINDOW)
    note = finding_for(solver.matrix, LIBRARY_AGE, reason, packages=[dist.name for dist in older])
    return held._replace(findings=(*held.findings, note))


def _held_to(
    solver: Solver, request: Request, state: SearchState, solution: Solution, cutoffs: LibraryCutoffs
) -> Solution:
    if not _has_later_releases(request, solution, cutoffs):
        return solution
    held = _solve_stricter(solver, request, replace(state, cutoffs=cutoffs), solution)
    if held is solution and (needing := _needing_an_sdist(solver, request, replace(state, cutoffs=cutoffs))):
        return _solve_stricter(solver, request, replace(state, cutoffs=cutoffs.exempting(needing)), solution)
    return held


def _tied_to_later_code(matrix: Matrix, solution: Solution) -> set[str]:
    """Return the packages that share a dependency with a framework or a git checkout, and all that those require."""
    libraries = [dist for dist in solution.dists if not dist.is_users_project]

    def with_dependencies(names: set[str]) -> set[str]:
        while more := {dist.name for dist in libraries if names.intersection(dist.via)} - names:
            names = names | more
        return names

    tied = with_dependencies({dist.name for dist in libraries if dist.tree or matrix.is_managed(dist.name)})
    tied |= {dist.name for dist in libraries if tied.intersection(optional_dependencies(dist))}
    parents = {dist.name: set(dist.via).intersection(other.name for other in libraries) for dist in libraries}
    while more := {parent for name in tied for parent in parents[name]} - tied:
        tied |= more
    return with_dependencies(tied)


def _needing_an_sdist(solver: Solver, request: Request, state: SearchState) -> set[str]:
    """Return the packages whose releases of that time require one that has to be built, as omegaconf 2.3 does."""
    try:
        reasons = [finding.reason for finding in solver.solve(request, state).findings]
    except RocmpinError:
        return set()
    return {name for reason in reasons if isinstance(reason, SdistNotAllowed) for name in reason.needed_by}


def _cutoffs(solver: Solver, request: Request, day: datetime.date, solution: Solution) -> LibraryCutoffs:
    sdists = frozenset(file.url for file in solution.artifacts.values() if not file.is_wheel)
    oldest = {line.name: bound for line in _kept_current(solver.matrix) for bound in bounds_of(line)}
    exempt = _never_held(solver.matrix, solution).difference(oldest)
    floors = {name: max(bound, request.upgraded_from.get(name, bound)) for name, bound in oldest.items()}
    # No release is too old here: a dormant package's last one is what the project ran with.
    cutoff = Cutoff(datetime.date.min, day + WINDOW)
    # It may take a new series to catch up with a later Python or framework, but never with the project.
    series_known_on = day if day == request.last_commit else cutoff.end
    return LibraryCutoffs({}, {**request.upgraded_from, **floors}, sdists, cutoff, exempt, series_known_on)


def _kept_current(matrix: Matrix) -> list[Requirement]:
    return [line for family in matrix.families.values() for line in family.keeps_current]


def _never_held(matrix: Matrix, solution: Solution) -> frozenset[str]:
    current = [line.name for line in _kept_current(matrix)]
    return frozenset([*current, *(name for name in solution.artifacts if goes_with_a_framework(matrix, name))])


def _has_later_releases(request: Request, solution: Solution, cutoffs: LibraryCutoffs) -> bool:
    assert cutoffs.for_others
    wheels = [file for file in solution.artifacts.values() if file.is_wheel and file.name not in cutoffs.exempt]
    return any(not request.was_pinned(file.distribution) for file in filter(cutoffs.for_others.is_too_new, wheels))


def _solve_stricter(solver: Solver, request: Request, state: SearchState, solution: Solution) -> Solution:
    """Return the answer to a stricter request or state, or else `solution` if that answer would be worse."""
    # An old library's upper bounds must not move what is installed or locked. But to keep a mere dependency, such as
    # the fsspec that came with torch, would be to take a far older library that has no bound on it.
    kept = [dist for dist in solution.dists if request.was_pinned(dist) and not solver.matrix.is_managed(dist.name)]
    kept = [dist for dist in kept if dist.requested or dist.name not in request.installed]
    pinned = request.constrained_by(Requirement.pinning(dist.name, dist.version) for dist in kept)
    held = unless_worse(lambda: solver.solve(pinned, state), solution)
    return held if held and has_same_builds(solver.matrix, held, solution) else solution


def _changed(before: Solution, after: Solution, first: Collection[str]) -> list[Distribution]:
    """Return the packages whose versions differ, with those of these names first."""
    versions = {dist.name: dist.version for dist in before.dists}
    changed = [dist for dist in after.dists if versions.get(dist.name, dist.version) != dist.version]
    return sorted(changed, key=lambda dist: dist.name not in first)


def _days_to_know(solver: Solver, request: Request, solution: Solution) -> list[datetime.date]:
    """Return the days of the git dependencies and the frameworks whose libraries go by date.

    A release has to know those too.
    """
    days = []
    for family in solver.matrix.families.values():
        if family.window_days is not None and (version := lead_version(family, solution)):
            released = FrameworkDates(solver, request, family).released(version)
            days.append(released or datetime.date.max - WINDOW)  # with no date, nothing is held
    return [*days, *(file.day for file in solution.artifacts.values() if file.tree and file.day)]


def day_of_python(python: Release) -> datetime.date:
    return datetime.date(_YEAR_OF_PYTHON_3_0 + python[1], 10, 31)


# Pins that are older than the last commit


def hold_majors_for_old_pins(solver: Solver, request: Request, state: SearchState, solution: Solution) -> Solution:
    """Keep what a project's pinned packages depend on to the major versions of their time, as NumPy 1 for 2023's.

    A late commit, or a framework that ROCm has moved, makes a project look newer than its pins are.
    """
    if solution.refused or request.newest_libraries or request.last_commit is None:
        return solution
    bounds = list(_majors_of_the_pins_time(solver, request, solution))
    held = _solve_stricter(solver, request.constrained_by(bounds), state, solution) if bounds else solution
    if held is solution and len(bounds) > 1:
        for bound in bounds:
            stricter = _solve_stricter(solver, request.constrained_by([bound]), state, held)
            if stricter is not held:
                request, held = request.constrained_by([bound]), stricter
    names = {bound.name for bound in bounds}
    older = [dist for dist in _changed(solution, held, first=request.names) if dist.name in names]
    if not older:
        return solution
    reason = OfThePinsTime(tuple(map(str, older)))
    note = finding_for(solver.matrix, LIBRARY_AGE, reason, packages=[dist.name for dist in older])
    return held._replace(findings=(*held.findings, note))


def _majors_of_the_pins_time(solver: Solver, request: Request, solution: Solution) -> Iterator[Requirement]:
    """Yield an upper bound for each dependency of a pinned package that is past the major version of the pins' time."""
    files, never_held = solution.artifacts, _never_held(solver.matrix, solution)
    capped = {name for name in files.keys() - never_held if any(map(is_cap, request.lines_on(name)))}
    # Its authors ran all their pins together, so the newest gives the time. An override is a later thought.
    overridden = {override.requirement.name for override in request.overrides if override.is_given}
    days = [day for name in capped - overridden if (day := files[name].day)]
    if not days:
        return
    cutoff = Cutoff(datetime.date.min, max(days) + WINDOW)
    for dist in solution.dists:
        is_free = dist.name in files and dist.name not in capped | never_held and not request.was_pinned(dist)
        if is_free and capped.intersection(dist.via) and cutoff.is_too_new(files[dist.name]):
            demands = [*request.lines_on(dist.name), *_demands_on(dist, capped | never_held, request, solution)]
            yield from _below_next_major(solver, request, files[dist.name], demands, cutoff)


def _demands_on(dist: Distribution, fixed: Set[str], request: Request, solution: Solution) -> list[Requirement]:
    """Return what those of a package's parents require of it that cannot go back with it."""
    parents = [parent for parent in solution.dists if parent.name in fixed and parent.name in dist.via]
    return [line for parent in parents for line in parent.needs(request.target) if line.name == dist.name]


def _below_next_major(
    solver: Solver, request: Request, taken: Artifact, demands: Sequence[Requirement], cutoff: Cutoff
) -> Iterator[Requirement]:
    """Yield the bound that keeps a package to its major version at the cutoff, if that has a wheel which will do."""
    files = solver.catalog.listing(taken.name, request.target, None).files
    wheels = [file for file in files if file.is_wheel and not file.version.is_prerelease]
    major = _major_for(wheels, cutoff, day_of_python(request.target.python), default=taken.version.major)
    of_that_major = [file.version for file in wheels if file.version.major == major]
    is_possible = any(all(line.allows(version) for line in demands) for version in of_that_major)
    if is_possible and major < taken.version.major < A_YEAR:
        yield Requirement.parse(f"{taken.name}<{major + 1}")


def _major_for(wheels: Sequence[Artifact], cutoff: Cutoff, python: datetime.date, default: int) -> int:
    """Return the major version at the cutoff, or a later one if that had ended before the day of the Python.

    protobuf 3 still had releases when Python 3.11 was in testing, though 4 was out by then.
    """

    def newest_at(day: datetime.date) -> int | None:
        return max((file.version.major for file in wheels if file.day and file.day <= day), default=None)

    at_the_latest = newest_at(max(cutoff.end, python + WINDOW))
    if at_the_latest is None:
        return default
    knowing_the_python = {file.version.major for file in wheels if file.day and file.day >= python - WINDOW}
    earliest = newest_at(cutoff.end) or 0
    return min([at_the_latest, *(major for major in knowing_the_python if major >= earliest)])
