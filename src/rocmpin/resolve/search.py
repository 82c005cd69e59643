"""One search for pins, by the first of three algorithms that settles it: greedy, resolvelib's, and exhaustive."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from resolvelib import BaseReporter, ResolutionImpossible, ResolutionTooDeep, Resolver
from resolvelib.resolvers import Criterion
from resolvelib.structs import State

from rocmpin.resolve.dependencies import Dependencies
from rocmpin.resolve.exhaustive import OutOfSteps, search_exhaustively
from rocmpin.resolve.graph import Candidate, Dependency, Key, OnPackage, Pins
from rocmpin.resolve.greedy import search_greedily
from rocmpin.resolve.provider import Cause, Provider, describe_candidate, describe_causes

logger = logging.getLogger(__name__)

MOST_ROUNDS = 20_000
_ROUNDS_FOR_A_STEP = 4
"""The rounds of budget that buy one step of the exhaustive search, which is only a safety net."""
_MOST_CONFLICTS_KEPT = 200


class SearchFailure(NamedTuple):
    """The outcome of a search that found no pins."""

    conflicts: Sequence[Sequence[Cause]]
    """The final conflict, and then those met on the way, oldest first. Empty if resolvelib gave up."""
    gave_up_after: int | None = None
    """The budget that ran out, if one did. There may then be a solution."""


def search(dependencies: Dependencies, most_rounds: int) -> Pins | SearchFailure:
    """Return a pin for each key that the request leads to, or the conflicts that prevent that."""
    provider = Provider(dependencies)
    if (pins := search_greedily(provider, most_rounds)) is not None:
        return _pruned(dependencies, pins)
    logger.debug("starting again with resolvelib, which can weigh one choice against another")
    return _backtrack(provider, most_rounds)


def _backtrack(provider: Provider, most_rounds: int) -> Pins | SearchFailure:
    """Search with resolvelib. If its answer does not hold or its refusal may be wrong, search exhaustively."""
    dependencies = provider.dependencies
    recorder = (_LoggingRecorder if logger.isEnabledFor(logging.DEBUG) else _Recorder)(most_rounds)
    conflicts: list[list[Cause]] = []
    try:
        # resolvelib ends by tracing each pin back to the request, and recurses forever in a cycle that nothing leads
        # to any more. The reporter has the pins by then.
        # See `test_an_orphaned_cycle_is_left_out` in tests/resolve/test_cycles.py.
        with contextlib.suppress(RecursionError):
            # resolvelib undoes its backjumping after a tenth of `max_rounds`, even while all goes well. So the recorder
            # keeps a smaller budget, and a search with one takes the same steps as a search without.
            Resolver(provider, recorder).resolve(dependencies.roots(), max_rounds=max(most_rounds, MOST_ROUNDS))
        if (pins := _reachable(dependencies, recorder.pins)) is not None:
            return pins
    except ResolutionTooDeep:
        logger.debug("resolvelib ran out of its %d rounds", most_rounds)
    except ResolutionImpossible as error:
        recorder.failing(error.causes)
        conflicts = recorder.conflicts
        if not recorder.has_pinned:
            return SearchFailure(conflicts)  # with no pin made, nothing wrong can have been learnt
    return _fall_back_on_exhaustive_search(provider, conflicts, most_rounds)


def _fall_back_on_exhaustive_search(
    provider: Provider, conflicts: Sequence[Sequence[Cause]], most_rounds: int
) -> Pins | SearchFailure:
    most_steps = most_rounds // _ROUNDS_FOR_A_STEP
    logger.debug("rechecking with an exhaustive search of at most %d steps", most_steps)
    try:
        pins = search_exhaustively(provider, most_steps)
    except OutOfSteps:
        return SearchFailure(conflicts, gave_up_after=most_steps if conflicts else most_rounds)
    return SearchFailure(conflicts) if pins is None else _pruned(provider.dependencies, pins)


def _pruned(dependencies: Dependencies, pins: Pins) -> Pins:
    """Drop the pins that nothing leads to from an answer that is known to hold."""
    reachable = _reachable(dependencies, pins)
    assert reachable is not None, "only resolvelib can leave a dependency unmet"
    return reachable


def _reachable(dependencies: Dependencies, pins: Pins) -> Pins | None:
    """The pins that the requested packages lead to, or None if a dependency on the way is not met."""
    reached: dict[Key, Candidate] = {}
    pending: list[Dependency] = [root for root in dependencies.roots() if isinstance(root, OnPackage)]
    while pending:
        dependency = pending.pop()
        candidate = pins.get(dependency.key)
        if candidate is None or not dependency.accepts(candidate):
            return None
        if dependency.key not in reached:
            reached[dependency.key] = candidate
            pending += dependencies.of(candidate)
    return reached


class _Recorder(BaseReporter[Dependency, Candidate, Key]):
    """A reporter that keeps resolvelib's conflicts and its final pins, and that stops it after `most_rounds`."""

    def __init__(self, most_rounds: int) -> None:
        self._most_rounds = most_rounds
        self.conflicts: list[list[Cause]] = []
        """The conflicts along the way. The last one often hides the rule that started it."""
        self.pins: Pins = {}
        self.has_pinned = False

    def starting_round(self, index: int) -> None:
        if index == self._most_rounds:
            raise ResolutionTooDeep(index)

    def rejecting_candidate(self, criterion: Criterion[Dependency, Candidate], candidate: Candidate) -> None:
        if len(self.conflicts) < _MOST_CONFLICTS_KEPT:
            self.conflicts.append(list(criterion.information))

    def pinning(self, candidate: Candidate) -> None:
        self.has_pinned = True

    def failing(self, causes: Iterable[Cause]) -> None:
        """Record the final conflict, of which resolvelib tells no reporter."""
        self.conflicts.insert(0, list(causes))

    def ending(self, state: State[Dependency, Candidate, Key]) -> None:
        self.pins = state.mapping


class _LoggingRecorder(_Recorder):
    """A recorder that also writes a debug log. No other search spends time on describing its steps."""

    def pinning(self, candidate: Candidate) -> None:
        super().pinning(candidate)
        logger.debug("pinned %s", describe_candidate(candidate))

    def rejecting_candidate(self, criterion: Criterion[Dependency, Candidate], candidate: Candidate) -> None:
        super().rejecting_candidate(criterion, candidate)
        logger.debug("rejected %s: %s", describe_candidate(candidate), describe_causes(criterion.information))

    def failing(self, causes: Iterable[Cause]) -> None:
        super().failing(causes)
        logger.debug("final conflict: %s", describe_causes(causes))
