"""Turn the advice of a solution's warnings into commands, wherever a change of options has been seen to cure one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice

from rocmpin.matrix import Family, Matrix
from rocmpin.model import Finding, Requirement, Severity, Waivers
from rocmpin.plan.command import CommandWriter
from rocmpin.reasons.pairing import BoundBroken
from rocmpin.reasons.projects import NamesLacking
from rocmpin.resolve.catalog import Catalog
from rocmpin.resolve.comparing import has_same_builds, unless_worse
from rocmpin.resolve.listed_sets import series_apart
from rocmpin.resolve.request import Request
from rocmpin.resolve.resolver import resolve
from rocmpin.resolve.sets import SetFinder
from rocmpin.resolve.solution import Solution
from rocmpin.resolve.suggest.outgrown import bounds_that_cure, is_a_fault
from rocmpin.resolve.suggest.relax import Alternative

_MOST_TARGETS = 3
_NO_CURE = "no other releases were found that cure it, so if it fails, its code has to be ported"


class FixFinder:
    """Looks for the commands that cure the warnings of one solution."""

    def __init__(
        self, matrix: Matrix, catalog: Catalog, writer: CommandWriter, request: Request, solution: Solution
    ) -> None:
        self._mover = LibraryMover(matrix, catalog, request, solution)
        self._matrix, self._writer, self._request, self._solution = matrix, writer, self._mover.request, solution

    def solution_with_commands(self) -> Solution:
        return self._solution._replace(findings=tuple(map(self._with_command, self._solution.findings)))

    def _with_command(self, finding: Finding) -> Finding:
        fix = next(self._fixes(finding), None) if finding.severity is Severity.WARNING else None
        return replace(finding, fix=fix) if fix else finding

    def _fixes(self, warning: Finding) -> Iterator[str]:
        """Yield the fixes that are rid of a warning, first the one that gives up least."""
        request = self._request
        if warning.rule == "below-minimum" and (command := self._moving([warning])):
            yield command
        if is_a_fault(warning):
            if command := self._moving_the_old or self._moving([warning]):
                yield command
            if warning in self._known_failures and self._matrix.family(warning.packages[0]):
                yield from self._on_other_targets(request, warning, "a release on which it runs")
            yield from self._on_cpu(request, warning)
            if "`rocmpin install" in warning.fix:
                yield _NO_CURE  # the rule's own command is one of those that have just been tried
        if isinstance(warning.reason, NamesLacking):
            needed = request.constrained_by(warning.reason.bounds)
            yield from self._on_other_targets(needed, warning, "a release that has it")
            yield from self._on_cpu(needed, warning)

    def _on_cpu(self, request: Request, warning: Finding) -> Iterator[str]:
        for family in self._matrix.families_of(warning.packages):
            on_cpu = replace(request, waivers=request.waivers | Waivers(cpu=frozenset([family.name])))
            # A new environment has nothing installed, and still follows the project's lock.
            locked = {name: dist for name, dist in request.preferred.items() if name not in request.installed}
            if family.has_plugins and self._runs(replace(on_cpu, preferred=locked, installed={}), warning):
                yield self._in_a_new_environment(on_cpu, warning, f"a {family.title} of its time, with no GPU")

    def _on_other_targets(self, request: Request, warning: Finding, gain: str) -> Iterator[str]:
        """Yield the command for the nearest ROCm that has a framework within the bounds, or else the nearest Python."""
        matrix, own = self._matrix, request.target.rocm
        fresh = replace(request, preferred={}, installed={})
        if (family := matrix.family(warning.packages[0])) is None:
            others = fresh.on_other_pythons()
        else:
            rocms = sorted(matrix.series, key=partial(series_apart, matrix, own))[1:] if own else []
            others = (other for other in map(fresh.on_rocm, rocms) if self._has_a_sound_set(other, family))
        for other in islice(others, _MOST_TARGETS):
            if self._runs(other, warning) and (family or self._keeps_its_framework(other)):
                yield self._in_a_new_environment(other, warning, gain)

    def _keeps_its_framework(self, bounded: Request) -> bool:
        """Whether the bounds that were added to a request cost it no build. Else the command would not heed them."""
        solution = self._mover.cured(bounded)
        free = self._mover.cured(replace(bounded, constraints=self._request.constraints))
        return bool(solution and free and has_same_builds(self._matrix, solution, free))

    def _in_a_new_environment(self, request: Request, warning: Finding, gain: str) -> str:
        doubt = "" if warning in self._known_failures else "if it fails, "
        return f"{doubt}`{self._command(request)}` in a new environment takes {gain}"

    def _has_a_sound_set(self, request: Request, family: Family) -> bool:
        bounds = bounds_that_cure(self._matrix, self._solution, self._known_failures)
        return SetFinder(self._matrix, request.constrained_by(bounds), family).best() is not None

    def _runs(self, request: Request, warning: Finding) -> bool:
        """Whether a request cures the warning and each known failure of its packages. Else it is no way out."""
        related = [other for other in self._known_failures if set(other.packages).intersection(warning.packages)]
        return self._mover.cured(request, warning, *related) is not None

    @cached_property
    def _known_failures(self) -> list[Finding]:
        """The warnings of a library that a rule says will fail, as against those that go by its age."""
        return [fault for fault in filter(is_a_fault, self._solution.findings) if isinstance(fault.reason, BoundBroken)]

    def _moving(self, warnings: Sequence[Finding]) -> str | None:
        cure = self._mover.moving(warnings)
        return self._command(cure.request) if cure else None

    @cached_property
    def _moving_the_old(self) -> str | None:
        """The one command that cures several warnings of libraries that are too old, if there is one."""
        faults = list(filter(is_a_fault, self._solution.findings))
        return self._moving(faults) if len(faults) > 1 else None

    def _command(self, request: Request) -> str:
        return self._writer.for_alternative(Alternative(request))


class LibraryMover:
    """Looks for the releases of a solution's libraries that are rid of some of its warnings."""

    def __init__(self, matrix: Matrix, catalog: Catalog, request: Request, solution: Solution) -> None:
        self._matrix, self._catalog, self._solution = matrix, catalog, solution
        # A followed lock's hashes hold only for the releases that stay, and this is to move some.
        self.request = replace(request, lock_entries=())

    def moving(self, warnings: Sequence[Finding]) -> Alternative | None:
        """Return the request that pins the warnings' libraries to their releases for this framework, if that cures all.

        It may be run once this solution is installed, so it names versions: an installed library would otherwise stay.
        """
        dists = {dist.name: dist for dist in self._solution.dists}
        named = dict.fromkeys(name for warning in warnings for name in warning.packages)
        libraries = [name for name in named if not self._matrix.has_fixed_source(name)]
        if not libraries or any(name not in dists or dists[name].tree for name in libraries):
            return None  # an index's package of the same name may be another project than a git repository's
        freed = self.cured(self._freeing(libraries), *warnings) or Solution()
        moved = [dist for dist in freed.dists if dist.name in libraries and dist.version != dists[dist.name].version]
        pinned = self.request.overriding(self._matrix, [Requirement.pinning(dist.name, dist.version) for dist in moved])
        solution = self.cured(pinned, *warnings) if moved else None
        return Alternative(pinned, solution) if solution else None

    def _freeing(self, libraries: Sequence[str]) -> Request:
        """Return the request in which these libraries may take any release, beside this solution's frameworks."""
        frameworks = {dist.name: dist for dist in self._solution.dists if self._matrix.has_fixed_source(dist.name)}
        others = {name: dist for name, dist in self.request.preferred.items() if name not in libraries}
        freed = self.request.overriding(self._matrix, list(map(Requirement, libraries)))
        return replace(freed, preferred=others | frameworks)

    def cured(self, request: Request, *warnings: Finding) -> Solution | None:
        """Return the request's solution if it is rid of the warnings, and has no new one."""
        others = [other for other in self._solution.findings if not any(_is_alike(other, one) for one in warnings)]
        solve = partial(resolve, self._matrix, self._catalog, request, explore=False)
        return unless_worse(solve, Solution(findings=tuple(others)))


def _is_alike(finding: Finding, other: Finding) -> bool:
    return (finding.rule, finding.packages) == (other.rule, other.packages)
