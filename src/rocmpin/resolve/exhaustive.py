"""The exhaustive search, for when resolvelib's answer does not hold together or its refusal may be wrong.

resolvelib follows pip's order, but what it learns under one pin it keeps after dropping that pin, so in tangled graphs
it can miss a solution. Conflict-directed backjumping over the same provider cannot.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from rocmpin.resolve.graph import Candidate, Dependency, Key, Pins
from rocmpin.resolve.provider import Provider


class OutOfSteps(Exception):
    """Raised when the search is cut short, so that nothing is known."""


def search_exhaustively(provider: Provider, most_steps: int) -> Pins | None:
    """Return the pins, or None if there is no solution. Raises `OutOfSteps` if the budget ends first."""
    try:
        outcome = _Backjumper(provider, most_steps).search(_with_edges({}, provider.dependencies.roots(), None), {})
    except RecursionError:
        raise OutOfSteps from None
    return None if isinstance(outcome, _DeadEnd) else outcome


class _DependencyEdge(NamedTuple):
    dependency: Dependency
    parent: Key | None


class _DeadEnd(NamedTuple):
    conflict_set: frozenset[Key | None]
    """The keys whose pins led here. Changing any other pin cannot help."""


_Edges = Mapping[Key, tuple[_DependencyEdge, ...]]


class _Backjumper:
    def __init__(self, provider: Provider, most_steps: int) -> None:
        self._provider = provider
        self._steps_left = most_steps

    def search(self, edges: _Edges, pins: Pins) -> Pins | _DeadEnd:
        key = self._next_key(edges, pins)
        if key is None:
            return pins
        conflict_set = _parents_of(key, edges)
        for candidate in self._candidates(key, edges):
            outcome = self._try(candidate, edges, {**pins, key: candidate})
            if not isinstance(outcome, _DeadEnd) or key not in outcome.conflict_set:
                return outcome  # solved, or failed for a reason that no other candidate for this key would change
            conflict_set |= outcome.conflict_set
        return _DeadEnd(frozenset(conflict_set - {key}))

    def _next_key(self, edges: _Edges, pins: Pins) -> Key | None:
        """The key to pin next: virtual packages first and Triton last, as in the provider.

        Between them come the keys that resolvelib stumbled on most, so that a real conflict is met before many
        unrelated pins have been made, and then the one met most recently.
        """
        provider = self._provider
        waiting = [key for key in reversed(list(edges)) if key not in pins]
        return min(
            waiting,
            key=lambda key: (not key.is_virtual, provider.is_triton(key), -provider.conflicts[key]),
            default=None,
        )

    def _candidates(self, key: Key, edges: _Edges) -> Iterator[Candidate]:
        on_key, on_base = ([edge.dependency for edge in edges.get(related, ())] for related in (key, key.base))
        return self._provider.matches(key, on_key, on_base)()

    def _try(self, candidate: Candidate, edges: _Edges, pins: Pins) -> Pins | _DeadEnd:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise OutOfSteps
        dependencies = self._provider.get_dependencies(candidate)
        extended = _with_edges(edges, dependencies, candidate.key)
        for dependency in dependencies:
            key = dependency.key
            clashes = key in pins and not dependency.accepts(pins[key])
            may_be_narrowed = clashes or (key in edges and key not in pins)
            # Where nothing can meet all that is asked of a key, its own pin is not to blame, and is not varied.
            if may_be_narrowed and self._has_no_candidate(key, extended):
                return _DeadEnd(frozenset(_parents_of(key, extended)))
            if clashes:
                return _DeadEnd(frozenset([candidate.key, key]))
        return self.search(extended, pins)

    def _has_no_candidate(self, key: Key, edges: _Edges) -> bool:
        """Whether nothing meets all that is asked of a key.

        Triton is exempt, as it gains candidates when a framework comes and names its own.
        """
        return not self._provider.is_triton(key) and next(self._candidates(key, edges), None) is None


def _parents_of(key: Key, edges: _Edges) -> set[Key | None]:
    return {edge.parent for related in (key, key.base) for edge in edges.get(related, ())}


def _with_edges(edges: _Edges, dependencies: Iterable[Dependency], parent: Key | None) -> _Edges:
    extended = dict(edges)
    for dependency in dependencies:
        extended[dependency.key] = (*extended.get(dependency.key, ()), _DependencyEdge(dependency, parent))
    return extended
