"""Add-ons: their candidates in the order of the framework's sets, and the choice among their variants.

Unlike a framework, an add-on is not confined to its rows. Any release may be taken, and the rules judge it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import chain, islice, tee

from packaging.specifiers import SpecifierSet

from rocmpin.matrix import Matrix, Runtime, profile_of
from rocmpin.model import Distribution, Finding, Requirement
from rocmpin.reasons.pairing import StandsIn
from rocmpin.resolve.files import combined_specifier
from rocmpin.resolve.graph import OnPackage, PackageCandidate
from rocmpin.resolve.listed_sets import best_first
from rocmpin.resolve.pool import CandidatePool
from rocmpin.resolve.request import Request
from rocmpin.resolve.sets import BuildSet, SetFinder, is_soft
from rocmpin.rules import errors_in, finding_for


class AddOnFinder:
    """Finds an add-on's candidates: its listed builds, and then its index's files.

    `framework_sets` gives the sets of an add-on's framework, or None if it has none.
    """

    def __init__(self, pool: CandidatePool, framework_sets: Callable[[str], SetFinder | None]) -> None:
        self._framework_sets = framework_sets
        self._pool, self._matrix, self._request = pool, pool.matrix, pool.request
        self._findings: dict[tuple[Distribution, BuildSet | None], list[Finding]] = {}

    def candidates(self, name: str, requirements: Sequence[Requirement]) -> Iterator[PackageCandidate]:
        """The candidates with no error of their own. One may come twice, and no page is fetched before it is needed."""
        everything = chain(
            self._preferred(name, requirements),
            self._without_soft_findings(name, requirements),
            self.all(name, requirements),
        )
        return (candidate for candidate in everything if not errors_in(self.findings(candidate.dist)))

    def all(self, name: str, requirements: Sequence[Requirement]) -> Iterator[PackageCandidate]:
        """All the candidates, whether they can work or not."""
        return chain(self._for_rocm(name, requirements), self._unlisted(name, requirements))

    def findings(self, add_on: Distribution, build_set: BuildSet | None = None) -> list[Finding]:
        """The findings on the add-on by itself, or beside a set."""
        if (add_on, build_set) not in self._findings:
            found = self._pool.check([*(build_set.required if build_set else ()), add_on])
            self._findings[add_on, build_set] = [finding for finding in found if add_on.name in finding.packages]
        return self._findings[add_on, build_set]

    # Where the candidates come from.

    def _listed(self, name: str, requirements: Sequence[Requirement]) -> list[Distribution]:
        matrix, request = self._matrix, self._request
        if request.routing.tied_to(name):
            return []  # it comes from that index, whose files are known by their rows all the same
        specifier = combined_specifier(requirements)
        builds = [
            build
            for build in matrix.builds(name)
            if build.row.source not in request.skip_sources and specifier.contains(build.version, prereleases=True)
        ]
        ranked = best_first(matrix, matrix.family(name), request.target, builds)
        return [matrix.distribution(build, request.target.gfx) for build in ranked]

    def _for_rocm(self, name: str, requirements: Sequence[Requirement]) -> Iterator[PackageCandidate]:
        """Yield the listed builds, and then what the ROCm sources that were named or searched have."""
        yield from map(self._pool.candidate, self._listed(name, requirements))
        role = self._matrix.role(name)
        named = self._request.named_origins if role and role.gpu_code else ()
        searched = [origin for add_on, origin in self._pool.state.unlisted.add_ons if add_on == name]
        for origin in (*named, *searched):
            yield from self._pool.from_index(name, requirements, origin)

    def _unlisted(self, name: str, requirements: Sequence[Requirement]) -> Iterator[PackageCandidate]:
        listed = {(dist.version, dist.index) for dist in self._listed(name, requirements)}
        for candidate in self._pool.from_index(name, requirements, None):
            if (candidate.dist.version, candidate.dist.index) not in listed:
                yield candidate

    # Their order.

    def _preferred(self, name: str, requirements: Sequence[Requirement]) -> Iterator[PackageCandidate]:
        """Yield what is installed, and the builds of the release that was pinned before."""
        earlier = self._request.preferred.get(name)
        if earlier is None:
            return
        if earlier is self._request.installed.get(name) and self._pool.is_acceptable_copy(earlier, None):
            yield self._pool.candidate(earlier)
        # An index's files begin with that release, if it has it.
        for candidate in chain(self._for_rocm(name, requirements), islice(self._unlisted(name, requirements), 1)):
            if candidate.dist.version == earlier.version:
                yield candidate

    def _without_soft_findings(self, name: str, requirements: Sequence[Requirement]) -> Iterator[PackageCandidate]:
        """Yield the candidates with no soft finding, for the best set first.

        Avoiding a warning is not worth a worse framework.
        """
        sets = self._framework_sets(name)
        if sets is None:
            yield from self._filter_clean(self.all(name, requirements))
            return
        unlisted = self._filter_clean(self._unlisted(name, requirements))
        for build_set in sets.usable():
            unlisted, again = tee(unlisted)
            yield from self._filter_clean(self._for_rocm(name, requirements), build_set)
            yield from self._filter_clean(self._accepting(again, build_set), build_set)

    def _filter_clean(
        self, candidates: Iterable[PackageCandidate], build_set: BuildSet | None = None
    ) -> Iterator[PackageCandidate]:
        """Yield the candidates that have no error or soft finding, and whose row does not say to avoid them."""
        for candidate in candidates:
            findings, row = self.findings(candidate.dist, build_set), profile_of(self._matrix, candidate.dist).row
            if not (errors_in(findings) or any(map(is_soft, findings)) or (row and row.avoid)):
                yield candidate

    def _accepting(self, candidates: Iterable[PackageCandidate], build_set: BuildSet) -> Iterator[PackageCandidate]:
        """Yield the candidates whose own metadata allows the set.

        They come newest first, so one that is too old ends it.
        """
        for candidate in candidates:
            unmet = _unmet(self._requirements_of(candidate), build_set)
            if any(_wants_older(requirement, member) for requirement, member in unmet):
                return
            if not unmet:
                yield candidate

    def _requirements_of(self, candidate: PackageCandidate) -> list[Requirement]:
        """The candidate's requirements. An sdist is not fetched or built merely to be ranked, and so shows none."""
        target, file = self._request.target, candidate.artifact
        if file is None or not file.is_wheel:
            return candidate.dist.needs(target)
        requires = self._pool.catalog.metadata(file, target).requires
        return Distribution(file.name, file.version, requires=requires).needs(target)


def _unmet(requirements: Iterable[Requirement], build_set: BuildSet) -> list[tuple[Requirement, Distribution]]:
    members = {member.name: member for member in build_set.required}
    pairs = [(requirement, members[requirement.name]) for requirement in requirements if requirement.name in members]
    return [(requirement, member) for requirement, member in pairs if not requirement.is_met_by(member)]


def _wants_older(requirement: Requirement, member: Distribution) -> bool:
    assert member.version
    return (requirement.specifier & SpecifierSet(f">={member.version.public}")).is_unsatisfiable()


class _VariantKind(IntEnum):
    """The kinds of variant. Of several that are named, the first in this order is the one that is meant."""

    PARTICULAR = 0
    CUDA = 1
    PLAIN = 2


class Variants:
    """Chooses among an add-on's variants: packages of several names that install the same directory.

    Nothing is renamed unasked. A variant stands in for another name only if the user, or some package, named it.
    """

    def __init__(self, matrix: Matrix, request: Request) -> None:
        self._matrix = matrix
        typed = [line.name for line in request.requirements if not line.location]
        others = [*request.locked, *request.names, *request.installed, *request.preferred]
        # What was typed overrules what a file asks for and what is there already.
        self._chosen = self._best_by_slot(others) | self._best_by_slot(typed)

    def _best_by_slot(self, names: Sequence[str]) -> dict[str, str]:
        best: dict[str, str] = {}
        for name in sorted(filter(self._matrix.shares_a_slot_with_add_on, names), key=self._variant):
            best.setdefault(self._matrix.slot(name), name)
        return best

    def _variant(self, name: str) -> _VariantKind:
        if self._matrix.is_add_on(name) and name in self._matrix.roles:
            return _VariantKind.PLAIN
        package = self._matrix.package(name)
        return _VariantKind.CUDA if package and package.untagged is Runtime.CUDA else _VariantKind.PARTICULAR

    def takes_any(self, requirement: Requirement) -> bool:
        """Whether another variant may meet the requirement."""
        name = requirement.name
        if requirement.url or not self._matrix.is_add_on(name):
            return False
        variant = self._variant(name)
        return variant is _VariantKind.PLAIN or (
            variant is _VariantKind.CUDA and self._matrix.slot(name) in self._chosen
        )

    def name_for(self, dependencies: Sequence[OnPackage]) -> str:
        """The package that is to meet these dependencies on one slot."""
        first = dependencies[0].requirement.name
        if not self._matrix.shares_a_slot_with_add_on(first):
            return first
        insisted_on = (dependency.requirement.name for dependency in dependencies if not dependency.any_name)
        return next(insisted_on, self._chosen.get(self._matrix.slot(first), first))


def notes_on_variants(matrix: Matrix, request: Request, dists: Sequence[Distribution]) -> Iterator[Finding]:
    """Yield a note for each variant that meets a requirement on another name."""
    for dist in dists:
        if matrix.shares_a_slot_with_add_on(dist.name) and (others := _stood_in_for(matrix, request, dists, dist)):
            yield finding_for(matrix, "stands-in", StandsIn(others), subject=str(dist), packages=[dist.name, *others])


def _stood_in_for(
    matrix: Matrix, request: Request, dists: Sequence[Distribution], variant: Distribution
) -> tuple[str, ...]:
    parents = [dist for dist in dists if dist.name in variant.via]
    required = {*request.names, *(need.name for parent in parents for need in parent.needs(request.target))}
    slot = matrix.slot(variant.name)
    return tuple(sorted(name for name in required - {variant.name} if matrix.slot(name) == slot))
