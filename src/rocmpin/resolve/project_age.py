"""Give an old project the releases that it was written with, wherever it leaves a version open.

Its authors tested with whatever was newest, and a library's next major release is seldom in their bounds. As with a
framework's libraries, this only reorders the candidates, and the result is taken only if it is no worse otherwise.
"""

from __future__ import annotations

import datetime
from collections.abc import Collection
from dataclasses import replace

from rocmpin.errors import RocmpinError
from rocmpin.matrix import Matrix
from rocmpin.model import Distribution, Requirement
from rocmpin.reasons.notes import OfTheProjectsTime
from rocmpin.resolve.library_age import LIBRARY_AGE, FrameworkDates, goes_with_a_framework, is_as_good, lead_version
from rocmpin.resolve.request import Request
from rocmpin.resolve.solution import Solution, Solver
from rocmpin.resolve.state import Cutoff, LibraryCutoffs, SearchState
from rocmpin.rules import finding_for

WINDOW = datetime.timedelta(days=90)
"""How long after a project's last commit a release still counts as being of its time, which takes in its bug fixes."""
_YEAR_OF_PYTHON_3_0 = 2011
"""Since 3.8, Python 3.x has come out in October of this year plus x."""


def hold_to_project_age(solver: Solver, request: Request, state: SearchState, solution: Solution) -> Solution:
    """Prefer the releases from the time of the project's last commit, for all that is freely chosen."""
    if solution.refused or request.newest_libraries or request.last_commit is None:
        return solution
    cutoffs = _cutoffs(solver, request, request.last_commit, solution)
    if not _has_later_releases(request, solution, cutoffs):
        return solution
    try:
        held = solver.solve(_keeping_earlier_pins(solver.matrix, request, solution), replace(state, cutoffs=cutoffs))
    except RocmpinError:
        return solution
    older = _changed(solution, held, first=request.names)
    if not older or not is_as_good(solver.matrix, held, solution):
        return solution
    assert cutoffs.for_others
    reason = OfTheProjectsTime(tuple(map(str, older)), request.last_commit, cutoffs.for_others.end)
    note = finding_for(solver.matrix, LIBRARY_AGE, reason, packages=[dist.name for dist in older])
    return held._replace(findings=(*held.findings, note))


def _cutoffs(solver: Solver, request: Request, last_commit: datetime.date, solution: Solution) -> LibraryCutoffs:
    matrix = solver.matrix
    end = max([last_commit, *_days_to_know(solver, request, solution)]) + WINDOW
    exempt = {name for family in matrix.families.values() for name in family.keeps_current}
    exempt.update(name for name in solution.artifacts if goes_with_a_framework(matrix, name))
    sdists = frozenset(file.url for file in solution.artifacts.values() if not file.is_wheel)
    # No release is too old here: a dormant package's last one is what the project ran with.
    return LibraryCutoffs({}, request.upgraded_from, sdists, Cutoff(datetime.date.min, end), frozenset(exempt))


def _has_later_releases(request: Request, solution: Solution, cutoffs: LibraryCutoffs) -> bool:
    assert cutoffs.for_others
    wheels = [file for file in solution.artifacts.values() if file.is_wheel and file.name not in cutoffs.exempt]
    return any(not request.was_pinned(file.distribution) for file in filter(cutoffs.for_others.is_too_new, wheels))


def _keeping_earlier_pins(matrix: Matrix, request: Request, solution: Solution) -> Request:
    """Pin what is installed or locked, which an old library's upper bounds must not move."""
    kept = [dist for dist in solution.dists if request.was_pinned(dist) and not matrix.is_managed(dist.name)]
    return request.constrained_by(Requirement.pinning(dist.name, dist.version) for dist in kept)


def _changed(before: Solution, after: Solution, first: Collection[str]) -> list[Distribution]:
    """Return the packages whose versions differ, with those of these names first."""
    versions = {dist.name: dist.version for dist in before.dists}
    changed = [dist for dist in after.dists if versions.get(dist.name, dist.version) != dist.version]
    return sorted(changed, key=lambda dist: dist.name not in first)


def _days_to_know(solver: Solver, request: Request, solution: Solution) -> list[datetime.date]:
    """Return the days of the Python, the git dependencies and the frameworks whose libraries go by date.

    A release has to know those too.
    """
    days = [datetime.date(_YEAR_OF_PYTHON_3_0 + request.target.python[1], 10, 31)]
    for family in solver.matrix.families.values():
        if family.window_days is not None and (version := lead_version(family, solution)):
            released = FrameworkDates(solver, request, family).released(version)
            days.append(released or datetime.date.max - WINDOW)  # with no date, nothing is held
    return [*days, *(file.day for file in solution.artifacts.values() if file.tree and file.day)]
