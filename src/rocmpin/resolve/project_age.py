"""Give an old project the releases that it was written with, wherever it leaves a version open.

Its authors tested with whatever was newest, and a library's next major release is seldom in their bounds. As with a
framework's libraries, this only reorders the candidates, and the result is taken only if it is no worse otherwise.
"""

from __future__ import annotations

import datetime
from dataclasses import replace

from rocmpin.errors import RocmpinError
from rocmpin.model import Requirement
from rocmpin.reasons.notes import OfTheProjectsTime
from rocmpin.resolve.library_age import LIBRARY_AGE, FrameworkDates, goes_with_a_framework, is_as_good, lead_version
from rocmpin.resolve.request import Request
from rocmpin.resolve.solution import Solution, Solver
from rocmpin.resolve.state import Cutoff, LibraryCutoffs, SearchState
from rocmpin.rules import finding_for

_WINDOW = datetime.timedelta(days=90)
"""How long after a project's last commit a release still counts as being of its time, which takes in its bug fixes."""
_YEAR_OF_PYTHON_3_0 = 2011
"""Since 3.8, Python 3.x has come out in October of this year plus x."""


def hold_to_project_age(solver: Solver, request: Request, state: SearchState, solution: Solution) -> Solution:
    """Prefer the releases from the time of the project's last commit, for all that is freely chosen."""
    if solution.refused or request.newest_libraries or request.last_commit is None:
        return solution
    matrix = solver.matrix
    cutoff = Cutoff(datetime.date.min, max([request.last_commit, *_days_to_know(solver, request, solution)]) + _WINDOW)
    exempt = {name for family in matrix.families.values() for name in family.keeps_current}
    exempt.update(name for name in solution.artifacts if goes_with_a_framework(matrix, name))
    free = [file for file in solution.artifacts.values() if not request.was_pinned(file.distribution)]
    if not any(cutoff.is_too_new(file) and file.is_wheel and file.name not in exempt for file in free):
        return solution

    sdists = frozenset(file.url for file in solution.artifacts.values() if not file.is_wheel)
    cutoffs = LibraryCutoffs({}, request.upgraded_from, sdists, for_others=cutoff, exempt=frozenset(exempt))
    # An old library's upper bounds must not move what is installed or locked.
    kept = [dist for dist in solution.dists if request.was_pinned(dist) and not matrix.is_managed(dist.name)]
    stricter = request.constrained_by(Requirement.pinning(dist.name, dist.version) for dist in kept)
    try:
        held = solver.solve(stricter, replace(state, cutoffs=cutoffs))
    except RocmpinError:
        return solution
    newest = {dist.name: dist.version for dist in solution.dists}
    older = [dist for dist in held.dists if newest.get(dist.name, dist.version) != dist.version]
    if not older or not is_as_good(matrix, held, solution):
        return solution
    older.sort(key=lambda dist: dist.name not in request.names)
    reason = OfTheProjectsTime(tuple(map(str, older)), request.last_commit)
    note = finding_for(matrix, LIBRARY_AGE, reason, packages=[dist.name for dist in older])
    return held._replace(findings=(*held.findings, note))


def _days_to_know(solver: Solver, request: Request, solution: Solution) -> list[datetime.date]:
    """Return when the Python came out, and each framework whose libraries go by date. A release must know those too."""
    days = [datetime.date(_YEAR_OF_PYTHON_3_0 + request.target.python[1], 10, 31)]
    for family in solver.matrix.families.values():
        if family.window_days is not None and (version := lead_version(family, solution)):
            released = FrameworkDates(solver, request, family).released(version)
            days.append(released or datetime.date.max - _WINDOW)  # with no date, nothing is held
    return days
