"""Tell a release that was never built for ROCm from one whose build does not fit.

The search bends the nearest set to such a pin and reports how that breaks, which blames a build nobody asked for.
"""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import Version

from rocmpin.matrix import Family, Matrix, Part, public
from rocmpin.model import Finding, Requirement
from rocmpin.reasons.refusals import Demand, NoRocmBuild, demands_in
from rocmpin.resolve.culprits import Conflict
from rocmpin.resolve.listed_sets import ListedSets
from rocmpin.resolve.nearness import bounds_of, distance
from rocmpin.resolve.request import Request
from rocmpin.resolve.sets import SetFinder
from rocmpin.resolve.translation import for_rocm
from rocmpin.resolve.trials import Trials
from rocmpin.rules import finding_for


def missing_build(trials: Trials, conflict: Conflict) -> Finding | None:
    matrix, request = trials.matrix, conflict.request
    if request.locked or not matrix.series_of(request.target.rocm):
        return None
    for demand in _demands(conflict):
        wanted = for_rocm(matrix, demand.requirement)
        family = matrix.family(wanted.name)
        if family and family.name not in request.waivers.cpu and _is_missing(trials, conflict, family, wanted):
            return _finding(matrix, request, family, demand._replace(requirement=wanted))
    return None


def _is_missing(trials: Trials, conflict: Conflict, family: Family, wanted: Requirement) -> bool:
    matrix, request = trials.matrix, conflict.request
    if not _names_a_release(matrix, wanted):
        return False
    known = _built_releases(matrix, request, family, wanted.name)
    if not known or any(map(wanted.allows, known)):
        return False
    # A pin can take a build that the matrix does not list.
    alone = Request((wanted,), request.target, waivers=request.waivers, named_origins=request.named_origins)
    return conflict.culprits == [wanted] or not trials.run(alone).works


def _demands(conflict: Conflict) -> Iterator[Demand]:
    yield from map(Demand, conflict.culprits)
    for finding in conflict.findings:
        yield from demands_in(finding)


def _names_a_release(matrix: Matrix, wanted: Requirement) -> bool:
    """As against one file, one labelled build or a nightly, of which the search has more to say."""
    if wanted.url or not wanted.specifier or matrix.part(wanted.name) not in (Part.CORE, Part.COMPANION, Part.PLUGIN):
        return False
    return wanted.pin is None or not (wanted.pin.local or wanted.pin.is_devrelease)


def _built_releases(matrix: Matrix, request: Request, family: Family, name: str) -> set[Version]:
    """For any ROCm and Python."""
    members = [member for listed in ListedSets(matrix, family, request.target).all() for member in listed.values()]
    releases = {public(member.version) for member in members if member.name == name and member.version}
    return releases | {public(build.version) for build in matrix.builds(name) if build.row.runtime.uses_rocm}


def _finding(matrix: Matrix, request: Request, family: Family, demand: Demand) -> Finding:
    wanted = demand.requirement
    unbounded = Request((Requirement(wanted.name),), request.target, waivers=request.waivers)
    members = (one.members[matrix.slot(wanted.name)] for one in SetFinder(matrix, unbounded, family).usable())
    offered = {public(member.version) for member in members if member.version}
    nearest = sorted(offered, key=lambda version: distance(wanted, version))
    known = _built_releases(matrix, request, family, wanted.name)
    is_covered = any(min(known) <= bound <= max(known) for bound in bounds_of(wanted))
    assert request.target.rocm
    reason = NoRocmBuild(demand, request.target.rocm, tuple(nearest), None if is_covered else matrix.date)
    parties = [wanted.name, demand.parent.name] if demand.parent else [wanted.name]
    evidence = [f"inferred: the builds that the matrix of {matrix.date} lists"]
    return finding_for(matrix, "not-on-index", reason, packages=parties, evidence=evidence, location=wanted.location)
