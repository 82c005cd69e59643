"""Turn the advice of a solution's warnings into commands, wherever a change of options has been seen to cure one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rocmpin.errors import RocmpinError
from rocmpin.matrix import Matrix
from rocmpin.model import Finding, Override, Requirement, Severity, Waivers
from rocmpin.plan.command import CommandWriter
from rocmpin.reasons.notes import TooOldForFramework
from rocmpin.reasons.pairing import BoundBroken
from rocmpin.resolve.catalog import Catalog
from rocmpin.resolve.library_age import warnings_in
from rocmpin.resolve.request import Request
from rocmpin.resolve.resolver import resolve
from rocmpin.resolve.solution import Solution
from rocmpin.resolve.suggest.relax import Alternative


class FixFinder:
    """Looks for the commands that cure the warnings of one solution."""

    def __init__(
        self, matrix: Matrix, catalog: Catalog, writer: CommandWriter, request: Request, solution: Solution
    ) -> None:
        self._matrix, self._catalog, self._writer = matrix, catalog, writer
        self._request, self._solution = request, solution

    def solution_with_commands(self) -> Solution:
        return self._solution._replace(findings=tuple(map(self._with_command, self._solution.findings)))

    def _with_command(self, finding: Finding) -> Finding:
        fix = next(self._fixes(finding), None) if finding.severity is Severity.WARNING else None
        return replace(finding, fix=fix) if fix else finding

    def _fixes(self, warning: Finding) -> Iterator[str]:
        """Yield the fixes that are rid of a warning, first the one that gives up least."""
        matrix, request = self._matrix, self._request
        libraries = [name for name in warning.packages if not matrix.has_fixed_source(name)]
        is_too_old = isinstance(warning.reason, TooOldForFramework | BoundBroken)
        if libraries and (is_too_old or warning.rule == "below-minimum"):
            yield from self._moving(libraries, warning)
        for family in matrix.families_of(warning.packages) if is_too_old else ():
            on_cpu = replace(request, waivers=request.waivers | Waivers(cpu=frozenset([family.name])))
            if family.has_plugins and self._cured(replace(on_cpu, preferred={}, installed={}), warning):
                command = self._command(on_cpu)
                yield f"if it fails, `{command}` in a new environment takes a {family.title} of its time, with no GPU"

    def _moving(self, libraries: Sequence[str], warning: Finding) -> Iterator[str]:
        """Yield the command that pins the libraries to their releases for this framework, if that cures the warning.

        It is run once this solution is installed, so it names versions: an installed library would otherwise stay.
        """
        dists = {dist.name: dist for dist in self._solution.dists}
        if any(name not in dists or dists[name].tree for name in libraries):
            return  # an index's package of the same name may be another project than a git repository's
        frameworks = {name: dist for name, dist in dists.items() if self._matrix.has_fixed_source(name)}
        others = {name: dist for name, dist in self._request.preferred.items() if name not in libraries}
        unpinned = self._overriding(list(map(Requirement, libraries)))
        if cured := self._cured(replace(unpinned, preferred=others | frameworks), warning):
            pins = [Requirement.pinning(dist.name, dist.version) for dist in cured.dists if dist.name in libraries]
            yield self._command(self._overriding(pins))

    def _overriding(self, lines: Sequence[Requirement]) -> Request:
        overrides = [Override(line, keeps_conditions=True, is_given=True) for line in lines]
        return self._request.with_overrides(self._matrix, overrides)

    def _cured(self, request: Request, warning: Finding) -> Solution | None:
        """Return the request's solution if it is rid of the warning, and has no new one."""
        try:
            solution = resolve(self._matrix, self._catalog, request, explore=False)
        except RocmpinError:
            return None  # the advice stands without it
        others = warnings_in(self._solution) - {(warning.rule, warning.packages)}
        return solution if not solution.refused and warnings_in(solution) <= others else None

    def _command(self, request: Request) -> str:
        return self._writer.for_alternative(Alternative(request))
