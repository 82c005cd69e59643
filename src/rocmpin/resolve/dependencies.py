"""What each candidate depends on: its own requirements, and all that ROCm adds to them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import NamedTuple

from rocmpin.matrix import Matrix, Origin, Part, Profile, Rule, profile_of, public
from rocmpin.model import Distribution, Finding, Requirement, Severity
from rocmpin.reasons.pairing import PairNotListed
from rocmpin.resolve.finder import CandidateFinder
from rocmpin.resolve.graph import (
    Candidate,
    Dependency,
    Exclusion,
    ExtrasCandidate,
    Key,
    KeyKind,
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
from rocmpin.resolve.listed_sets import Members
from rocmpin.resolve.metadata import RequirementReader, UnusableCandidate
from rocmpin.resolve.request import Request
from rocmpin.resolve.sets import BuildSet, possible_unless_packages
from rocmpin.resolve.state import Facts
from rocmpin.rules import errors_in
from rocmpin.rules.conditions import concerns_target, falls_short, rules_naming, stands_beside, triggers

_RELEASES_AHEAD = 16
_FIRST_SIGN_OF_BACKTRACKING = 2


class Dependencies:
    """The edges of one search's graph, each worked out when it is first asked for."""

    def __init__(self, finder: CandidateFinder) -> None:
        self.finder, self.reader = finder, RequirementReader(finder)
        self.matrix, self.request, self.facts = finder.matrix, finder.request, finder.state.facts
        self._left_out = self.request.slots_left_out(self.matrix)
        asked = [name for name in self.request.names if self.matrix.slot(name) not in self._left_out]
        self.families = tuple(dict.fromkeys([*filter(None, map(finder.family, asked)), *self.facts.families]))
        """The families that the request is known to reach, whose sets are decided first."""
        self._prefetch = _SearchPrefetcher(finder)
        self._rules_on = cache(partial(_steering_rules, self.matrix, self.request, self.facts))
        self._known: dict[Candidate, list[Dependency]] = {}
        self.ruled_out: dict[Requirement, Distribution] = {}
        """The requirements met so far that nothing may fulfil, each with what it would bring."""
        self._shared: dict[tuple[Requirement, str, Origin | None], list[OnPackage]] = {}

    def roots(self) -> list[Dependency]:
        """The dependencies that a search starts from: the families' sets, the requirements, and what must be kept."""
        kept = map(Requirement, [*self.request.locked, *sorted(self.facts.protected)])
        return [*map(OnSet, self.families), *self._on_packages([*self.request.requirements, *kept], None)]

    def of(self, candidate: Candidate) -> list[Dependency]:
        """The dependencies of a candidate. One that cannot be used has a single `Obstacle`."""
        if candidate not in self._known:
            self._known[candidate] = self._compute(candidate)
        return self._known[candidate]

    def seen_of(self, package: PackageCandidate) -> list[Dependency]:
        """The dependencies of a package and of its extras, as far as the search has read them."""
        read = (candidate for candidate in self._known if package_of(candidate) is package)
        return [dependency for candidate in read for dependency in self._known[candidate]]

    def _compute(self, candidate: Candidate) -> list[Dependency]:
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
        yield from self._clashes_of(build_set)

    def _clashes_of(self, build_set: BuildSet) -> Iterator[PartyPresent]:
        """Yield the exclusions that keep a set from those of other families.

        A set that has clashed is also kept from every other that the rules would fault beside it. A torch for HIP 6
        clashes with dozens of JAX's sets, and to learn each pair would take a whole search.
        """
        for number, sets in enumerate(self.facts.clashes):
            if build_set.members in sets:
                exclusion = Exclusion(Key(KeyKind.EXCLUSION, f"clash {number}"), len(sets))
                yield PartyPresent(exclusion, sets.index(build_set.members))
            for place, members in enumerate(sets):
                exclusion = Exclusion(Key(KeyKind.EXCLUSION, f"clash {number}, set {place}"), parties=2)
                if build_set.members == members:
                    yield PartyPresent(exclusion, 0)
                elif build_set.members not in sets and self._cannot_be_beside(build_set, members):
                    yield PartyPresent(exclusion, 1)

    def _cannot_be_beside(self, build_set: BuildSet, other: Members) -> bool:
        """Whether the set has an error together with the members that another family's set is sure to bring."""
        sure = [member for member in other.values() if self.matrix.part(member.name) in (Part.CORE, Part.PLUGIN)]
        if any(self.matrix.family(member.name) is build_set.family for member in sure):
            return False
        return bool(errors_in(self.finder.pool.check([*build_set.required, *sure])))

    def _of_extras(self, candidate: ExtrasCandidate) -> Iterator[Dependency]:
        base = candidate.base
        yield OnPackage(base.key, Requirement(base.dist.name), self._own_source(base), exactly=base)
        yield from self._on_packages(self.reader.requirements(base, frozenset(candidate.key.extras)), base)

    def _of_package(self, package: PackageCandidate) -> Iterator[Dependency]:
        self._prefetch.tried(package)
        profile = profile_of(self.matrix, package.dist)
        rules = self._rules_on(package.dist.name)
        # These come first, since to read an sdist's requirements may be to build it.
        if obstacles := [found for rule in rules if rule.concerns(profile) for found in self._obstacles(rule, package)]:
            yield from obstacles
            return
        requirements = self.reader.requirements(package)
        requirements += self._unstated_cores(package, requirements)
        if self.is_protected(package):
            requirements = list(filter(self._could_be_upset, requirements))
        yield from self._on_packages([*requirements, *self._for_extras_in_use(package)], package)
        yield from self._on_own_set(package)
        for rule in rules:
            if len(rule.parties) > 1:
                yield from rule.exclusions_on(profile)
            if rule.concerns(profile):
                yield from self._added_by(rule, package)

    def _unstated_cores(self, package: PackageCandidate, stated: Sequence[Requirement]) -> list[Requirement]:
        """What a framework needs on the CPU, where it has no set. Before 0.4.27, jax does not require jaxlib."""
        dist, family = package.dist, self.matrix.family(package.dist.name)
        is_on_the_cpu = family and family.name in self.request.waivers.cpu and dist.name == family.lead
        if not (family and is_on_the_cpu and dist.version) or dist.name in self.request.locked:
            return []
        cores = map(self.matrix.usual_package, family.roles_of(Part.CORE))
        named = {dist.name, *(line.name for line in stated)}
        return [Requirement.parse(f"{name}<={public(dist.version)}") for name in cores if name not in named]

    def _for_extras_in_use(self, package: PackageCandidate) -> list[Requirement]:
        """The requirements of a package's extras that are in use in the environment.

        Nobody asks for these extras in this request, so they bind only what is installed. Another version may want
        others.
        """
        extras = self.facts.extras.get(package.dist.name)
        if not extras:
            return []
        requirements = self.reader.requirements(package, extras)
        if package.present:
            return list(filter(self._could_be_upset, requirements))
        return [requirement for requirement in requirements if requirement.name in self.request.installed]

    def is_protected(self, package: PackageCandidate) -> bool:
        """Whether it is the installed copy of a package that is in the search only to keep it working."""
        return package.present and package.dist.name in self.facts.protected

    def _could_be_upset(self, requirement: Requirement) -> bool:
        """Whether an installed package's requirement counts: it holds at present, and this request bears on it."""
        return requirement.name in self.facts.reached and is_met(requirement, self.request.installed)

    def is_untouchable(self, name: str) -> bool:
        """Whether it belongs to an installed framework that the request does not reach, and so must keep its build."""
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

    def _pairs_with(self, add_on: PackageCandidate, build_set: BuildSet) -> bool:
        return not self.mismatches(add_on, build_set)

    def mismatches(self, add_on: PackageCandidate, build_set: BuildSet) -> list[Finding]:
        """The findings that keep an add-on from a set. A pair that is merely unknown will do for one who pins it."""
        dist = add_on.dist
        is_pinned = any(asked.name == dist.name and (asked.pin or asked.url) for asked in self.request.requirements)
        findings = self.finder.add_ons.findings(dist, build_set)
        unlisted = [finding for finding in findings if isinstance(finding.reason, PairNotListed)]
        return errors_in(findings) + ([] if is_pinned or add_on.present else unlisted)

    def _obstacles(self, steering: _SteeringRule, package: PackageCandidate) -> list[Obstacle]:
        """What a rule has against the package that its `when` names, whatever is beside that."""
        findings = self.finder.objections(package.dist, ()) if len(steering.parties) == 1 else ()
        return [Obstacle.of(package, finding) for finding in findings if finding.rule == steering.rule.id]

    def _added_by(self, steering: _SteeringRule, package: PackageCandidate) -> Iterator[Dependency]:
        """Yield the dependency that a rule adds to the package that its `when` names."""
        rule = steering.rule
        is_certain = not rule.beside and not steering.has_unless_packages
        if rule.adds and rule.needs and is_certain and package.dist.name not in self.request.locked:
            yield from self._on_packages([rule.needs], package)

    def _on_packages(self, requirements: Iterable[Requirement], parent: PackageCandidate | None) -> list[Dependency]:
        dependencies: list[Dependency] = []
        for requirement in map(self.reader.for_this_target, requirements):
            if self._is_left_out(requirement.name):
                continue
            origin = self._own_source(parent) if parent and self._is_tied(requirement, parent) else None
            if origin is None and (dist := self.finder.ruled_out(requirement)):
                self.ruled_out[requirement] = dist
            else:
                dependencies += self._on_package(requirement, origin)
        return dependencies

    def _on_package(self, requirement: Requirement, origin: Origin | None) -> list[OnPackage]:
        """The dependencies for one requirement, which all who ask the same share.

        `>=1` equals `>=1.0`, but a refusal quotes each as it is written, so those two are not shared.
        """
        identity = (requirement, str(requirement.specifier), origin)
        if (shared := self._shared.get(identity)) is None:
            self._raise_if_stack_needed(requirement)
            shared = self._shared[identity] = self._plain_and_with_extras(requirement, origin)
            self._prefetch.dependency(shared[0])
        return shared

    def _plain_and_with_extras(self, requirement: Requirement, origin: Origin | None) -> list[OnPackage]:
        """The dependencies on the plain package and on any extras. As in pip, the extras have a key of their own."""
        key = Key(KeyKind.PACKAGE, self.matrix.slot(requirement.name))
        is_any_triton = origin is None and self.matrix.part(requirement.name) is Part.TRITON
        any_name = is_any_triton or self.finder.variants.takes_any(requirement)
        if not requirement.extras:
            return [OnPackage(key, requirement, origin, any_name)]
        return [
            OnPackage(key, replace(requirement, extras=frozenset()), origin, any_name),
            OnPackage(key._replace(extras=tuple(sorted(requirement.extras))), requirement, origin, any_name),
        ]

    def _raise_if_stack_needed(self, requirement: Requirement) -> None:
        source = self.matrix.own_source(requirement.name)
        if source and self.finder.state.stack is None and requirement.name not in self.request.locked:
            raise StackReached(requirement, source)

    def _is_left_out(self, name: str) -> bool:
        """Whether the package is not to be installed. To do without one variant is not to do without the others."""
        if self.matrix.is_add_on(name):
            return name in self.request.waivers.without
        return self.matrix.slot(name) in self._left_out or name in self.request.virtual

    def _is_tied(self, requirement: Requirement, parent: PackageCandidate) -> bool:
        """Whether it must come from where its parent did, since the main index has a namesake that is not it."""
        part, family = self.matrix.part(requirement.name), self.matrix.family(parent.dist.name)
        if part is Part.TRITON:
            if requirement.name in self.matrix.roles[self.matrix.slot(requirement.name)].replaced_by:
                return False  # the platform's own Triton is on the main index
            return family is not None and family.brings_triton and self.matrix.part(parent.dist.name) is Part.CORE
        if part is Part.SDK or not self.matrix.is_add_on(parent.dist.name):
            return part is Part.SDK
        # What a port brings from its own directory does the same in turn.
        origin = self._own_source(parent)
        ports = [port for port in self.matrix.ports if origin and origin.holds(port.build())]
        return any(fnmatchcase(requirement.name, pattern) for port in ports for pattern in port.supplies)

    def _own_source(self, package: PackageCandidate) -> Origin | None:
        """The ROCm source that a package came from, if that is one with an index."""
        dist = package.dist
        origin = profile_of(self.matrix, dist).origin if dist.index or dist.url else None
        return origin if origin and origin.has_pages and not origin.lacks_directory else None


def _or_obstacle(package: PackageCandidate, dependencies: Iterator[Dependency]) -> list[Dependency]:
    try:
        return list(dependencies)
    except UnusableCandidate as error:
        return [Obstacle.of(package, error.finding)]


# The matrix's rules, put to resolvelib as exclusions so that no answer breaks one


class _SteeringRule(NamedTuple):
    """A rule as a list of parties. It fires exactly when all are there, and the first is the one that `when` names."""

    rule: Rule
    parties: list[Callable[[Profile], bool]]
    has_unless_packages: bool

    def concerns(self, profile: Profile) -> bool:
        return self.parties[0](profile)

    def exclusions_on(self, profile: Profile) -> Iterator[PartyPresent]:
        exclusion = Exclusion(Key(KeyKind.EXCLUSION, self.rule.id), len(self.parties), self.rule.id)
        for number, is_party in enumerate(self.parties):
            if is_party(profile):
                yield PartyPresent(exclusion, number)


def _steering_rules(matrix: Matrix, request: Request, facts: Facts, name: str) -> list[_SteeringRule]:
    """The steering rules that a package may be a party to.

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
    """Whether the rule may steer the search.

    A soft rule about add-ons only ranks their candidates, so that it cannot cost a framework its best set.
    """
    is_about_add_ons = all(matrix.is_add_on(condition.name) for condition in rule.when)
    return not rule.leave_out and (rule.severity is Severity.ERROR or not is_about_add_ons)


def _steering_rule(matrix: Matrix, rule: Rule, unless: Sequence[Requirement]) -> _SteeringRule:
    parties: list[Callable[[Profile], bool]] = [partial(triggers, matrix, rule)]
    if rule.needs:
        parties.append(partial(falls_short, matrix, rule.needs))
    if rule.beside:
        parties.append(partial(stands_beside, matrix, rule))
    # An `unless` package that is assumed to come silences the rule, except in a version that falls short.
    parties += [partial(falls_short, matrix, package) for package in unless]
    return _SteeringRule(rule, parties, has_unless_packages=bool(unless))


class _SearchPrefetcher:
    """Tells the catalog what is likely to be asked for, so that its round trips overlap. It changes no answer."""

    def __init__(self, finder: CandidateFinder) -> None:
        self._finder, self._matrix, self._catalog, self._target = finder, finder.matrix, finder.catalog, finder.target
        self._tries: Counter[Key] = Counter()
        self._followed: set[str] = set()

    def member(self, dist: Distribution) -> None:
        self._finder.pool.files.prefetch(dist)
        self._usual_dependencies(dist.name)

    def dependency(self, dependency: OnPackage) -> None:
        requirement = dependency.requirement
        # A managed package's page is known only once its set is.
        origin_is_known = dependency.origin is not None or self._comes_from_the_pool(requirement.name)
        has_url = any(line.url for line in (requirement, *self._finder.constraints(requirement.name)))
        if origin_is_known and not has_url and requirement.name not in self._finder.request.locked:
            self._catalog.expect(requirement, self._target, dependency.origin)
        self._usual_dependencies(requirement.name)

    def _comes_from_the_pool(self, name: str) -> bool:
        matrix = self._matrix
        if matrix.role(name) is None:
            return True
        return matrix.is_add_on(name) and all(map(matrix.on_main_index, matrix.builds(name)))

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
        """Count a try of the package, and fetch its next releases at once if the search is backtracking."""
        self._tries[package.key] += 1
        # Again each time that half of the last batch has been used up.
        is_due = self._tries[package.key] % (_RELEASES_AHEAD // 2) == _FIRST_SIGN_OF_BACKTRACKING
        if is_due and package.artifact and self._comes_from_the_pool(package.dist.name):
            older = Requirement.parse(f"{package.dist.name}<={package.artifact.version.public}")
            self._catalog.expect(older, self._target, None, depth=_RELEASES_AHEAD)
