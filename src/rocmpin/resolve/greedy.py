"""The greedy search, which pins each key in turn and steps back only from a candidate that can be in no solution."""

from __future__ import annotations

import heapq
import logging
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from itertools import filterfalse
from typing import NamedTuple

from rocmpin.resolve.graph import Candidate, Dependency, Key, Pins
from rocmpin.resolve.provider import Cause, Matches, Priority, Provider, describe_candidate, describe_causes

# A search that goes straight down, and steps back only from what can be in no solution. Most requests need no more.
# It takes the keys and the candidates in resolvelib's order. But resolvelib checks every pin again after each new one,
# which takes quadratic time, and this checks only what the new pin depends on.
# A candidate is *hopeless* if one of its dependencies cannot be met whatever else is chosen: everything that matches it
# is hopeless too, or is ruled out by the request itself. A conflict between two choices is left to resolvelib.
# That takes for granted that more askers can only leave fewer candidates. Rarely they leave more: a pin lets in a
# yanked file, for one. So if the answer meets a dependency that was thought to be past hope, resolvelib decides after
# all.


logger = logging.getLogger(__name__)

_Askers = Mapping[Dependency, Candidate | None]
"""The first to ask each thing. Hundreds of packages may need numpy, and in only a few different ways."""


class _Demand(NamedTuple):
    """All that is asked of one key."""

    askers: _Askers
    matches: Matches
    rank: tuple[bool, Priority]
    """Whether it is a real package, then its priority. The key with the least is pinned next."""


class _Step(NamedTuple):
    """A pin, and the demands as they were before it added to them. None stands for a key that it brought in."""

    pin: Candidate
    before: Mapping[Key, _Demand | None]


class _Unmet(Exception):
    """Nothing would be left for this dependency's key."""

    def __init__(self, dependency: Dependency) -> None:
        self.dependency = dependency


def search_greedily(provider: Provider, most_rounds: int) -> Pins | None:
    """None if two choices conflict, if there is no solution, or if the rounds run out."""
    return _Descent(provider).search(most_rounds)


class _Descent:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._demands: dict[Key, _Demand] = {}
        self._requested: dict[Key, _Demand] = {}
        """The demands before any pin."""
        self._pins: dict[Key, Candidate] = {}
        self._steps: list[_Step] = []
        self._hopeless = Hopeless()
        self._unmeetable: set[Dependency] = set()
        self._waiting: list[tuple[bool, Priority]] = []
        """A heap of ranks. Those that are out of date are left in it, and skipped."""

    def search(self, most_rounds: int) -> Pins | None:
        try:
            self._set_demands(self._with(self._provider.dependencies.roots(), None))
        except _Unmet:
            return None
        self._requested = dict(self._demands)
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
            demand = self._demands.get(priority.key)
            if demand and demand.rank == rank and priority.key not in self._pins:
                return priority.key
        return None

    def _pin(self, key: Key) -> Candidate | None:
        """Take the first candidate whose dependencies all have one."""
        for candidate in self._hopeless.skipping(self._demands[key].matches):
            try:
                changed = self._with(self._provider.get_dependencies(candidate), candidate)
            except _Unmet as unmet:
                if self._cannot_be_met(unmet.dependency):
                    self._hopeless.add(candidate)
                continue
            self._steps.append(_Step(candidate, {one: self._demands.get(one) for one in changed}))
            self._pins[key] = candidate
            self._set_demands(changed)
            _log("pinned %s", candidate)
            return candidate
        return None

    def _with(self, dependencies: Iterable[Dependency], parent: Candidate | None) -> dict[Key, _Demand]:
        """The demands that these would change. Raises `_Unmet`."""
        changed: dict[Key, _Demand] = {}

        def askers_of(key: Key) -> _Askers:
            demand = changed.get(key) or self._demands.get(key)
            return demand.askers if demand else {}

        for dependency in dependencies:
            key = dependency.key
            askers = dict(askers_of(key))
            askers.setdefault(dependency, parent)
            matches = self._provider.matches(key, askers, askers_of(key.base))
            if self._hopeless.are_all(matches):
                _log_rejection(parent, askers)
                raise _Unmet(dependency)
            changed[key] = _Demand(askers, matches, (not key.is_virtual, self._provider.priority(key, askers)))
        return changed

    def _set_demands(self, demands: Mapping[Key, _Demand | None]) -> None:
        for key, demand in demands.items():
            if demand is None:
                del self._demands[key]
            else:
                self._demands[key] = demand
                heapq.heappush(self._waiting, demand.rank)

    def _upsets_no_pin(self, pin: Candidate) -> bool:
        concerned = [*self._demands[pin.key].askers, *self._provider.get_dependencies(pin)]
        return all(self._are_met(concerned))

    def _are_met(self, dependencies: Iterable[Dependency]) -> Iterator[bool]:
        """For each one whose key has a pin, whether that pin meets it."""
        for dependency in dependencies:
            if dependency.key in self._pins:
                yield self._provider.is_satisfied_by(dependency, self._pins[dependency.key])

    # Stepping back

    def _cannot_be_met(self, dependency: Dependency) -> bool:
        """Even if nothing but the request had a say. Triton is exempt, as a framework may yet come and name its own."""
        key = dependency.key
        matches = self._provider.matches(key, [*self._requested_of(key), dependency], self._requested_of(key.base))
        if self._provider.is_triton(key) or not self._hopeless.are_all(matches):
            return False
        self._unmeetable.add(dependency)
        return True

    def _requested_of(self, key: Key) -> _Askers:
        return self._requested[key].askers if key in self._requested else {}

    def _gave_up_too_soon(self) -> bool:
        return any(self._are_met(self._unmeetable))

    def _step_back_from(self, key: Key) -> bool:
        """Nothing is left for the key. False unless that shows one of its askers to be hopeless."""
        for dependency, asker in self._demands[key].askers.items():
            if self._cannot_be_met(dependency):
                if asker is None:
                    return False
                self._hopeless.add(asker)
                self._take_back(asker)
                return True
        return False

    def _take_back(self, pin: Candidate) -> None:
        """With every pin that was made after it."""
        _log("took back %s", pin)
        while pin.key in self._pins:
            step = self._steps.pop()
            del self._pins[step.pin.key]
            self._set_demands(step.before)
            heapq.heappush(self._waiting, self._demands[step.pin.key].rank)


def _log(message: str, candidate: Candidate) -> None:
    if logger.isEnabledFor(logging.DEBUG):
        logger.debug(message, describe_candidate(candidate))


def _log_rejection(candidate: Candidate | None, askers: _Askers) -> None:
    if candidate and logger.isEnabledFor(logging.DEBUG):
        causes = [Cause(dependency, parent) for dependency, parent in askers.items()]
        logger.debug("rejected %s: %s", describe_candidate(candidate), describe_causes(causes))


# The candidates that a search has found to be in no solution, and the way past them.


class _Bookmark(NamedTuple):
    """A place among some matches. All that come before it are hopeless."""

    first: Candidate | None
    rest: Iterator[Candidate]


class Hopeless:
    def __init__(self) -> None:
        self._candidates: set[Candidate] = set()
        self._bookmarks: dict[Matches, _Bookmark] = {}
        """Without them, a walk back through a thousand releases would start from the newest at every step."""

    def add(self, candidate: Candidate) -> None:
        self._candidates.add(candidate)

    def are_all(self, matches: Matches) -> bool:
        """Also if there are none."""
        return self._bookmark(matches).first is None

    def skipping(self, matches: Matches) -> Iterator[Candidate]:
        """The others, best first."""
        first, rest = self._bookmark(matches)
        if first is not None:
            others = self._others(copy(rest))
            yield first
            yield from others

    def _bookmark(self, matches: Matches) -> _Bookmark:
        bookmark = self._bookmarks.get(matches)
        if bookmark is None or bookmark.first in self._candidates:
            rest = bookmark.rest if bookmark else matches()
            bookmark = self._bookmarks[matches] = _Bookmark(next(self._others(rest), None), rest)
        return bookmark

    def _others(self, candidates: Iterator[Candidate]) -> Iterator[Candidate]:
        return filterfalse(self._candidates.__contains__, candidates)
