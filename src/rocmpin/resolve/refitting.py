"""Try another set for an add-on that came without its ROCm kernels.

A family's set is decided first, and an add-on's candidates are ranked for the best one. So an add-on that merely allows
the set may have been taken, in place of a ROCm build that was made for this set or for an older one.
"""

from __future__ import annotations

from collections.abc import Iterator

from rocmpin.matrix import Build, Matrix
from rocmpin.model import Distribution, Finding, Requirement, Severity
from rocmpin.reasons.addons import HoldsBack
from rocmpin.resolve.held_back import HELD_BACK, notes_on
from rocmpin.resolve.judging import check_part
from rocmpin.resolve.request import Request
from rocmpin.resolve.sets import BuildSet, SetFinder
from rocmpin.resolve.solution import Solution, Solve
from rocmpin.rules import finding_for


def fitting_add_ons(matrix: Matrix, solve: Solve, request: Request) -> Solution:
    solution = solve(request)
    if solution.refused or not _warnings_on_add_ons(matrix, solution):
        return solution
    for taken in solution.sets:
        for anchor, remarks in _anchors_to_try(matrix, request, solution, taken):
            refitted = solve(request.constrained_by([Requirement.pinning(anchor.name, anchor.version)]))
            if not refitted.refused and _warnings_on_add_ons(matrix, refitted) < _warnings_on_add_ons(matrix, solution):
                return refitted._replace(findings=(*refitted.findings, *remarks))
    return solution


def _anchors_to_try(
    matrix: Matrix, request: Request, solution: Solution, taken: BuildSet
) -> Iterator[tuple[Distribution, list[Finding]]]:
    """Each with what the user is to be told if it is taken."""
    sets = SetFinder(matrix, request, taken.family)
    if (best := sets.best()) and best.anchor != taken.anchor:
        # Some library forced this set. Once it is pinned, a search no longer tells why.
        yield taken.anchor, notes_on(taken.anchor, solution.findings)
    if taken.anchor.name in request.preferred:
        return  # a framework that is installed or locked is not exchanged for an add-on's sake
    # Kernels are what such an add-on is asked for, so a build that has them is worth an older framework.
    for add_on in solution.dists:
        if matrix.is_add_on(add_on.name) and matrix.family(add_on.name) is taken.family:
            made_for = _best_set_with_a_build(matrix, request, sets, add_on.name)
            if made_for and made_for.anchor != taken.anchor:
                reason, parties = HoldsBack(taken.anchor, made_for.anchor), [add_on.name, taken.anchor.name]
                yield made_for.anchor, [finding_for(matrix, HELD_BACK, reason, subject=add_on.name, packages=parties)]


def _best_set_with_a_build(matrix: Matrix, request: Request, sets: SetFinder, name: str) -> BuildSet | None:
    lines = request.lines_on(name)
    builds = [build for build in matrix.builds(name) if all(line.allows(build.version) for line in lines)]
    for build_set in sets.usable():
        if any(_is_made_for(matrix, request, build, build_set) for build in builds):
            return build_set
    return None


def _is_made_for(matrix: Matrix, request: Request, build: Build, build_set: BuildSet) -> bool:
    """The build pins this set, and nothing speaks against the two on this target."""
    pins = [line for line in map(Requirement.parse, build.requires) if line.pin]
    if not pins or not build_set.meets(pins):
        return False
    findings = check_part(matrix, request, [*build_set.required, matrix.distribution(build)])
    return all(finding.severity is Severity.NOTE for finding in findings)


def _warnings_on_add_ons(matrix: Matrix, solution: Solution) -> int:
    warnings = [finding for finding in solution.findings if finding.severity is Severity.WARNING]
    return sum(any(map(matrix.is_add_on, finding.packages)) for finding in warnings)
