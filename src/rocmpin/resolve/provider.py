"""Answer resolvelib's questions: which key to decide next, its candidates, and their dependencies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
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
    OnPackage,
    OnSet,
    PackageCandidate,
    PartyPresent,
    SetCandidate,
)

Cause = RequirementInformation[Dependency, Candidate]
C = TypeVar("C", bound=Candidate)

_PROMOTE_AFTER_CONFLICTS = 5
_UPPER_BOUNDS = ("<", "<=", "~=", "==")


class Priority(NamedTuple):
    """The key with the least is decided first. From `rarely_in_conflict` on, this is much as pip has it."""

    is_triton: bool
    """It waits to hear whether a framework names one of its own."""
    not_in_a_set: bool
    rarely_in_conflict: bool
    not_installed: bool
    no_address: bool
    no_pin: bool
    no_upper_bound: bool
    place_in_request: int
    unconstrained: bool
    key: Key


class Provider(AbstractProvider[Dependency, Candidate, Key]):
    def __init__(self, dependencies: Dependencies) -> None:
        self.dependencies = dependencies
        self._finder, self._matrix = dependencies.finder, dependencies.matrix
        self._order = {self._matrix.slot(name): place for place, name in enumerate(dependencies.request.names)}
        self._virtual: dict[Hashable, Candidate] = {}
        self.conflicts: Counter[Key] = Counter()

    def identify(self, requirement_or_candidate: Dependency | Candidate) -> Key:
        return requirement_or_candidate.key

    def is_satisfied_by(self, requirement: Dependency, candidate: Candidate) -> bool:
        return requirement.accepts(candidate)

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
        """Virtual packages first, or resolvelib's backjumping can miss solutions; then whatever last conflicted."""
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
        requirements = requirements_in(information[identifier])
        operators = {clause.operator for requirement in requirements for clause in requirement.specifier}
        slot = "" if identifier.is_virtual else identifier.name
        return Priority(
            is_triton=self.is_triton(identifier),
            not_in_a_set=not any(self._finder.family(requirement.name) for requirement in requirements),
            rarely_in_conflict=self.conflicts[identifier] < _PROMOTE_AFTER_CONFLICTS,
            not_installed=slot not in self.dependencies.attempt.protected,
            no_address=not any(requirement.url for requirement in requirements),
            no_pin=not any(requirement.pin for requirement in requirements),
            no_upper_bound=operators.isdisjoint(_UPPER_BOUNDS),
            place_in_request=self._order.get(slot, len(self._order)),
            unconstrained=not operators,
            key=identifier,
        )

    def is_triton(self, key: Key) -> bool:
        role = self._matrix.roles.get(key.name)
        return not key.is_virtual and role is not None and role.part is Part.TRITON

    def find_matches(
        self,
        identifier: Key,
        requirements: Mapping[Key, Iterator[Dependency]],
        incompatibilities: Mapping[Key, Iterator[Candidate]],
    ) -> Callable[[], Iterator[Candidate]]:
        dependencies = list(requirements[identifier])
        on_base = list(requirements.get(identifier.base, ())) if identifier.extras else []
        refused = set(incompatibilities[identifier])

        def matches() -> Iterator[Candidate]:
            for candidate in self._candidates(identifier, [*dependencies, *on_base]):
                if candidate not in refused and _meets_all(candidate, dependencies, on_base):
                    yield candidate

        return matches

    def _candidates(self, key: Key, dependencies: Sequence[Dependency]) -> Iterable[Candidate]:
        match dependencies:
            case [OnSet(family), *_]:
                return (self._once(one, SetCandidate(key, one)) for one in self._finder.sets(family).usable())
            case [PartyPresent(exclusion), *_]:
                return (self._once((key, party), AbsentParty(key, party)) for party in range(exclusion.parties))
            case [OnPackage(), *_] if key.extras:
                return (self._once((key, base), ExtrasCandidate(key, base)) for base in self._packages(dependencies))
            case [OnPackage(), *_]:
                return self._packages(dependencies)
        return ()

    def _packages(self, dependencies: Sequence[Dependency]) -> Iterable[PackageCandidate]:
        on_package = cast("Sequence[OnPackage]", dependencies)  # they share a key, and so a kind
        name = on_package[0].requirement.name
        if self.dependencies.is_untouchable(name):
            return [self._finder.candidate(self._finder.request.installed[name])]
        return self._finder.find(on_package)

    def _once(self, identity: Hashable, candidate: C) -> C:
        return cast("C", self._virtual.setdefault(identity, candidate))


def _meets_all(candidate: Candidate, dependencies: Sequence[Dependency], on_base: Sequence[Dependency]) -> bool:
    if isinstance(candidate, ExtrasCandidate) and not all(one.accepts(candidate.base) for one in on_base):
        return False
    return all(dependency.accepts(candidate) for dependency in dependencies)


def requirements_in(causes: Iterable[Cause]) -> list[Requirement]:
    return [cause.requirement.requirement for cause in causes if isinstance(cause.requirement, OnPackage)]
