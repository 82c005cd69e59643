"""Narrow a refused request to the lines that cannot hold together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rocmpin.matrix import Matrix
from rocmpin.model import Distribution, Finding, Requirement, Severity
from rocmpin.reasons.refusals import OnlyYanked, root_cause, sdist_needed
from rocmpin.resolve.request import Request
from rocmpin.resolve.trials import Trials


class Conflict(NamedTuple):
    request: Request
    """It has been shown to have no solution. Unless the budget ran out, it has one without any of its culprits."""
    findings: Sequence[Finding]
    minimums_kept: frozenset[str] = frozenset()
    """As in the trial that showed it."""

    @property
    def culprits(self) -> list[Requirement]:
        return [*self.request.requirements, *_limits(self.request)]


def smallest_conflict(trials: Trials, conflict: Conflict) -> Conflict:
    """Drop lines for as long as the rest is still refused: first all that no finding names, then ever fewer."""
    narrower = _Narrower(trials, conflict)
    blamed = {name for finding in conflict.findings for name in finding.packages}
    narrower.try_without([line for line in narrower.lines if not is_among(trials.matrix, line.name, blamed)])
    size = len(narrower.lines)
    while size > 1 and trials.left:
        size = (size + 1) // 2
        lines = narrower.lines
        # From the end, so that of two equal culprits the one that was written first is named.
        for start in reversed(range(0, len(lines), size)):
            narrower.try_without(lines[start : start + size])
    return narrower.conflict


def is_among(matrix: Matrix, name: str, names: set[str]) -> bool:
    """Itself, or through its family."""
    return name in names or matrix.family(name) in matrix.families_of(names)


def _limits(request: Request) -> list[Requirement]:
    """The constraints that can be done without. An address says what a name means, and an override always applies."""
    overrides = [override.requirement for override in request.overrides]
    return [one for one in request.constraints if one.specifier and not one.url and one not in overrides]


class _Narrower:
    def __init__(self, trials: Trials, conflict: Conflict) -> None:
        self._trials = trials
        self.conflict = conflict._replace(request=conflict.request.for_its_target())
        self._all = self.lines
        # Dropped pins stay as preferences, so that a trial needs no metadata that the whole request does not.
        pins = {line.name: Distribution(line.name, line.pin) for line in self._all if line.pin}
        self._preferred = {**pins, **conflict.request.preferred}

    @property
    def lines(self) -> list[Requirement]:
        return self.conflict.culprits

    def try_without(self, lines: Sequence[Requirement]) -> None:
        smaller = _without(self.conflict.request, lines)
        if not lines or not smaller.requirements:
            return
        trial = self._trials.run(replace(smaller, preferred=self._preferred), self.conflict.minimums_kept)
        if trial.is_impossible and not any(self._comes_of_dropping(error, smaller) for error in trial.errors):
            self.conflict = self.conflict._replace(request=smaller, findings=trial.errors)

    def _comes_of_dropping(self, error: Finding, smaller: Request) -> bool:
        """A line can also make things possible: a pin overrules a doubt or a yank, and an address supplies a file."""
        matrix, blamed = self._trials.matrix, set(error.packages[:1])
        kept = Conflict(smaller, ()).culprits
        dropped = [line for line in self._all if is_among(matrix, line.name, blamed) and line not in kept]
        is_doubt = matrix.rules[error.rule].severity is not Severity.ERROR
        yields_to_a_pin = is_doubt or sdist_needed(error) or isinstance(root_cause(error), OnlyYanked)
        return any(line.url or (line.specifier and yields_to_a_pin) for line in dropped)


def _without(request: Request, lines: Sequence[Requirement]) -> Request:
    """By identity, since one line may be there twice, or as both a requirement and a constraint."""
    dropped = set(map(id, lines))
    return replace(
        request,
        requirements=tuple(one for one in request.requirements if id(one) not in dropped),
        constraints=tuple(one for one in request.constraints if id(one) not in dropped),
    )
