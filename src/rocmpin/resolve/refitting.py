"""Choose add-ons again for the set that was really taken.

Their candidates are ranked for the framework's best set. Where some library forces another, an add-on that merely
allows that set may have been taken in place of the ROCm build that was made for it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from rocmpin.matrix import Matrix
from rocmpin.model import Requirement, Severity
from rocmpin.resolve.request import Request
from rocmpin.resolve.sets import SetFinder
from rocmpin.resolve.solution import Solution


def fitting_add_ons(matrix: Matrix, solve: Callable[[Request], Solution], request: Request) -> Solution:
    solution = solve(request)
    if solution.refused or not _warnings_on_add_ons(matrix, solution):
        return solution
    moved = [
        taken.anchor
        for taken in solution.sets
        if (best := SetFinder(matrix, request, taken.family).best()) and best.anchor != taken.anchor
    ]
    if not moved:
        return solution
    pins = [Requirement.parse(f"{anchor.name}=={anchor.version}") for anchor in moved]
    refitted = solve(replace(request, constraints=(*request.constraints, *pins)))
    is_better = not refitted.refused and _warnings_on_add_ons(matrix, refitted) < _warnings_on_add_ons(matrix, solution)
    return refitted if is_better else solution


def _warnings_on_add_ons(matrix: Matrix, solution: Solution) -> int:
    warnings = [finding for finding in solution.findings if finding.severity is Severity.WARNING]
    return sum(any(map(matrix.is_add_on, finding.packages)) for finding in warnings)
