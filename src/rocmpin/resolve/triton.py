"""Which Triton to take. It goes by three names, and only one of them can be installed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rocmpin.matrix import Build, Matrix, Part, public
from rocmpin.model import Distribution, Requirement
from rocmpin.resolve.request import Request
from rocmpin.target import Target


def own_triton(matrix: Matrix, target: Target, framework: Distribution) -> Distribution | None:
    """The newest Triton that a build requires and that its own source has."""
    origin = matrix.locate(framework.index)
    for requirement in framework.needs(target):
        if origin is None or matrix.part(requirement.name) is not Part.TRITON:
            continue
        held = [build.version for build in matrix.builds(requirement.name) if origin.holds(build)]
        if version := max(filter(requirement.allows, held), default=None):
            return Distribution(requirement.name, version, framework.index, via=(framework.name,), requested=False)
    return None


class _Rank(NamedTuple):
    """False is better, and the fields count in this order."""

    other_name: bool
    not_pinned_earlier: bool
    vendors_own: bool
    of_other_age: bool


def listed_tritons(
    matrix: Matrix, request: Request, requirements: Sequence[Requirement], framework_indexes: Sequence[str]
) -> list[Distribution]:
    """The matrix's Tritons that match, for a request in which no framework names its own."""
    builds = _all_builds(matrix)
    of_age = {build.version.release[:2] for build in builds if build.row.fits(request.target.rocm)}
    names = {requirement.name for requirement in requirements}
    earlier = {(dist.name, dist.version) for dist in request.preferred.values()}

    def rank(build: Build) -> _Rank:
        return _Rank(
            other_name=build.name not in names,
            not_pinned_earlier=(build.name, build.version) not in earlier,
            vendors_own=build.version.local is not None,
            of_other_age=build.version.release[:2] not in of_age,
        )

    matching = [build for build in builds if _matches(build, request, requirements)]
    matching.sort(key=lambda build: public(build.version), reverse=True)
    return [_in_nearest_folder(matrix.distribution(build), framework_indexes) for build in sorted(matching, key=rank)]


def _all_builds(matrix: Matrix) -> list[Build]:
    roles = [role for role in matrix.roles.values() if role.part is Part.TRITON]
    return [build for role in roles for build in matrix.builds_in(role) if not build.row.avoid]


def _matches(build: Build, request: Request, requirements: Sequence[Requirement]) -> bool:
    if build.row.source in request.skip_sources:
        return False
    return all(requirement.allows(build.version) for requirement in requirements)


def _in_nearest_folder(triton: Distribution, framework_indexes: Sequence[str]) -> Distribution:
    """A file at the root of a source is listed only in its folders, so it is looked for in the nearest torch's."""
    for index in framework_indexes:
        if index.startswith(triton.index or ""):
            return replace(triton, index=index)
    return triton
