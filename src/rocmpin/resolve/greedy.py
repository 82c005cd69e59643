"""The greedy search, which pins each key in turn and steps back only from a candidate that can be in no solution.

Most requests need no more. It takes the keys and the candidates in resolvelib's order. But resolvelib checks every pin
again after each new one, which takes quadratic time, and this checks only what the new pin depends on.

A candidate is *dead* if one of its dependencies cannot be met whatever else is chosen: everything that matches it is
dead too, or is ruled out by the request itself. A conflict between two choices is left to resolvelib.

That takes for granted that more parents can only leave fewer candidates. Rarely they leave more: a pin lets in a yanked
file, for one. So if the answer meets a dependency that was thought unmeetable, resolvelib decides after all.
"""

from __future__ import annotations

import heapq
import logging
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from itertools import filterfalse
from typing import NamedTuple

from rocmpin.resolve.graph import Candidate, Dependency, Key, Pins
from rocmpin.resolve.provider import Cause, Matches, Priority, Provider, describe_candidate, describe_causes

logger = logging.getLogger(__name__)

_Parents = Mapping[Dependency, Candidate | None]
"""Each dependency on a key, with its first parent.

Hundreds of packages may need numpy, in only a few different ways.
"""


def search_greedily(provider: Provider, most_rounds: int) -> Pins | None:
    """Return the pins, or None if two choices conflict, if there is no solution, or if the rounds run out."""
    return _GreedySearch(provider).search(most_rounds)


class _KeyState(NamedTuple):
    """All that is asked of one key, and the candidates that meet it. resolvelib calls this a criterion."""

    parents: _Parents
    matches: Matches
    rank: tuple[bool, Priority]
    """Whether it is a real package, then its priority. The key with the least is pinned next."""


class _PinRecord(NamedTuple):
    """A pin, and the earlier states of the keys that it changed. None stands for a key that it brought in."""

    pin: Candidate
    before: Mapping[Key, _KeyState | None]


class _Unmet(Exception):
    """Raised when a dependency would leave its key with no candidate."""

    def __init__(self, dependency: Dependency) -> None:
        self.dependency = dependency


class _GreedySearch:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._keys: dict[Key, _KeyState] = {}
        self._requested: dict[Key, _KeyState] = {}
        """The states of the keys before any pin."""
        self._pins: dict[Key, Candidate] = {}
        self._history: list[_PinRecord] = []
        self._dead = _DeadCandidates()
        self._unmeetable: set[Dependency] = set()
        self._waiting: list[tuple[bool, Priority]] = []
        """A heap of ranks. Those that are out of date are left in it, and skipped."""

    def search(self, most_rounds: int) -> Pins | None:
        try:
            self._update(self._states_with(self._provider.dependencies.roots(), None))
        except _Unmet:
            return None
        self._requested = dict(self._keys)
        for _ in range(most_rounds):
            key = self._next_key()
            if key is None:
                return None if self._gave_up_too_soon() else self._pins
            if pin := self._pin(key):
                if not self._upsets_no_pin(pin):
                    return None
            elif not self._step_back_from(key):
                return None
        return None

    # Going down

    def _next_key(self) -> Key | None:
        while self._waiting:
            rank = heapq.heappop(self._waiting)
            _, priority = rank
            state = self._keys.get(priority.key)
            if state and state.rank == rank and priority.key not in self._pins:
                return priority.key
        return None

    def _pin(self, key: Key) -> Candidate | None:
        """Take the first candidate whose dependencies all have one."""
        for candidate in self._dead.skipping(self._keys[key].matches):
            try:
                changed = self._states_with(self._provider.get_dependencies(candidate), candidate)
            except _Unmet as unmet:
                if self._cannot_be_met(unmet.dependency):
                    self._dead.add(candidate)
                continue
            self._history.append(_PinRecord(candidate, {other: self._keys.get(other) for other in changed}))
            self._pins[key] = candidate
            self._update(changed)
            _log("pinned %s", candidate)
            return candidate
        return None

    def _states_with(self, dependencies: Iterable[Dependency], parent: Candidate | None) -> dict[Key, _KeyState]:
        """The new states of the keys that these dependencies would change.

        Raises `_Unmet` if one has no candidate left.
        """
        changed: dict[Key, _KeyState] = {}

        def parents_of(key: Key) -> _Parents:
            state = changed.get(key) or self._keys.get(key)
            return state.parents if state else {}

        for dependency in dependencies:
            key = dependency.key
            parents = dict(parents_of(key))
            parents.setdefault(dependency, parent)
            matches = self._provider.matches(key, parents, parents_of(key.base))
            if self._dead.include_all(matches):
                _log_rejection(parent, parents)
                raise _Unmet(dependency)
            changed[key] = _KeyState(parents, matches, (not key.is_virtual, self._provider.priority(key, parents)))
        return changed

    def _update(self, states: Mapping[Key, _KeyState | None]) -> None:
        for key, state in states.items():
            if state is None:
                del self._keys[key]
            else:
                self._keys[key] = state
                heapq.heappush(self._waiting, state.rank)

    def _upsets_no_pin(self, pin: Candidate) -> bool:
        concerned = [*self._keys[pin.key].parents, *self._provider.get_dependencies(pin)]
        return all(self._are_met(concerned))

    def _are_met(self, dependencies: Iterable[Dependency]) -> Iterator[bool]:
        """Yield, for each dependency whose key has a pin, whether that pin meets it."""
        for dependency in dependencies:
            if dependency.key in self._pins:
                yield self._provider.is_satisfied_by(dependency, self._pins[dependency.key])

    # Stepping back

    def _cannot_be_met(self, dependency: Dependency) -> bool:
        """Whether the dependency could not be met even if nothing but the request had a say. If so, remember it.

        Triton is exempt, as a framework may yet come and name its own.
        """
        key = dependency.key
        matches = self._provider.matches(
            key, [*self._root_dependencies_on(key), dependency], self._root_dependencies_on(key.base)
        )
        if self._provider.is_triton(key) or not self._dead.include_all(matches):
            return False
        self._unmeetable.add(dependency)
        return True

    def _root_dependencies_on(self, key: Key) -> _Parents:
        return self._requested[key].parents if key in self._requested else {}

    def _gave_up_too_soon(self) -> bool:
        """Whether the pins meet a dependency that was thought unmeetable."""
        return any(self._are_met(self._unmeetable))

    def _step_back_from(self, key: Key) -> bool:
        """Take back the dead parent that leaves this key with no candidate. Return False if no parent is dead."""
        for dependency, parent in self._keys[key].parents.items():
            if self._cannot_be_met(dependency):
                if parent is None:
                    return False
                self._dead.add(parent)
                self._take_back(parent)
                return True
        return False

    def _take_back(self, pin: Candidate) -> None:
        """Undo a pin, and every pin that was made after it."""
        _log("took back %s", pin)
        while pin.key in self._pins:
            record = self._history.pop()
            del self._pins[record.pin.key]
            self._update(record.before)
            heapq.heappush(self._waiting, self._keys[record.pin.key].rank)


class _Bookmark(NamedTuple):
    """A position among some matches, before which all are dead."""

    first: Candidate | None
    rest: Iterator[Candidate]


class _DeadCandidates:
    """The candidates that a search has found to be in no solution, and a quick way past them."""

    def __init__(self) -> None:
        self._candidates: set[Candidate] = set()
        self._bookmarks: dict[Matches, _Bookmark] = {}
        """Where the live candidates of each list of matches begin.

        Without these, a walk back through a thousand releases would start from the newest at every step.
        """

    def add(self, candidate: Candidate) -> None:
        self._candidates.add(candidate)

    def include_all(self, matches: Matches) -> bool:
        """Whether none of the matches is alive, which is also so if there are none."""
        return self._bookmark(matches).first is None

    def skipping(self, matches: Matches) -> Iterator[Candidate]:
        """Yield the matches that are alive, best first."""
        first, rest = self._bookmark(matches)
        if first is not None:
            others = self._alive(copy(rest))
            yield first
            yield from others

    def _bookmark(self, matches: Matches) -> _Bookmark:
        bookmark = self._bookmarks.get(matches)
        if bookmark is None or bookmark.first in self._candidates:
            rest = bookmark.rest if bookmark else matches()
            bookmark = self._bookmarks[matches] = _Bookmark(next(self._alive(rest), None), rest)
        return bookmark

    def _alive(self, candidates: Iterator[Candidate]) -> Iterator[Candidate]:
        return filterfalse(self._candidates.__contains__, candidates)


def _log(message: str, candidate: Candidate) -> None:
    if logger.isEnabledFor(logging.DEBUG):
        logger.debug(message, describe_candidate(candidate))


def _log_rejection(candidate: Candidate | None, parents: _Parents) -> None:
    if candidate and logger.isEnabledFor(logging.DEBUG):
        causes = [Cause(dependency, parent) for dependency, parent in parents.items()]
        logger.debug("rejected %s: %s", describe_candidate(candidate), describe_causes(causes))
