"""The ROCm releases for which a request can be had with no ROCm on the host, by the matrix alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rocmpin.matrix import Family, Matrix, Part, Runtime, profile_of
from rocmpin.matrix.rows import BuildRow
from rocmpin.model import Distribution, Finding, Severity
from rocmpin.releases import Release
from rocmpin.resolve.freeing import releases_away
from rocmpin.resolve.request import Request
from rocmpin.resolve.sets import BuildSet, SetFinder


class Rank(NamedTuple):
    """The fields count in this order, and more is better."""

    reaches_the_gpu: bool
    has_own_code: bool
    """As against running with HSA_OVERRIDE_GFX_VERSION."""
    keeps_the_pins: bool
    nearness: int
    """To what was asked of a family before it was freed."""
    has_triton: bool
    versions: tuple[tuple[int, ...], ...]
    rocm: Release


class FirstChoice(NamedTuple):
    rocm: Release
    build_set: BuildSet
    sets: SetFinder
    """All the sets of that release."""


def standalone_releases(
    matrix: Matrix, request: Request, families: Sequence[Family], *, on_wsl: bool = False
) -> list[Release]:
    """Those for which each of the families has such a set with code for the GPUs, the newest builds first."""
    return [rank.rocm for rank in ranked_releases(matrix, request, families, on_wsl=on_wsl)]


def ranked_releases(matrix: Matrix, request: Request, families: Sequence[Family], *, on_wsl: bool) -> list[Rank]:
    """The same releases, each with the rank of the best sets that it could give."""
    ranks = []
    for rocm in matrix.series:
        if not all(_may_run_standalone(matrix, family, rocm) for family in families):
            continue
        sets = [_best_hope(matrix, request, family, rocm) for family in families]
        usable = [one for one in sets if one and runs_standalone(matrix, one.anchor, rocm)]
        if len(usable) == len(families):
            ranks.append(rank_of(matrix, request, usable, rocm, on_wsl=on_wsl))
    return sorted(ranks, reverse=True)


def _best_hope(matrix: Matrix, request: Request, family: Family, rocm: Release) -> BuildSet | None:
    """The best set if its index has each companion that its row does not name, which only resolving can show."""
    return _best_for_the_gpus(
        SetFinder(matrix, _on_rocm(request, rocm), family, index_has=lambda build_set, role: True)
    )


def first_choice(matrix: Matrix, request: Request, taken: BuildSet) -> FirstChoice | None:
    """What would be picked in this set's place if no GPU, Python, rule or other framework stood in the way."""
    family, choices = taken.family, []
    for rocm in matrix.series:
        if _may_run_standalone(matrix, family, rocm) and _may_match(matrix, taken, rocm):
            sets = SetFinder(matrix, _on_rocm(request, rocm), family)
            if sets.first_choice and runs_standalone(matrix, sets.first_choice.anchor, rocm):
                choices.append(FirstChoice(rocm, sets.first_choice, sets))

    def rank(choice: FirstChoice) -> tuple[int, tuple[int, ...], Release]:
        version = choice.build_set.lead.version
        nearness = -releases_away(matrix, request.original_requirements, choice.build_set.members)
        return nearness, version.release if version else (), choice.rocm

    return max(choices, key=rank, default=None)


def _may_match(matrix: Matrix, taken: BuildSet, rocm: Release) -> bool:
    """Whether a release may have as new a build as this set's. It spares listing the sets of most releases."""
    if taken.family.has_plugins or taken.anchor.version is None:
        return True  # a plugin runs on other releases than the one that it was built for
    builds = (build for role in taken.family.anchor_roles for build in matrix.builds_in(role))
    own = (build for build in builds if build.row.built_for and build.row.built_for.series == rocm)
    return any(build.version.release >= taken.anchor.version.release for build in own)


def _on_rocm(request: Request, rocm: Release) -> Request:
    return replace(request, target=replace(request.target, rocm=rocm))


def system_releases(matrix: Matrix, request: Request, families: Sequence[Family]) -> list[Release]:
    """Those that would serve the request if the host had them."""
    return [rocm for rocm in matrix.series if all(best_set(matrix, request, family, rocm) for family in families)]


def _may_run_standalone(matrix: Matrix, family: Family, rocm: Release) -> bool:
    """A look at the rows, which spares judging the sets of most releases."""
    if family.has_plugins and _has_sdk(matrix, rocm):
        return True
    rows = [row for row in _rows_of(matrix, family) if row.runtime is not Runtime.HOST]
    return any(row.built_for and row.built_for.series == rocm for row in rows)


def _rows_of(matrix: Matrix, family: Family) -> list[BuildRow]:
    builds = [build for role in family.anchor_roles for build in matrix.builds_in(role)]
    return [build.row for build in builds if build.row.runtime.uses_rocm]


def is_supported(matrix: Matrix, family: Family, gfx: str) -> bool:
    """Whether any build may run on the GPU, whatever the ROCm, the Python and the pins."""
    gpu = matrix.gpus.get(gfx)
    if gpu and gpu.has_override_for(family.name):
        return True
    lists = [row.accepts for row in _rows_of(matrix, family) if row.accepts]
    if lists and not any(gfx in accepted for accepted in lists):
        return False
    for row in _rows_of(matrix, family):
        series = matrix.series_of(row.built_for)
        if matrix.covers(row.gfx or (series.gpus if series else ()), gfx):
            return True
    return False


def best_set(matrix: Matrix, request: Request, family: Family, rocm: Release) -> BuildSet | None:
    """None also if it is in doubt for the GPUs, which a pin would otherwise overrule."""
    return _best_for_the_gpus(SetFinder(matrix, _on_rocm(request, rocm), family))


def _best_for_the_gpus(sets: SetFinder) -> BuildSet | None:
    best = sets.best()
    return best if best and not lacks_gpu_code(best.findings) else None


def lacks_gpu_code(findings: Sequence[Finding]) -> bool:
    return any(finding.rule == "gfx-missing" and finding.severity > Severity.NOTE for finding in findings)


def runs_standalone(matrix: Matrix, dist: Distribution, rocm: Release) -> bool:
    """Whether the build brings this very release, or links one that the pip SDK can stand in for."""
    profile = profile_of(matrix, dist)
    if profile.runtime is Runtime.HOST:
        return profile.part is Part.PLUGIN and _has_sdk(matrix, rocm)  # only a plugin looks for it in site-packages
    return profile.built_for is not None and profile.built_for.series == rocm


def _has_sdk(matrix: Matrix, rocm: Release) -> bool:
    """One that is known to have a package for each GPU."""
    series = matrix.series[rocm]
    return bool(series.sdk_source and series.gpus)


def rank_of(matrix: Matrix, request: Request, sets: Sequence[BuildSet], rocm: Release, *, on_wsl: bool) -> Rank:
    bundles_runtime = any(profile_of(matrix, one.anchor).runtime is Runtime.BUNDLED for one in sets)
    rules = {finding.rule for one in sets for finding in one.findings}
    return Rank(
        reaches_the_gpu=not (on_wsl and bundles_runtime),
        has_own_code="gfx-override" not in rules,
        keeps_the_pins=all(request.was_pinned(one.anchor) for one in sets),
        nearness=-sum(releases_away(matrix, request.original_requirements, one.members) for one in sets),
        has_triton=not any(one.lacks_triton for one in sets),
        versions=tuple(one.lead.version.release for one in sets if one.lead.version),
        rocm=rocm,
    )
