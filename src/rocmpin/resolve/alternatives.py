"""The nearest requests that do work, each proved by resolving it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from packaging.specifiers import SpecifierSet

from rocmpin.errors import NetworkError, RocmpinError
from rocmpin.matrix import FAMILIES, Matrix, Role, public
from rocmpin.model import ANY_VERSION, Distribution, Finding, Requirement, Waivers
from rocmpin.resolve.catalog import Catalog
from rocmpin.resolve.options import Options, is_doubt
from rocmpin.resolve.request import Request
from rocmpin.resolve.resolver import resolve
from rocmpin.rules import check, errors_in
from rocmpin.target import PYTHONS

_MOST_OFFERED = 3
_MOST_ROUNDS = 1000
_TRIES_OF_A_KIND = 3


def find_alternatives(
    matrix: Matrix, catalog: Catalog, request: Request, findings: Sequence[Finding], *, offline: bool = False
) -> list[Request]:
    """Changes to the request come before changes to the machine, and the CPU comes last."""
    search = _Search(matrix, catalog, request, findings, offline)
    kinds = [search.other_versions(), search.without_triton(), search.other_pythons(), search.other_rocms()]
    found = list(islice(filter(None, map(search.first_that_works, kinds)), _MOST_OFFERED))
    for fallback in (search.other_python_and_rocm(), search.on_the_cpu()):
        found = found or list(filter(None, [search.first_that_works(fallback)]))
    return found


class _Search:
    def __init__(self, matrix: Matrix, catalog: Catalog, request: Request, findings: Sequence[Finding], offline: bool):
        self.matrix, self.catalog, self.request, self.findings, self.offline = (
            matrix,
            catalog,
            request,
            findings,
            offline,
        )
        self.blamed = {name for finding in findings for name in finding.packages}
        self.families = [family for family in FAMILIES if any(matrix.family(name) == family for name in self.blamed)]
        self.concerns_rocm = any(matrix.role(name) for name in self.blamed)

    def first_that_works(self, requests: Iterator[Request]) -> Request | None:
        plausible = (request for request in requests if request != self.request and self._suits_matrix(request))
        return next(filter(None, map(self._prove, islice(plausible, _TRIES_OF_A_KIND))), None)

    def _suits_matrix(self, request: Request) -> bool:
        families = [family for family in self.families if family not in request.waivers.cpu]
        return all(any(True for _ in Options(self.matrix, request, family).usable()) for family in families)

    def _prove(self, request: Request) -> Request | None:
        try:
            solution = resolve(self.matrix, self.catalog, request, most_rounds=_MOST_ROUNDS)
        except NetworkError as error:
            if self.offline:
                return self._with_versions(request, self._best_sets(request)) if self.families else None
            origin = self.matrix.locate(error.address)
            if origin and origin.source.id not in request.skip_sources:
                return self._prove(replace(request, skip_sources=request.skip_sources | {origin.source.id}))
            return None
        except RocmpinError:
            return None
        return None if solution.refused else self._with_versions(request, solution.dists)

    def _best_sets(self, request: Request) -> list[Distribution]:
        bests = (next(Options(self.matrix, request, family).usable(), None) for family in self.families)
        return [member for best in bests if best for member in best.members.values()]

    def _with_versions(self, request: Request, dists: Sequence[Distribution]) -> Request:
        """Where a pin was dropped, say which version took its place."""
        chosen = {self.matrix.slot(dist.name): dist for dist in dists}
        needs = []
        for need in request.requirements:
            dist = chosen.get(self.matrix.slot(need.name))
            if need not in self.request.requirements and dist and dist.version and dist.name == need.name:
                need = replace(need, specifier=SpecifierSet(f"=={public(dist.version)}"))
            needs.append(need)
        return replace(request, requirements=tuple(needs))

    def _loosened(self, request: Request, names: set[str]) -> Request:
        needs: list[Requirement] = []
        for need in request.requirements:
            role = self.matrix.role(need.name)
            if role in (Role.PLUGIN, Role.PJRT) and need.name in names:
                need = Requirement("jax", location=need.location)  # the family in the plugin's name is a pin too
            elif need.name in names and (need.specifier or need.url):
                need = replace(need, specifier=ANY_VERSION, url=None, hashes=frozenset())
            if not any(other.name == need.name and not need.extras for other in needs):
                needs.append(need)
        return replace(request, requirements=tuple(needs))

    def other_versions(self) -> Iterator[Request]:
        names = {need.name for need in self.request.requirements}
        governed = {name for name in names if self.matrix.family(name) in self.families or name in self.blamed}
        yield self._loosened(self.request, {name for name in governed if self.matrix.role(name)})
        yield self._loosened(self.request, {name for name in governed if not self.matrix.role(name)})
        yield self._loosened(self.request, governed)
        yield self._loosened(self.request, names)

    def without_triton(self) -> Iterator[Request]:
        request = self.request
        asked = {self.matrix.slot(need.name) for need in request.requirements}
        for name in sorted(self.blamed):
            if self.matrix.role(name) is Role.TRITON and Role.TRITON.value not in asked:
                yield replace(request, waivers=request.waivers | Waivers(without=frozenset([name])))

    def other_pythons(self) -> Iterator[Request]:
        if any(
            finding.rule in ("python-unsupported", "rocm-untested") or "Python" in finding.message
            for finding in self.findings
        ):
            yield from self._on_other_pythons(self.request)

    def _on_other_pythons(self, request: Request) -> Iterator[Request]:
        own = request.target.python.series
        for python in sorted(PYTHONS, key=lambda python: (abs(python[1] - own[1]), -python[1]))[1:]:
            # Another Python means another environment.
            target = replace(request.target, python=python, free_threaded=False)
            yield replace(request, target=target, installed={}, preferred={})

    def other_rocms(self) -> Iterator[Request]:
        own = self.request.target.rocm
        if own and self.concerns_rocm:
            every = sorted({*self.matrix.series, own.series})
            here = every.index(own.series)
            for rocm in sorted(every, key=lambda rocm: (abs(every.index(rocm) - here), every.index(rocm) < here))[1:]:
                request = replace(self.request, target=replace(self.request.target, rocm=rocm))
                if self._is_known_to_fit(request):
                    yield request

    def _is_known_to_fit(self, request: Request) -> bool:
        """A pin overrules doubts, but nobody should be sent to another ROCm on a doubt."""
        if request.locked:
            findings = check(self.matrix, request.target, list(request.locked.values()), request.waivers)
            return not errors_in(findings) and not any(map(is_doubt, findings))
        bests = (next(Options(self.matrix, request, family).usable(), None) for family in self.families)
        return all(best and not any(map(is_doubt, best.findings)) for best in bests)

    def other_python_and_rocm(self) -> Iterator[Request]:
        if self.families and self.request.target.rocm:
            for rocm in reversed(self.matrix.series):
                moved = replace(self.request, target=replace(self.request.target, rocm=rocm))
                yield from filter(self._is_known_to_fit, self._on_other_pythons(moved))

    def on_the_cpu(self) -> Iterator[Request]:
        if "jax" in self.families:
            yield replace(self.request, waivers=self.request.waivers | Waivers(cpu=frozenset(["jax"])))
