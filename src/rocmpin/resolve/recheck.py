"""A second opinion, for when resolvelib's answer does not hold together or its refusal may be wrong.

resolvelib follows pip's order, but what it learns under one pin it keeps after dropping that pin, so in
tangled graphs it can miss a solution. Conflict-directed backjumping over the same provider cannot.
"""

from __future__ import annotations

from collections.abc import Mapping

from rocmpin.matrix import Role
from rocmpin.resolve.nodes import Choice, Want
from rocmpin.resolve.provider import Provider

_Wants = Mapping[str, tuple[tuple[Want, str], ...]]
"""For each key its wants, each with the key of the choice that made it."""


class _OutOfSteps(Exception):
    pass


def search_exhaustively(provider: Provider, most_steps: int) -> Mapping[str, Choice] | None:
    """None if there is no solution, or none within the steps."""
    steps = iter(range(most_steps))

    def search(wants: _Wants, pins: Mapping[str, Choice]) -> Mapping[str, Choice] | set[str]:
        """The pins, or else the keys whose choices are to blame."""
        waiting = [key for key in reversed(list(wants)) if key not in pins]
        if not waiting:
            return pins
        key = min(waiting, key=lambda key: (not key.startswith("<"), key == Role.TRITON.value))
        related = {other: wants.get(other, ()) for other in (key, key.partition("[")[0])}
        blamed = {parent for entries in related.values() for _, parent in entries}
        asked = {other: (want for want, _ in entries) for other, entries in related.items()}
        for choice in provider.find_matches(key, asked, {key: iter(())})():
            if next(steps, None) is None:
                raise _OutOfSteps
            more, extended = provider.get_dependencies(choice), {**pins, key: choice}
            clash = next((w.key for w in more if w.key in extended and not w.accepts(extended[w.key])), None)
            outcome = {key, clash} if clash else search(_with(wants, more, key), extended)
            if not isinstance(outcome, set) or key not in outcome:
                return outcome
            blamed |= outcome
        return blamed - {key}

    try:
        outcome = search(_with({}, provider.roots(), ""), {})
    except (_OutOfSteps, RecursionError):
        return None
    return None if isinstance(outcome, set) else outcome


def _with(wants: _Wants, more: list[Want], parent: str) -> _Wants:
    extended = dict(wants)
    for want in more:
        extended[want.key] = (*extended.get(want.key, ()), (want, parent))
    return extended
