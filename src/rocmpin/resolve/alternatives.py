"""The nearest requests that do work, each proved by resolving it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from packaging.specifiers import SpecifierSet

from rocmpin.errors import NetworkError, RocmpinError
from rocmpin.matrix import Matrix, Part, public
from rocmpin.model import ANY_VERSION, Distribution, Finding, Requirement, Waivers
from rocmpin.reasons import candidates, listing, refusals
from rocmpin.releases import Release
from rocmpin.resolve.catalog import Catalog
from rocmpin.resolve.judging import is_doubt
from rocmpin.resolve.request import Request
from rocmpin.resolve.resolver import resolve
from rocmpin.resolve.sets import BuildSet, SetFinder
from rocmpin.rules import check, errors_in
from rocmpin.target import PYTHONS

_MOST_OFFERED = 3
_MOST_ROUNDS = 1000
_TRIES_OF_A_KIND = 3

# What another Python may cure.
_RULES_THAT_VARY_WITH_PYTHON = ("python-unsupported", "rocm-untested")
_REASONS_THAT_VARY_WITH_PYTHON = (
    candidates.NotOffered,
    listing.ForOtherPlatform,
    listing.RequiresPython,
    refusals.NoFileWithHash,
    refusals.OnlyOtherSets,
    refusals.OnlySdist,
)


def find_alternatives(
    matrix: Matrix, catalog: Catalog, request: Request, findings: Sequence[Finding], *, offline: bool = False
) -> list[Request]:
    """Changes to the request come before changes to the machine, and the CPU comes last."""
    proposals = _Proposals(matrix, request, findings)
    prover = _Prover(proposals, catalog, offline=offline)
    kinds = [proposals.other_versions(), proposals.without_triton(), proposals.other_pythons(), proposals.other_rocms()]
    if found := list(islice(filter(None, map(prover.first_that_works, kinds)), _MOST_OFFERED)):
        return found
    for last_resort in (proposals.other_python_and_rocm(), proposals.on_the_cpu()):
        if working := prover.first_that_works(last_resort):
            return [working]
    return []


class _Proposals:
    """Each method gives one kind of change to the refused request, the smallest first."""

    def __init__(self, matrix: Matrix, request: Request, findings: Sequence[Finding]) -> None:
        self.matrix, self.request, self._findings = matrix, request, findings
        self._blamed = {name for finding in findings for name in finding.packages}
        self.families = matrix.families_of(sorted(self._blamed))

    def best_sets(self, request: Request) -> list[BuildSet | None]:
        """For each family that is to blame, and is not meant for the CPU."""
        families = [family for family in self.families if family.name not in request.waivers.cpu]
        return [SetFinder(self.matrix, request, family).best() for family in families]

    def other_versions(self) -> Iterator[Request]:
        names = set(self.request.names)
        involved = {name for name in names if name in self._blamed or self.matrix.family(name) in self.families}
        governed = set(filter(self.matrix.role, involved))
        for freed in (governed, involved - governed, involved, names):
            yield self._without_bounds_on(freed)

    def _without_bounds_on(self, names: Collection[str]) -> Request:
        requirements: list[Requirement] = []
        for requirement in self.request.requirements:
            # A hash or an address is the user's word on which file it must be, and another would go against that.
            if requirement.name in names and not self._names_its_file(requirement):
                requirement = self._freed(requirement)
            is_repeated = any(other.name == requirement.name for other in requirements)
            if requirement.extras or self._names_its_file(requirement) or not is_repeated:
                requirements.append(requirement)
        return replace(self.request, requirements=tuple(requirements))

    @staticmethod
    def _names_its_file(requirement: Requirement) -> bool:
        return bool(requirement.url or requirement.hashes)

    def _freed(self, requirement: Requirement) -> Requirement:
        family = self.matrix.family(requirement.name)
        is_tied = self.request.routing.tied_to(requirement.name)
        if family and self.matrix.part(requirement.name) is Part.PLUGIN and not is_tied:
            return Requirement(family.lead, location=requirement.location)  # the ROCm in its name is a pin too
        return replace(requirement, specifier=ANY_VERSION)

    def without_triton(self) -> Iterator[Request]:
        matrix = self.matrix
        if Part.TRITON in map(matrix.part, self.request.names):
            return
        for name in sorted(self._blamed):
            if matrix.part(name) is Part.TRITON:
                yield self._waiving(Waivers(without=frozenset([name])))

    def on_the_cpu(self) -> Iterator[Request]:
        for family in self.families:
            if family.has_plugins:
                yield self._waiving(Waivers(cpu=frozenset([family.name])))

    def _waiving(self, waivers: Waivers) -> Request:
        return replace(self.request, waivers=self.request.waivers | waivers)

    def other_pythons(self) -> Iterator[Request]:
        if any(map(_varies_with_python, self._findings)):
            yield from _on_other_pythons(self.request)

    def other_rocms(self) -> Iterator[Request]:
        own = self.request.target.rocm
        if own is None or not any(map(self.matrix.role, self._blamed)):
            return
        every = sorted({*self.matrix.series, own.series})
        here = every.index(own.series)
        # The nearest first, and of two equally near the newer.
        nearest = sorted(every, key=lambda rocm: (abs(every.index(rocm) - here), rocm < own.series))
        yield from filter(self._is_known_to_fit, map(self._on_rocm, nearest[1:]))

    def other_python_and_rocm(self) -> Iterator[Request]:
        if self.families and self.request.target.rocm:
            for rocm in reversed(self.matrix.series):
                yield from filter(self._is_known_to_fit, _on_other_pythons(self._on_rocm(rocm)))

    def _on_rocm(self, rocm: Release) -> Request:
        return replace(self.request, target=replace(self.request.target, rocm=rocm))

    def _is_known_to_fit(self, request: Request) -> bool:
        """A pin overrules doubts, but nobody should be sent to another ROCm on a doubt."""
        if request.locked:
            findings = check(self.matrix, request.target, list(request.locked.values()), request.waivers)
            return not errors_in(findings) and not any(map(is_doubt, findings))
        return all(best and not any(map(is_doubt, best.findings)) for best in self.best_sets(request))


def _varies_with_python(finding: Finding) -> bool:
    if finding.rule in _RULES_THAT_VARY_WITH_PYTHON:
        return True
    return isinstance(refusals.root_cause(finding), _REASONS_THAT_VARY_WITH_PYTHON)


def _on_other_pythons(request: Request) -> Iterator[Request]:
    """The nearest first, and of two equally near the newer."""
    own_minor = request.target.python[1]
    for python in sorted(PYTHONS, key=lambda python: (abs(python[1] - own_minor), -python[1]))[1:]:
        target = replace(request.target, python=python, free_threaded=False)
        yield replace(request, target=target, installed={}, preferred={})  # another Python, another environment


class _Prover:
    def __init__(self, proposals: _Proposals, catalog: Catalog, *, offline: bool) -> None:
        self._proposals, self._catalog, self._offline = proposals, catalog, offline
        self._matrix, self._refused = proposals.matrix, proposals.request

    def first_that_works(self, requests: Iterator[Request]) -> Request | None:
        """The matrix sifts them first, as that costs no request."""
        plausible = (one for one in requests if one != self._refused and all(self._proposals.best_sets(one)))
        return next(filter(None, map(self._proved, islice(plausible, _TRIES_OF_A_KIND))), None)

    def _proved(self, request: Request) -> Request | None:
        try:
            solution = resolve(self._matrix, self._catalog, request, most_rounds=_MOST_ROUNDS)
        except NetworkError as error:
            return self._by_the_matrix_alone(request) if self._offline else self._without_source(request, error.address)
        except RocmpinError:
            return None
        return None if solution.refused else self._with_versions(request, solution.dists)

    def _by_the_matrix_alone(self, request: Request) -> Request | None:
        if not self._proposals.families:
            return None
        sets = filter(None, self._proposals.best_sets(request))
        return self._with_versions(request, [member for best in sets for member in best.members.values()])

    def _without_source(self, request: Request, failed_address: str) -> Request | None:
        """An alternative must run as printed, so one that needs a source which is down is tried without it."""
        origin = self._matrix.locate(failed_address)
        if origin is None or origin.source.id in request.skip_sources:
            return None
        return self._proved(replace(request, skip_sources=request.skip_sources | {origin.source.id}))

    def _with_versions(self, request: Request, dists: Sequence[Distribution]) -> Request:
        """Where a pin was dropped, say which version took its place."""
        versions = {dist.name: dist.version for dist in dists}
        requirements = []
        for requirement in request.requirements:
            version = versions.get(requirement.name)
            if version and requirement not in self._refused.requirements:
                requirement = replace(requirement, specifier=SpecifierSet(f"=={public(version)}"))
            requirements.append(requirement)
        return replace(request, requirements=tuple(requirements))
