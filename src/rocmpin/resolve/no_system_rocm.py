"""Pick the ROCm for a host that has none: the best release for which the request resolves to wheels that bring ROCm."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from rocmpin.matrix import Build, Family, Matrix, Part, Profile, Runtime, profile_of
from rocmpin.matrix.availability import DEVICE_EXTRA
from rocmpin.matrix.rows import BuildRow
from rocmpin.model import Distribution, Finding, Override, Reason, Requirement, Severity
from rocmpin.reasons.notes import BundlesRuntimeOnWsl, RejectedByFinding, SetSkipped, SharesRocm
from rocmpin.resolve.held_back import SkippedSet, have_same_cause, notes_on
from rocmpin.resolve.request import Request, releases_away
from rocmpin.resolve.sets import BuildSet, SetFinder, is_soft
from rocmpin.resolve.solution import Solution
from rocmpin.rules import errors_in
from rocmpin.rules.platform import override_targets_in
from rocmpin.target import Release

# A set with one of these findings may be usable, but any release whose set has none is picked before it.
_RANK_LOWER = ("gfx-missing", "gfx-override", "no-triton")


class PickedRocm(NamedTuple):
    """The ROCm release that was picked for a request."""

    rocm: Release
    sdk: str | None
    """The requirement to add, if a plugin links a ROCm that it does not bring."""
    solutions: Mapping[Release, Solution]
    """The answer on this release, and on each other that was tried."""


class NoRocmPicked(NamedTuple):
    """The outcome when no release will do."""

    families: Sequence[Family]
    """The families that the request is known to reach."""
    refused_on: Release | None = None
    """The release whose refusal says why. None if all that is wrong is that no build which fits brings its ROCm."""
    stacks: Sequence[str] = ()
    """The add-ons that bring a framework of their own, and so are why it has to be such a build."""


def pick_rocm(
    matrix: Matrix,
    request: Request,
    solve: Callable[[Release], Solution],
    *,
    on_wsl: bool,
    likely: Sequence[Family] = (),
) -> PickedRocm | NoRocmPicked:
    """Resolve the request on one release after another, and pick the best whose answer needs no system ROCm.

    A dependency may bring a framework, or pin it, so only resolving shows which release will do. `likely` are families
    that a dependency was seen to bring. Their releases are tried first.
    """
    picker = _RocmPicker(matrix, request, solve, on_wsl)
    families = request.sure_families(matrix)
    first_refused, on_system_rocm = None, None
    for rocm in picker.releases(families, likely):
        solution = picker.solution_on(rocm)
        if solution.refused:
            first_refused = first_refused or rocm
            if not _may_vary_with_rocm(matrix, request, solution):
                return NoRocmPicked(families, rocm)
        elif needs_no_system_rocm(matrix, solution, rocm):
            best = picker.best_release(rocm)
            answer = picker.solution_on(best)
            gpus = dict.fromkeys([*request.target.gfx, *override_targets_in(answer.findings)])
            sdk = _sdk_for(matrix, _gpu_builds(matrix, answer), best, list(gpus))
            return PickedRocm(best, sdk, picker.solutions)
        else:
            on_system_rocm = solution
    if on_system_rocm:
        names = [build.name for build in _gpu_builds(matrix, on_system_rocm)]
        stacks = [dist.name for dist in on_system_rocm.dists if matrix.own_source(dist.name)]
        return NoRocmPicked(matrix.families_of(names), stacks=stacks)
    has_no_build = bool(families) and not picker.ranked(families)
    return NoRocmPicked(families, None if has_no_build else first_refused)


class _RocmPicker:
    """Ranks releases and resolves the request on them, each at most once."""

    def __init__(self, matrix: Matrix, request: Request, solve: Callable[[Release], Solution], on_wsl: bool) -> None:
        self._matrix, self._request, self._solve, self._on_wsl = matrix, request, solve, on_wsl
        self.solutions: dict[Release, Solution] = {}
        self._ranks: dict[tuple[str, ...], list[_ReleaseRank]] = {}

    def solution_on(self, rocm: Release) -> Solution:
        if rocm not in self.solutions:
            self.solutions[rocm] = self._solve(rocm)
        return self.solutions[rocm]

    def ranked(self, families: Sequence[Family]) -> list[_ReleaseRank]:
        names = tuple(family.name for family in families)
        if names not in self._ranks:
            self._ranks[names] = _ranked_releases(self._matrix, self._request, families, on_wsl=self._on_wsl)
        return self._ranks[names]

    def releases(self, sure: Sequence[Family], likely: Sequence[Family]) -> Iterator[Release]:
        """The releases to try. Unless a family is sure to be reached, those of every family follow the likely ones."""
        if sure or likely:
            yield from (rank.rocm for rank in self.ranked(sure or likely))
        if not sure:
            yield from releases_to_try(self._matrix, self._request, (), on_wsl=self._on_wsl)
        # An unpinned add-on that brings its own framework may be far from the builds that are nearest to the old pins.
        if any(self._matrix.own_source(override.requirement.name) for override in self._request.overrides):
            anywhere = replace(self._request, original_requirements=())
            yield from releases_to_try(self._matrix, anywhere, sure, on_wsl=self._on_wsl)

    def best_release(self, working: Release) -> Release:
        """The working release, or another whose answer ranks higher.

        Only an answer shows every framework that libraries bring, and how far a bound or a missing file sets it back.
        So each release whose best sets would outrank it is tried too. Mostly there is none.
        """
        families = self._families_reached_on(working)
        if not families:
            return working
        best = self._rank_of_answer(working, families)
        for possible in self.ranked(families):
            if possible <= best:
                break
            solution = self.solution_on(possible.rocm)
            if not solution.refused and needs_no_system_rocm(self._matrix, solution, possible.rocm):
                best = max(best, self._rank_of_answer(possible.rocm, families))
        return best.rocm

    def _families_reached_on(self, rocm: Release) -> list[Family]:
        reached = [build_set.family for build_set in self.solution_on(rocm).sets]
        # The first family counts most in a rank, so those that the request names keep their order.
        named = [family for family in self._request.sure_families(self._matrix) if family in reached]
        return [*named, *(family for family in reached if family not in named)]

    def _rank_of_answer(self, rocm: Release, families: Sequence[Family]) -> _ReleaseRank:
        taken = self.solution_on(rocm).sets
        sets = [build_set for family in families for build_set in taken if build_set.family is family]
        return _rank_of(self._matrix, self._request, sets, rocm, on_wsl=self._on_wsl)


def explain_skipped_releases(
    matrix: Matrix, request: Request, picked: PickedRocm, *, on_wsl: bool
) -> Iterator[Finding]:
    """Yield a note for each framework that has a better build on another release than the one that was picked."""
    answer = picked.solutions[picked.rocm]
    for taken in answer.sets:
        first = _first_choice(matrix, request, taken)
        if first is None or first.rocm == picked.rocm:
            continue  # within one release, the answer has its own note
        skipped = SkippedSet(first.sets, first.build_set, taken, answer.dists)
        if skipped.needs_a_note:
            note = skipped.note(_causes(matrix, picked, first.build_set, first.rocm, on_wsl))
            if not any(have_same_cause(note, told) for told in notes_on(taken.anchor, answer.findings)):
                yield note


def _causes(matrix: Matrix, picked: PickedRocm, best: BuildSet, rocm: Release, on_wsl: bool) -> Iterator[Reason]:
    """Why the release of this set was ranked lower, or else what happened when it was tried."""
    if on_wsl and profile_of(matrix, best.anchor).runtime is Runtime.BUNDLED:
        yield BundlesRuntimeOnWsl()
    yield from (RejectedByFinding(finding) for finding in best.findings if finding.rule in _RANK_LOWER)
    tried = picked.solutions.get(rocm, Solution())
    for finding in tried.findings:
        # There the search may have begun with another set, if this one lacks a companion that was asked for.
        if isinstance(finding.reason, SetSkipped) and matrix.family(finding.reason.best.name) is best.family:
            yield finding.reason.cause
    yield from map(RejectedByFinding, errors_in(tried.findings))
    for other in picked.solutions[picked.rocm].sets:
        if other.family is not best.family:
            yield SharesRocm(other.anchor, picked.rocm)


def releases_to_try(matrix: Matrix, request: Request, families: Sequence[Family], *, on_wsl: bool) -> list[Release]:
    """The releases that may need no system ROCm, best first: for these families, or with none given for any."""
    if families:
        return releases_without_system_rocm(matrix, request, families, on_wsl=on_wsl)
    releases: list[Release] = []
    # Those that suit every framework come first, as it is not yet known which one is reached.
    every = list(matrix.families.values())
    for some in (every, *([family] for family in every)):
        releases += releases_without_system_rocm(matrix, request, some, on_wsl=on_wsl)
    return list(dict.fromkeys(releases))


def _may_vary_with_rocm(matrix: Matrix, request: Request, refusal: Solution) -> bool:
    """Whether another release may cure a refusal. None gives an add-on such as vLLM a wheel for another Python."""
    blamed = {name for error in errors_in(refusal.findings) for name in error.packages}
    for name in filter(matrix.own_source, blamed):
        rows = [build.row for build in matrix.builds(name) if build.row.runtime.uses_rocm]
        if all(row.lacks_python(request.target.python) for row in rows):
            return False
    return any(map(matrix.is_managed, blamed))


def _gpu_builds(matrix: Matrix, solution: Solution) -> list[Profile]:
    profiles = [profile_of(matrix, dist) for dist in solution.dists if matrix.family(dist.name)]
    return [profile for profile in profiles if profile.uses_rocm and profile.role and profile.role.gpu_code]


def needs_no_system_rocm(matrix: Matrix, solution: Solution, rocm: Release) -> bool:
    """Whether the answer brings this release with it, and has code for the GPUs."""
    builds = [build for build in _gpu_builds(matrix, solution) if build.part is not Part.EXTENSION]
    return all(runs_without_system_rocm(matrix, build.dist, rocm) for build in builds) and not _lacks_gpu_code(
        solution.findings
    )


def _sdk_for(matrix: Matrix, builds: Sequence[Profile], rocm: Release, gpus: Sequence[str]) -> str | None:
    """The requirement on the pip SDK, if one of the builds links a ROCm that it does not bring."""
    if not matrix.sdk or not any(build.runtime is Runtime.HOST for build in builds):
        return None
    extras = ",".join(["libraries", *(f"{DEVICE_EXTRA}{gfx}" for gfx in gpus)])
    return f"{matrix.sdk.package}[{extras}]=={rocm}.*"


# Ranking the releases that need no system ROCm, by the matrix alone


class _ReleaseRank(NamedTuple):
    """The sort key of a ROCm release. The fields count in this order, and more is better."""

    reaches_the_gpu: bool
    has_own_code: bool
    """Whether the builds have code for the GPUs, as against running with HSA_OVERRIDE_GFX_VERSION."""
    keeps_the_pins: bool
    nearness: int
    """How near the builds are to the original requirements of an unpinned family."""
    is_known_to_work: bool
    """Whether the builds have no soft finding there. A pin overrules one, but is no reason to seek it out."""
    has_triton: bool
    versions: tuple[tuple[int, ...], ...]
    rocm: Release


class _FirstChoice(NamedTuple):
    """A family's best set on any release, before it is judged."""

    rocm: Release
    build_set: BuildSet
    sets: SetFinder
    """All the sets of that release."""


def releases_without_system_rocm(
    matrix: Matrix, request: Request, families: Sequence[Family], *, on_wsl: bool = False
) -> list[Release]:
    """The releases on which each family has a set that needs no system ROCm and has code for the GPUs, best first."""
    return [rank.rocm for rank in _ranked_releases(matrix, request, families, on_wsl=on_wsl)]


def _ranked_releases(
    matrix: Matrix, request: Request, families: Sequence[Family], *, on_wsl: bool
) -> list[_ReleaseRank]:
    """The releases that need no system ROCm, best first, each with the rank of the best sets that it could give."""
    ranks = []
    possible = [_releases_left_by_the_rows(matrix, request, family) for family in families]
    for rocm in set(matrix.series).intersection(*possible):
        sets = [_best_possible_set(matrix, request, family, rocm) for family in families]
        usable = [best for best in sets if best and runs_without_system_rocm(matrix, best.anchor, rocm)]
        if len(usable) == len(families):
            ranks.append(_rank_of(matrix, request, usable, rocm, on_wsl=on_wsl))
    return sorted(ranks, reverse=True)


def _best_possible_set(matrix: Matrix, request: Request, family: Family, rocm: Release) -> BuildSet | None:
    """The best set if its index has each companion that its row does not name, which only resolving can show."""
    sets = SetFinder(matrix, request.on_rocm(rocm), family, index_has=lambda build_set, role: True)
    return _best_for_the_gpus(sets)


def _first_choice(matrix: Matrix, request: Request, taken: BuildSet) -> _FirstChoice | None:
    """What would be picked in this set's place if no GPU, Python, rule or other framework stood in the way."""
    family, choices = taken.family, []
    for rocm in _releases_left_by_the_rows(matrix, request, family):
        if _may_match(matrix, taken, rocm):
            sets = SetFinder(matrix, request.on_rocm(rocm), family)
            if sets.first_choice and runs_without_system_rocm(matrix, sets.first_choice.anchor, rocm):
                choices.append(_FirstChoice(rocm, sets.first_choice, sets))

    def rank(choice: _FirstChoice) -> tuple[int, tuple[int, ...], Release]:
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


def system_releases(matrix: Matrix, request: Request, families: Sequence[Family]) -> list[Release]:
    """The releases that would serve the request if the host had them."""
    return [rocm for rocm in matrix.series if all(best_set(matrix, request, family, rocm) for family in families)]


def is_built_for_any_rocm(matrix: Matrix, request: Request, family: Family) -> bool:
    """Whether a listed set, for any ROCm, GPU and Python, has the versions that are asked for."""
    return any(not build_set.adapted for build_set in SetFinder(matrix, request.on_rocm(None), family).matching)


def unpinning(matrix: Matrix, request: Request, families: Sequence[Family]) -> Request:
    """Return the request with these families unpinned. Its releases are then ranked by nearness to the pins."""
    leads = [Override(Requirement(family.lead), keeps_conditions=True, is_given=True) for family in families]
    return request.with_overrides(matrix, leads)


def releases_near_pins(matrix: Matrix, request: Request, families: Sequence[Family], *, on_wsl: bool) -> list[Release]:
    """The releases on which some versions of the families need no system ROCm, those nearest to the pins first."""
    near = unpinning(matrix, request, families)
    if releases := releases_to_try(matrix, near, families, on_wsl=on_wsl):
        return releases
    # The build nearest to one pin may bring another ROCm than the one that a second framework needs.
    newest = replace(near, original_requirements=())

    def distance(rocm: Release) -> int:
        sets = filter(None, (best_set(matrix, newest, family, rocm) for family in families))
        return sum(releases_away(matrix, near.original_requirements, best.members) for best in sets)

    return sorted(releases_to_try(matrix, newest, families, on_wsl=on_wsl), key=distance)


def _releases_left_by_the_rows(matrix: Matrix, request: Request, family: Family) -> list[Release]:
    """The releases on which the family may need no system ROCm. This quick test spares judging the sets of most."""
    builds = _builds_of(matrix, family)
    if not any(build.name in request.installed for build in builds):  # an installed build may be in no row
        # Only a pin that no row meets can be for a build on any release.
        builds = [build for build in builds if _is_asked_for(build, request)] or builds
    rows = [build.row for build in builds if build.row.runtime is not Runtime.HOST]
    brought = {row.built_for.series for row in rows if row.built_for}
    return [rocm for rocm in matrix.series if rocm in brought or (family.has_plugins and _has_sdk(matrix, rocm))]


def _is_asked_for(build: Build, request: Request) -> bool:
    lines = request.lines_on(build.name)
    return not build.row.avoid and all(line.allows(build.version) and not line.url for line in lines)


def _builds_of(matrix: Matrix, family: Family) -> list[Build]:
    builds = [build for role in family.anchor_roles for build in matrix.builds_in(role)]
    return [build for build in builds if build.row.runtime.uses_rocm]


def is_gpu_supported(matrix: Matrix, family: Family, gfx: str) -> bool:
    """Whether any build may run on the GPU, whatever the ROCm, the Python and the pins."""
    gpu = matrix.gpus.get(gfx)
    if gpu and gpu.has_override_for(family.name):
        return True
    rows = [build.row for build in _builds_of(matrix, family)]
    lists = [row.accepts for row in rows if row.accepts]
    if lists and not any(gfx in accepted for accepted in lists):
        return False
    return any(_has_code_for(matrix, row, gfx) for row in rows)


def _has_code_for(matrix: Matrix, row: BuildRow, gfx: str) -> bool:
    """Whether the GPU is among the row's, or among those of its ROCm if the row names none."""
    series = matrix.series_of(row.built_for)
    return matrix.covers(row.gfx or (series.gpus if series else ()), gfx)


def best_set(matrix: Matrix, request: Request, family: Family, rocm: Release) -> BuildSet | None:
    """The family's best set on this release, or None if it may lack code for the GPUs, even where a pin allows that."""
    return _best_for_the_gpus(SetFinder(matrix, request.on_rocm(rocm), family))


def _best_for_the_gpus(sets: SetFinder) -> BuildSet | None:
    best = sets.best()
    return best if best and not _lacks_gpu_code(best.findings) else None


def _lacks_gpu_code(findings: Sequence[Finding]) -> bool:
    return any(finding.rule == "gfx-missing" and finding.severity > Severity.NOTE for finding in findings)


def runs_without_system_rocm(matrix: Matrix, dist: Distribution, rocm: Release) -> bool:
    """Whether the build brings this very release, or links one that the pip SDK can stand in for."""
    profile = profile_of(matrix, dist)
    if profile.runtime is Runtime.HOST:
        return profile.part is Part.PLUGIN and _has_sdk(matrix, rocm)  # only a plugin looks for it in site-packages
    return profile.built_for is not None and profile.built_for.series == rocm


def _has_sdk(matrix: Matrix, rocm: Release) -> bool:
    """Whether the release has a pip SDK that is known to have a package for each GPU."""
    series = matrix.series[rocm]
    return bool(series.sdk_source and series.gpus)


def _rank_of(
    matrix: Matrix, request: Request, sets: Sequence[BuildSet], rocm: Release, *, on_wsl: bool
) -> _ReleaseRank:
    bundles_runtime = any(profile_of(matrix, build_set.anchor).runtime is Runtime.BUNDLED for build_set in sets)
    rules = {finding.rule for build_set in sets for finding in build_set.findings}
    return _ReleaseRank(
        reaches_the_gpu=not (on_wsl and bundles_runtime),
        has_own_code="gfx-override" not in rules,
        keeps_the_pins=all(request.was_pinned(build_set.anchor) for build_set in sets),
        nearness=-sum(releases_away(matrix, request.original_requirements, build_set.members) for build_set in sets),
        is_known_to_work=not any(is_soft(finding) for build_set in sets for finding in build_set.findings),
        has_triton=not any(build_set.lacks_triton for build_set in sets),
        versions=tuple(build_set.lead.version.release for build_set in sets if build_set.lead.version),
        rocm=rocm,
    )
