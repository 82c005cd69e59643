"""What each candidate depends on: its own requirements, and all that ROCm adds to them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from rocmpin.matrix import Matrix, Origin, Part, Profile, Rule, profile_of
from rocmpin.model import Distribution, Finding, Requirement, Severity
from rocmpin.reasons.pairing import PairNotListed
from rocmpin.resolve.finder import CandidateFinder
from rocmpin.resolve.graph import (
    Candidate,
    Dependency,
    Exclusion,
    ExtrasCandidate,
    Key,
    Kind,
    Obstacle,
    OnPackage,
    OnSet,
    PackageCandidate,
    PartyPresent,
    SetCandidate,
    StackReached,
    package_of,
)
from rocmpin.resolve.installed import is_met
from rocmpin.resolve.metadata import MetadataReader, Unusable
from rocmpin.resolve.request import Request
from rocmpin.resolve.sets import BuildSet, possible_unless_packages
from rocmpin.resolve.state import Facts
from rocmpin.rules import errors_in
from rocmpin.rules.conditions import concerns_target, falls_short, rules_naming, stands_beside, triggers


class Dependencies:
    def __init__(self, finder: CandidateFinder) -> None:
        self.finder, self.reader = finder, MetadataReader(finder)
        self.matrix, self.request, self.facts = finder.matrix, finder.request, finder.state.facts
        self._left_out = self.request.slots_left_out(self.matrix)
        asked = [name for name in self.request.names if self.matrix.slot(name) not in self._left_out]
        self.families = tuple(dict.fromkeys([*filter(None, map(finder.family, asked)), *self.facts.families]))
        """The families that the request is known to reach, whose sets are decided first."""
        self._prefetch = Prefetcher(finder)
        self._rules_on = cache(partial(steering_rules, self.matrix, self.request, self.facts))
        self._known: dict[Candidate, list[Dependency]] = {}
        self._shared: dict[tuple[Requirement, str, Origin | None], list[OnPackage]] = {}

    def roots(self) -> list[Dependency]:
        kept = map(Requirement, [*self.request.locked, *sorted(self.facts.protected)])
        return [*map(OnSet, self.families), *self._on_packages([*self.request.requirements, *kept], None)]

    def of(self, candidate: Candidate) -> list[Dependency]:
        if candidate not in self._known:
            self._known[candidate] = self._work_out(candidate)
        return self._known[candidate]

    def seen_of(self, package: PackageCandidate) -> list[Dependency]:
        """The dependencies of a package and of its extras, as far as the search has read them."""
        read = (candidate for candidate in self._known if package_of(candidate) is package)
        return [dependency for candidate in read for dependency in self._known[candidate]]

    def _work_out(self, candidate: Candidate) -> list[Dependency]:
        if isinstance(candidate, SetCandidate):
            return list(self._of_set(candidate.build_set))
        if isinstance(candidate, ExtrasCandidate):
            return _or_obstacle(candidate.base, self._of_extras(candidate))
        if isinstance(candidate, PackageCandidate):
            return _or_obstacle(candidate, self._of_package(candidate))
        return []

    def _of_set(self, build_set: BuildSet) -> Iterator[Dependency]:
        required = [member for member in build_set.required if self.matrix.slot(member.name) not in self._left_out]
        for member in required:
            self._prefetch.member(self.finder.pool.candidate(member).dist)
        for member in required:
            replacement = self.finder.replacements.find(build_set, self.matrix.slot(member.name))
            package = replacement or self.finder.pool.candidate(member)
            yield OnPackage(package.key, Requirement(member.name), exactly=package)
        # Triton comes through its framework's own metadata, which may pin another than the row says.
        if (triton := build_set.triton) and self.matrix.slot(triton.name) not in self._left_out:
            self._prefetch.member(triton)
        for number, sets in enumerate(self.facts.clashes):
            if build_set.members in sets:
                exclusion = Exclusion(Key(Kind.EXCLUSION, f"clash {number}"), len(sets))
                yield PartyPresent(exclusion, sets.index(build_set.members))

    def _of_extras(self, candidate: ExtrasCandidate) -> Iterator[Dependency]:
        base = candidate.base
        yield OnPackage(base.key, Requirement(base.dist.name), self._own_source(base), exactly=base)
        yield from self._on_packages(self.reader.requirements(base, frozenset(candidate.key.extras)), base)

    def _of_package(self, package: PackageCandidate) -> Iterator[Dependency]:
        self._prefetch.tried(package)
        requirements = self.reader.requirements(package)
        if self.is_protected(package):
            requirements = list(filter(self._could_be_upset, requirements))
        yield from self._on_packages([*requirements, *self._for_extras_in_use(package)], package)
        yield from self._on_own_set(package)
        profile = profile_of(self.matrix, package.dist)
        for rule in self._rules_on(package.dist.name):
            if len(rule.parties) > 1:
                yield from rule.roles_played_by(profile)
            if rule.concerns(profile):
                yield from self._as_subject_of(rule, package)

    def _for_extras_in_use(self, package: PackageCandidate) -> list[Requirement]:
        """Nobody asks for these extras now, so they bind only what is installed. Another version may want others."""
        extras = self.facts.extras.get(package.dist.name)
        if not extras:
            return []
        requirements = self.reader.requirements(package, extras)
        if package.present:
            return list(filter(self._could_be_upset, requirements))
        return [requirement for requirement in requirements if requirement.name in self.request.installed]

    def is_protected(self, package: PackageCandidate) -> bool:
        return package.present and package.dist.name in self.facts.protected

    def _could_be_upset(self, requirement: Requirement) -> bool:
        """An installed package's requirement counts only if it holds now and this request bears on it."""
        return requirement.name in self.facts.reached and is_met(requirement, self.request.installed)

    def is_untouchable(self, name: str) -> bool:
        """An installed framework that the request does not reach is not ours to turn into another build."""
        family = self.finder.family(name)
        return name in self.facts.protected and family is not None and family not in self.families

    def _on_own_set(self, package: PackageCandidate) -> Iterator[Dependency]:
        name = package.dist.name
        family = self.finder.family(name)
        if family and not self.is_untouchable(name):
            suits = self._pairs_with if self.matrix.part(name) is Part.EXTENSION else self._is_member_of
            yield OnSet(family, partial(suits, package))

    def _is_member_of(self, package: PackageCandidate, build_set: BuildSet) -> bool:
        member = build_set.members.get(package.key.name)
        is_listed = member is not None and self.finder.pool.candidate(member) is package
        return is_listed or self.finder.replacements.is_replacement(package, build_set)

    def _pairs_with(self, extension: PackageCandidate, build_set: BuildSet) -> bool:
        return not self.mismatches(extension, build_set)

    def mismatches(self, extension: PackageCandidate, build_set: BuildSet) -> list[Finding]:
        """Why an extension does not go with a set. A pair that is merely unknown will do for one who pins it."""
        dist = extension.dist
        is_pinned = any(asked.name == dist.name and (asked.pin or asked.url) for asked in self.request.requirements)
        findings = self.finder.add_ons.findings(dist, build_set)
        unlisted = [finding for finding in findings if isinstance(finding.reason, PairNotListed)]
        return errors_in(findings) + ([] if is_pinned or extension.present else unlisted)

    def _as_subject_of(self, steering: SteeringRule, package: PackageCandidate) -> Iterator[Dependency]:
        rule = steering.rule
        if len(steering.parties) == 1:
            for finding in self.finder.objections(package.dist, ()):
                if finding.rule == rule.id:
                    yield Obstacle.of(package, finding)
        is_certain = not rule.beside and not steering.is_excusable
        if rule.adds and rule.needs and is_certain and package.dist.name not in self.request.locked:
            yield from self._on_packages([rule.needs], package)

    def _on_packages(self, requirements: Iterable[Requirement], parent: PackageCandidate | None) -> list[Dependency]:
        dependencies: list[Dependency] = []
        for requirement in map(self.reader.for_this_target, requirements):
            if not self._is_left_out(requirement.name):
                origin = self._own_source(parent) if parent and self._is_tied(requirement, parent) else None
                dependencies += self._on_package(requirement, origin)
        return dependencies

    def _on_package(self, requirement: Requirement, origin: Origin | None) -> list[OnPackage]:
        """All who ask the same share one object. `>=1` equals `>=1.0`, but a refusal quotes each as it is written."""
        identity = (requirement, str(requirement.specifier), origin)
        if (shared := self._shared.get(identity)) is None:
            self._stop_for_stack(requirement)
            shared = self._shared[identity] = self._plain_and_with_extras(requirement, origin)
            self._prefetch.dependency(shared[0])
        return shared

    def _plain_and_with_extras(self, requirement: Requirement, origin: Origin | None) -> list[OnPackage]:
        """As in pip, a package with extras has a key of its own, which is tied to the plain one."""
        key = Key(Kind.PACKAGE, self.matrix.slot(requirement.name))
        is_any_triton = origin is None and self.matrix.part(requirement.name) is Part.TRITON
        any_name = is_any_triton or self.finder.variants.takes_any(requirement)
        if not requirement.extras:
            return [OnPackage(key, requirement, origin, any_name)]
        return [
            OnPackage(key, replace(requirement, extras=frozenset()), origin, any_name),
            OnPackage(key._replace(extras=tuple(sorted(requirement.extras))), requirement, origin, any_name),
        ]

    def _stop_for_stack(self, requirement: Requirement) -> None:
        source = self.matrix.own_source(requirement.name)
        if source and self.finder.state.stack is None and requirement.name not in self.request.locked:
            raise StackReached(requirement, source)

    def _is_left_out(self, name: str) -> bool:
        """To do without one variant of an add-on is not to do without the others."""
        if self.matrix.is_add_on(name):
            return name in self.request.waivers.without
        return self.matrix.slot(name) in self._left_out or name in self.request.virtual

    def _is_tied(self, requirement: Requirement, parent: PackageCandidate) -> bool:
        """Whether it must come from where its parent did, since the main index has a namesake that is not it."""
        part, family = self.matrix.part(requirement.name), self.matrix.family(parent.dist.name)
        if part is Part.TRITON:
            return family is not None and family.brings_triton and self.matrix.part(parent.dist.name) is Part.CORE
        return part is Part.SDK

    def _own_source(self, package: PackageCandidate) -> Origin | None:
        """The ROCm source that a package came from, if that is one with an index."""
        dist = package.dist
        origin = profile_of(self.matrix, dist).origin if dist.index or dist.url else None
        return origin if origin and origin.has_pages and not origin.lacks_directory else None


def _or_obstacle(package: PackageCandidate, dependencies: Iterator[Dependency]) -> list[Dependency]:
    try:
        return list(dependencies)
    except Unusable as error:
        return [Obstacle.of(package, error.finding)]


# The matrix's rules, put to resolvelib as exclusions so that no answer breaks one.


class SteeringRule(NamedTuple):
    """A rule fires exactly when every one of its parties is there. The first is the one that `when` names."""

    rule: Rule
    parties: list[Callable[[Profile], bool]]
    is_excusable: bool

    def concerns(self, profile: Profile) -> bool:
        return self.parties[0](profile)

    def roles_played_by(self, profile: Profile) -> Iterator[PartyPresent]:
        exclusion = Exclusion(Key(Kind.EXCLUSION, self.rule.id), len(self.parties), self.rule.id)
        for number, is_party in enumerate(self.parties):
            if is_party(profile):
                yield PartyPresent(exclusion, number)


def steering_rules(matrix: Matrix, request: Request, facts: Facts, name: str) -> list[SteeringRule]:
    """Those that a package may be a party to.

    Warnings and notes never steer. Rules of severity `unknown` do, while there is a way to heed them.
    """
    severities = (Severity.ERROR, Severity.UNKNOWN) if facts.heed_soft_rules else (Severity.ERROR,)
    return [
        _steering_rule(matrix, rule, possible_unless_packages(matrix, request, rule, facts.absent))
        for rule in rules_naming(matrix, [name])
        if rule.when and rule.severity in severities and rule.id not in request.waivers.allow
        if concerns_target(rule, request.target, request.target.rocm) and _steers(matrix, rule)
    ]


def _steers(matrix: Matrix, rule: Rule) -> bool:
    """A doubt about an add-on only ranks its candidates, so that it cannot cost a framework its best set."""
    is_about_add_ons = all(matrix.is_add_on(condition.name) for condition in rule.when)
    return not rule.leave_out and (rule.severity is Severity.ERROR or not is_about_add_ons)


def _steering_rule(matrix: Matrix, rule: Rule, unless: Sequence[Requirement]) -> SteeringRule:
    parties: list[Callable[[Profile], bool]] = [partial(triggers, matrix, rule)]
    if rule.needs:
        parties.append(partial(falls_short, matrix, rule.needs))
    if rule.beside:
        parties.append(partial(stands_beside, matrix, rule))
    # A package that is assumed to come excuses the rule, unless it comes in a version that does not.
    parties += [partial(falls_short, matrix, package) for package in unless]
    return SteeringRule(rule, parties, is_excusable=bool(unless))


# Tell the catalog what is likely to be asked for, so that its round trips overlap. None of this changes an answer.


_RELEASES_AHEAD = 16
_FIRST_SIGN_OF_BACKTRACKING = 2


class Prefetcher:
    def __init__(self, finder: CandidateFinder) -> None:
        self._finder, self._matrix, self._catalog, self._target = finder, finder.matrix, finder.catalog, finder.target
        self._tries: Counter[Key] = Counter()
        self._followed: set[str] = set()

    def member(self, dist: Distribution) -> None:
        self._finder.pool.files.prefetch(dist)
        self._usual_dependencies(dist.name)

    def dependency(self, dependency: OnPackage) -> None:
        requirement = dependency.requirement
        # A governed package's page is known only once its set is.
        place_is_known = dependency.origin is not None or self._comes_from_the_pool(requirement.name)
        has_url = any(one.url for one in (requirement, *self._finder.constraints(requirement.name)))
        if place_is_known and not has_url and requirement.name not in self._finder.request.locked:
            self._catalog.expect(requirement, self._target, dependency.origin)
        self._usual_dependencies(requirement.name)

    def _comes_from_the_pool(self, name: str) -> bool:
        matrix = self._matrix
        return matrix.role(name) is None or (
            matrix.is_add_on(name) and all(map(matrix.on_main_index, matrix.builds(name)))
        )

    def _usual_dependencies(self, name: str) -> None:
        """Ask at once for the projects that the matrix says this one will lead to."""
        row = self._matrix.packages.get(name)
        if row is None or name in self._followed:
            return
        self._followed.add(name)
        for other in (*row.depends_on, *row.prefetch):
            if self._matrix.role(other) is None:
                self._catalog.expect(Requirement(other), self._target, None)
            self._usual_dependencies(other)

    def tried(self, package: PackageCandidate) -> None:
        """A project that keeps being turned down is being walked back through, so fetch its next releases at once."""
        self._tries[package.key] += 1
        # Again each time that half of the last batch has been used up.
        is_due = self._tries[package.key] % (_RELEASES_AHEAD // 2) == _FIRST_SIGN_OF_BACKTRACKING
        if is_due and package.artifact and self._comes_from_the_pool(package.dist.name):
            older = Requirement.parse(f"{package.dist.name}<={package.artifact.version.public}")
            self._catalog.expect(older, self._target, None, depth=_RELEASES_AHEAD)
