"""Answer resolvelib's questions: which key to decide next, its candidates, and their dependencies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import cache, partial
from itertools import filterfalse, tee
from typing import NamedTuple, TypeVar, cast

from resolvelib import AbstractProvider
from resolvelib.structs import RequirementInformation

from rocmpin.matrix import Part
from rocmpin.model import Requirement
from rocmpin.resolve.dependencies import Dependencies
from rocmpin.resolve.graph import (
    AbsentParty,
    Candidate,
    Dependency,
    ExtrasCandidate,
    Key,
    Obstacle,
    OnPackage,
    OnSet,
    PackageCandidate,
    PartyPresent,
    SetCandidate,
)

Cause = RequirementInformation[Dependency, Candidate]
"""A dependency with its parent, which is None for the request itself."""
Matches = Callable[[], Iterator[Candidate]]
"""A function that gives a key's candidates, from the best at each call. Its iterator can be copied, to read ahead."""
C = TypeVar("C", bound=Candidate)

_PROMOTE_AFTER_CONFLICTS = 5
_UPPER_BOUNDS = ("<", "<=", "~=", "==")


class Priority(NamedTuple):
    """The sort key that says which key is decided first. From `rarely_in_conflict` on, it is much as pip has it."""

    is_triton: bool
    """Whether it is Triton, which waits to hear whether a framework names one of its own."""
    not_in_a_set: bool
    rarely_in_conflict: bool
    not_installed: bool
    no_url: bool
    no_pin: bool
    no_upper_bound: bool
    place_in_request: int
    unconstrained: bool
    key: Key


class Provider(AbstractProvider[Dependency, Candidate, Key]):
    """resolvelib's provider, which the greedy and the exhaustive search use too."""

    def __init__(self, dependencies: Dependencies) -> None:
        self.dependencies = dependencies
        self._finder, self._matrix = dependencies.finder, dependencies.matrix
        self._order = {self._matrix.slot(name): place for place, name in enumerate(dependencies.request.names)}
        self._virtual: dict[Hashable, Candidate] = {}
        self.conflicts: Counter[Key] = Counter()
        # A search asks the same again in each round, and after each step back.
        self._accepts = cache(_accepts)
        self._priority = cache(self._compute_priority)
        self._matches = cache(self._compute_matches)

    def identify(self, requirement_or_candidate: Dependency | Candidate) -> Key:
        return requirement_or_candidate.key

    def is_satisfied_by(self, requirement: Dependency, candidate: Candidate) -> bool:
        return self._accepts(requirement, candidate)

    def get_dependencies(self, candidate: Candidate) -> list[Dependency]:
        return self.dependencies.of(candidate)

    def narrow_requirement_selection(
        self,
        identifiers: Iterable[Key],
        resolutions: Mapping[Key, Candidate],
        candidates: Mapping[Key, Iterator[Candidate]],
        information: Mapping[Key, Iterator[Cause]],
        backtrack_causes: Sequence[Cause],
    ) -> Iterable[Key]:
        """Choose the keys that may be decided next: the virtual ones, or else those in the last conflict, or else all.

        Unless virtual packages go first, resolvelib's backjumping can miss solutions.
        """
        keys = list(identifiers)
        blamed = {party.key for cause in backtrack_causes for party in cause if party is not None}
        self.conflicts.update(blamed.difference(resolutions))
        if virtual := [key for key in keys if key.is_virtual]:
            return virtual
        return [key for key in keys if key in blamed] or keys

    def get_preference(
        self,
        identifier: Key,
        resolutions: Mapping[Key, Candidate],
        candidates: Mapping[Key, Iterator[Candidate]],
        information: Mapping[Key, Iterator[Cause]],
        backtrack_causes: Sequence[Cause],
    ) -> Priority:
        return self.priority(identifier, [cause.requirement for cause in information[identifier]])

    def priority(self, key: Key, dependencies: Iterable[Dependency]) -> Priority:
        return self._priority(key, tuple(dependencies), self.conflicts.get(key, 0) < _PROMOTE_AFTER_CONFLICTS)

    def _compute_priority(self, key: Key, dependencies: Sequence[Dependency], rarely_in_conflict: bool) -> Priority:
        requirements = [dependency.requirement for dependency in dependencies if isinstance(dependency, OnPackage)]
        operators = {clause.operator for requirement in requirements for clause in requirement.specifier}
        slot = "" if key.is_virtual else key.name
        return Priority(
            is_triton=self.is_triton(key),
            not_in_a_set=not any(self._finder.family(requirement.name) for requirement in requirements),
            rarely_in_conflict=rarely_in_conflict,
            not_installed=slot not in self.dependencies.facts.protected,
            no_url=not any(requirement.url for requirement in requirements),
            no_pin=not any(requirement.pin for requirement in requirements),
            no_upper_bound=operators.isdisjoint(_UPPER_BOUNDS),
            place_in_request=self._order.get(slot, len(self._order)),
            unconstrained=not operators,
            key=key,
        )

    def is_triton(self, key: Key) -> bool:
        role = self._matrix.roles.get(key.name)
        return not key.is_virtual and role is not None and role.part is Part.TRITON

    def find_matches(
        self,
        identifier: Key,
        requirements: Mapping[Key, Iterator[Dependency]],
        incompatibilities: Mapping[Key, Iterator[Candidate]],
    ) -> Matches:
        matches = self.matches(identifier, requirements[identifier], requirements.get(identifier.base, ()))
        refused = set(incompatibilities[identifier])
        return lambda: self._without_repeats(filterfalse(refused.__contains__, matches()))

    def _without_repeats(self, candidates: Iterator[Candidate]) -> Iterator[Candidate]:
        """Skip each candidate that has the same dependencies as the one before it.

        resolvelib reads on only past one that it has rejected, and would reject those too. Hundreds of botocore's
        releases in a row need the same things, and are gone through again for each boto3.
        """
        rejected = None
        for candidate in candidates:
            if rejected is None or self.get_dependencies(candidate) != rejected:
                yield candidate
                rejected = self.get_dependencies(candidate)

    def matches(self, key: Key, dependencies: Iterable[Dependency], on_base: Iterable[Dependency]) -> Matches:
        """The candidates that meet these dependencies.

        `on_base` is what is asked of the same package without extras.
        """
        return self._matches(key, _unique(dependencies), _unique(on_base) if key.extras else ())

    def _compute_matches(self, key: Key, dependencies: Sequence[Dependency], on_base: Sequence[Dependency]) -> Matches:
        def matching() -> Iterator[Candidate]:
            candidates = self._candidates(key, [*dependencies, *on_base])
            if on_base:
                candidates = filter(partial(_base_meets, on_base), candidates)
            for dependency in dependencies:
                candidates = filter(dependency.accepts, candidates)
            yield from candidates

        # The copies of a tee share what it has read, so each candidate is found once, and only when it is reached.
        (unread,) = tee(matching(), 1)
        return partial(copy, unread)

    def _candidates(self, key: Key, dependencies: Sequence[Dependency]) -> Iterable[Candidate]:
        match dependencies:
            case [OnSet(family), *_]:
                usable = self._finder.sets(family).usable()
                return (self._intern(build_set, SetCandidate(key, build_set)) for build_set in usable)
            case [PartyPresent(exclusion), *_]:
                return (self._intern((key, party), AbsentParty(key, party)) for party in range(exclusion.parties))
            case [OnPackage(), *_] if key.extras:
                return (self._intern((key, base), ExtrasCandidate(key, base)) for base in self._packages(dependencies))
            case [OnPackage(), *_]:
                return self._packages(dependencies)
        return ()

    def _packages(self, dependencies: Sequence[Dependency]) -> Iterable[PackageCandidate]:
        on_package = cast("Sequence[OnPackage]", dependencies)  # they share a key, and so a kind
        name = on_package[0].requirement.name
        if self.dependencies.is_untouchable(name):
            return [self._finder.pool.candidate(self._finder.request.installed[name])]
        return self._finder.find(on_package)

    def _intern(self, identity: Hashable, candidate: C) -> C:
        """Return the one object for a virtual candidate, since resolvelib tells candidates apart by identity."""
        return cast("C", self._virtual.setdefault(identity, candidate))


def _unique(dependencies: Iterable[Dependency]) -> tuple[Dependency, ...]:
    return tuple(dict.fromkeys(dependencies))


def _base_meets(dependencies: Sequence[Dependency], candidate: Candidate) -> bool:
    assert isinstance(candidate, ExtrasCandidate)
    return all(dependency.accepts(candidate.base) for dependency in dependencies)


def _accepts(dependency: Dependency, candidate: Candidate) -> bool:
    return dependency.accepts(candidate)


def requirements_in(causes: Iterable[Cause]) -> list[Requirement]:
    return [cause.requirement.requirement for cause in causes if isinstance(cause.requirement, OnPackage)]


# Candidates and conflicts in a few words, for the debug log


def describe_candidate(candidate: Candidate) -> str:
    if isinstance(candidate, PackageCandidate):
        return str(candidate.dist)
    if isinstance(candidate, ExtrasCandidate):
        return f"{candidate.base.dist} with [{','.join(candidate.key.extras)}]"
    if isinstance(candidate, SetCandidate):
        return f"the set of {', '.join(map(str, candidate.build_set.members.values()))}"
    return f"the absence of party {candidate.party} to {candidate.key.name}"


def describe_causes(causes: Iterable[Cause]) -> str:
    clauses = []
    for dependency, parent in causes:
        who = describe_candidate(parent) if parent else "the request"
        clauses.append(f"{who} {_describe_dependency(dependency)}")
    return "; ".join(clauses)


def _describe_dependency(dependency: Dependency) -> str:
    if isinstance(dependency, OnPackage):
        # Without its URL, which may hold a token.
        return f"requires {dependency.requirement.name}{dependency.requirement.specifier}"
    if isinstance(dependency, OnSet):
        return f"requires a set of {dependency.family.name}"
    if isinstance(dependency, Obstacle):
        return f"is ruled out by {dependency.finding.rule}"
    return f"is party {dependency.party} to {dependency.key.name}"
