"""Complete the target on a host with a known GPU and no ROCm: take the newest build that brings its own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from rocmpin.errors import UsageError
from rocmpin.index.catalog import IndexCatalog
from rocmpin.lockfiles.document import Document
from rocmpin.matrix import Family, Part, Profile, Runtime, profile_of
from rocmpin.matrix.sdk import DEVICE_EXTRA
from rocmpin.model import Distribution, Reason, Report, Requirement, Severity
from rocmpin.plan.inputs import Inputs
from rocmpin.plan.requests import build_request
from rocmpin.plan.targets import TargetFinder
from rocmpin.progress import Progress
from rocmpin.reasons.standalone import GpuUnsupported, NeedsSystemRocm
from rocmpin.releases import Release
from rocmpin.resolve.resolver import resolve
from rocmpin.resolve.solution import Solution
from rocmpin.resolve.standalone import best_set, is_supported, lacks_gpu_code, runs_standalone, standalone_releases
from rocmpin.rules import errors_in, finding_for
from rocmpin.target import PYTHONS
from rocmpin.wording import join_words


def with_a_runtime(
    inputs: Inputs, catalog: IndexCatalog, pins: Mapping[str, Distribution], progress: Progress
) -> Inputs | Report:
    """The inputs with a ROCm release, and with the pip SDK if a plugin needs it; or else a refusal.

    They stay as they are unless the host has no ROCm, the GPU is known, and a framework is to be chosen.
    """
    if inputs.target.rocm or inputs.locks:
        return inputs
    finder = TargetFinder(inputs.config)
    if finder.rocm_installs():
        return inputs  # there are several, and the user has been asked to choose
    if not inputs.target.gfx:
        if build_request(inputs, pins, catalog).sure_families(inputs.matrix):
            progress.say("No GPU was found. Name it with --gfx, and no system ROCm may be needed")
        return inputs
    return _Chooser(inputs, catalog, pins, progress, on_wsl=finder.machine.is_wsl).choose()


class _Chooser:
    def __init__(
        self,
        inputs: Inputs,
        catalog: IndexCatalog,
        pins: Mapping[str, Distribution],
        progress: Progress,
        *,
        on_wsl: bool,
    ) -> None:
        self._inputs, self._catalog, self._pins, self._progress = inputs, catalog, pins, progress
        self._matrix, self._target, self._on_wsl = inputs.matrix, inputs.target, on_wsl
        self._request = build_request(inputs, pins, catalog)

    def choose(self) -> Inputs | Report:
        """A dependency may bring a framework, or pin it, so only resolving shows which release will do."""
        families = self._request.sure_families(self._matrix)
        if not families and not self._reaches_a_framework():
            return self._inputs
        return self._try_releases(families)

    def _try_releases(self, families: Sequence[Family]) -> Inputs | Report:
        first_refused: Inputs | None = None
        for rocm in self._releases_to_try(families):
            inputs = self._for_release(rocm)
            solution = self._solve(inputs)
            if solution.refused:
                first_refused = first_refused or inputs
                if not self._blames_a_framework(solution):
                    return inputs
            elif self._runs_standalone(solution, rocm):
                return self._completed(inputs, solution, rocm)
            else:
                families = self._matrix.families_of(build.name for build in self._gpu_builds(solution))
        if first_refused and not self._is_hopeless(families):
            self._progress.say(f"No ROCm was found; trying ROCm {first_refused.target.rocm}, which wheels can bring")
            return first_refused
        return self._refusal(families)

    def _reaches_a_framework(self) -> bool:
        try:
            self._solve(self._inputs)
        except UsageError:  # it asks for a ROCm; any other fault of usage will come again
            return True
        return False

    def _releases_to_try(self, families: Sequence[Family]) -> list[Release]:
        if families:
            return standalone_releases(self._matrix, self._request, families, on_wsl=self._on_wsl)
        releases: list[Release] = []
        # Those that suit every framework come first, as it is not yet known which one is reached.
        every = list(self._matrix.families.values())
        for some in (every, *([family] for family in every)):
            releases += standalone_releases(self._matrix, self._request, some, on_wsl=self._on_wsl)
        return list(dict.fromkeys(releases))

    def _is_hopeless(self, families: Sequence[Family]) -> bool:
        return bool(families) and not self._releases_to_try(families)

    def _for_release(self, rocm: Release) -> Inputs:
        return self._inputs._replace(target=replace(self._target, rocm=rocm))

    def _solve(self, inputs: Inputs) -> Solution:
        return resolve(self._matrix, self._catalog, build_request(inputs, self._pins, self._catalog))

    def _blames_a_framework(self, solution: Solution) -> bool:
        return any(self._matrix.governs(name) for error in errors_in(solution.findings) for name in error.packages)

    def _gpu_builds(self, solution: Solution) -> list[Profile]:
        profiles = [profile_of(self._matrix, dist) for dist in solution.dists if self._matrix.family(dist.name)]
        return [profile for profile in profiles if profile.uses_rocm and profile.role and profile.role.gpu_code]

    def _runs_standalone(self, solution: Solution, rocm: Release) -> bool:
        builds = [build for build in self._gpu_builds(solution) if build.part is not Part.EXTENSION]
        fits = all(runs_standalone(self._matrix, build.dist, rocm) for build in builds)
        return fits and not lacks_gpu_code(solution.findings)

    def _completed(self, inputs: Inputs, solution: Solution, rocm: Release) -> Inputs:
        builds = self._gpu_builds(solution)
        how = "which the wheels bring with them"
        if self._matrix.sdk and any(build.runtime is Runtime.HOST for build in builds):
            extras = ",".join(["libraries", *(f"{DEVICE_EXTRA}{gfx}" for gfx in self._target.gfx)])
            sdk = f"{self._matrix.sdk.package}[{extras}]=={rocm}.*"
            inputs, how = _asking_also_for(inputs, sdk), f"as the pip package {sdk}"
        gpus = join_words(self._target.gfx)
        self._progress.say(f"No ROCm was found, and no system ROCm is needed: taking ROCm {rocm} for {gpus}, {how}")
        return inputs

    def _refusal(self, families: Sequence[Family]) -> Report:
        matrix, target = self._matrix, self._target
        families = self._at_fault(families or list(matrix.families.values()))
        unsupported = [gfx for gfx in target.gfx if not any(is_supported(matrix, one, gfx) for one in families)]
        reason: Reason
        if unsupported:
            rule, reason = "gfx-missing", GpuUnsupported(tuple(unsupported))
            fix = "name another GPU with --gfx, or use builds for the CPU"
        else:
            rule, reason = "rocm-not-found", NeedsSystemRocm(target.gfx, target.python.series)
            fix = "; or ".join(self._ways_out(families)) or "loosen the pins; `rocmpin matrix show` lists the builds"
        names = [family.lead for family in families]
        subject = join_words(names)
        finding = finding_for(matrix, rule, reason, subject=subject, packages=names, severity=Severity.ERROR, fix=fix)
        return Report(target, (), (finding,), f"{subject} cannot be used with {target}", hints=(fix,))

    def _at_fault(self, families: Sequence[Family]) -> Sequence[Family]:
        """Those that cannot be had even alone, or else all of them together."""
        return [family for family in families if self._is_hopeless([family])] or families

    def _ways_out(self, families: Sequence[Family]) -> Iterator[str]:
        matrix, request, own = self._matrix, self._request, self._target.python.series
        others = [python for python in PYTHONS if python != own]
        for python in sorted(others, key=lambda python: abs(python[1] - own[1])):
            if standalone_releases(matrix, replace(request, target=replace(self._target, python=python)), families):
                yield f"use Python {python}, for which no system ROCm is needed"
                break
        releases = [rocm for rocm in matrix.series if all(best_set(matrix, request, one, rocm) for one in families)]
        if releases:
            yield f"install ROCm {matrix.describe_series(releases)}, or name another machine's with --rocm"


def _asking_also_for(inputs: Inputs, requirement: str) -> Inputs:
    """As if it had been typed, so that a lock's header repeats it."""
    wanted = replace(inputs.wanted, requirements=[*inputs.wanted.requirements, requirement])
    added = Document("the command line", "requirements", inputs.target, [Requirement.parse(requirement)])
    return inputs._replace(wanted=wanted, requirements=[*inputs.requirements, added])
