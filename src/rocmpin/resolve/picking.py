"""Pick the ROCm for a host that has none: the best release for which the whole request resolves and brings it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rocmpin.matrix import Family, Matrix, Part, Profile, Runtime, profile_of
from rocmpin.matrix.sdk import DEVICE_EXTRA
from rocmpin.releases import Release
from rocmpin.resolve.request import Request
from rocmpin.resolve.solution import Solution
from rocmpin.resolve.standalone import lacks_gpu_code, runs_standalone, standalone_releases
from rocmpin.rules import errors_in


class Picked(NamedTuple):
    rocm: Release
    sdk: str | None
    """The requirement to add, if a plugin links a ROCm that it does not bring."""


class Unpicked(NamedTuple):
    families: Sequence[Family]
    """Those that the request is known to reach."""
    refused_on: Release | None = None
    """The release whose refusal says why. None if the families have no build that would do."""


def pick_rocm(
    matrix: Matrix, request: Request, solve: Callable[[Release], Solution], *, on_wsl: bool
) -> Picked | Unpicked:
    """A dependency may bring a framework, or pin it, so only resolving shows which release will do."""
    families = request.sure_families(matrix)
    first_refused = None
    for rocm in releases_to_try(matrix, request, families, on_wsl=on_wsl):
        solution = solve(rocm)
        builds = _gpu_builds(matrix, solution)
        if solution.refused:
            first_refused = first_refused or rocm
            if not _blames_a_framework(matrix, solution):
                return Unpicked(families, rocm)
        elif _all_run_standalone(matrix, builds, rocm) and not lacks_gpu_code(solution.findings):
            return Picked(rocm, _sdk_for(matrix, builds, rocm, request.target.gfx))
        else:
            families = matrix.families_of(build.name for build in builds)
    is_hopeless = bool(families) and not standalone_releases(matrix, request, families)
    return Unpicked(families, None if is_hopeless else first_refused)


def releases_to_try(matrix: Matrix, request: Request, families: Sequence[Family], *, on_wsl: bool) -> list[Release]:
    if families:
        return standalone_releases(matrix, request, families, on_wsl=on_wsl)
    releases: list[Release] = []
    # Those that suit every framework come first, as it is not yet known which one is reached.
    every = list(matrix.families.values())
    for some in (every, *([family] for family in every)):
        releases += standalone_releases(matrix, request, some, on_wsl=on_wsl)
    return list(dict.fromkeys(releases))


def _blames_a_framework(matrix: Matrix, solution: Solution) -> bool:
    return any(matrix.governs(name) for error in errors_in(solution.findings) for name in error.packages)


def _gpu_builds(matrix: Matrix, solution: Solution) -> list[Profile]:
    profiles = [profile_of(matrix, dist) for dist in solution.dists if matrix.family(dist.name)]
    return [profile for profile in profiles if profile.uses_rocm and profile.role and profile.role.gpu_code]


def _all_run_standalone(matrix: Matrix, builds: Sequence[Profile], rocm: Release) -> bool:
    return all(runs_standalone(matrix, build.dist, rocm) for build in builds if build.part is not Part.EXTENSION)


def _sdk_for(matrix: Matrix, builds: Sequence[Profile], rocm: Release, gpus: Sequence[str]) -> str | None:
    if not matrix.sdk or not any(build.runtime is Runtime.HOST for build in builds):
        return None
    extras = ",".join(["libraries", *(f"{DEVICE_EXTRA}{gfx}" for gfx in gpus)])
    return f"{matrix.sdk.package}[{extras}]=={rocm}.*"
