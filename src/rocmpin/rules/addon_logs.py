"""The errors in a log that are an add-on's. They are read first, so that no general rule explains them as well."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from rocmpin.matrix import Rule
from rocmpin.rules.log_patterns import Haystack, LogPattern
from rocmpin.rules.passages import NEAR, Passage

_MOST_DISTINCT = 100
"""Of one pattern's matches, the rest go unread, so that a log that is all errors takes no longer than another."""


class Claim(NamedTuple):
    """An error that is an add-on's."""

    rule: Rule
    line: int
    text: str


class _Claimant(NamedTuple):
    rule: Rule
    signs: Sequence[LogPattern]
    """What must stand near the error for it to be this rule's."""

    def distance_from(self, error: re.Match[str]) -> int | None:
        """Of its farthest sign. None if one is not near."""
        distances = [_distance(sign, error) for sign in self.signs]
        return None if None in distances else max(filter(None, distances), default=0)


def _distance(sign: LogPattern, error: re.Match[str]) -> int | None:
    """A traceback comes before its error, so any sign before the error is nearer than one after it."""
    log = error.string
    if before := [found.end() for found in sign.finditer(log, max(error.start() - NEAR, 0), error.end())]:
        return max(error.start() - before[-1], 0)
    after = sign.search(log, error.end(), error.end() + NEAR)
    return NEAR + after.start() - error.end() if after else None


class AddonErrors:
    def __init__(self, rules: Iterable[Rule]) -> None:
        self._claimants: dict[LogPattern, list[_Claimant]] = {}
        pattern_for = cache(LogPattern)  # rules that state the same error compete for it
        for rule in rules:
            for group in rule.logs:
                error, *signs = map(pattern_for, group)
                self._claimants.setdefault(error, []).append(_Claimant(rule, signs))
        self._judged: dict[LogPattern, dict[str, Claim | None]] = {error: {} for error in self._claimants}

    @property
    def claims(self) -> list[Claim]:
        claims = [claim for by_text in self._judged.values() for claim in by_text.values() if claim]
        return sorted(claims, key=lambda claim: claim.line)

    def take_from(self, passage: Passage, haystack: Haystack) -> str:
        """Note the add-ons' errors, and give back the rest of the passage with its lines where they were."""
        taken = [
            found.span()
            for pattern in self._claimants
            if pattern.may_be_in(haystack)
            for found in pattern.finditer(passage.text, passage.start, passage.end)
            if self._claim(pattern, found, passage)
        ]
        return passage.without(taken)

    def _claim(self, pattern: LogPattern, error: re.Match[str], passage: Passage) -> Claim | None:
        """Every rank of a job prints the same error, and it is judged once."""
        judged = self._judged[pattern]
        if error[0] not in judged and len(judged) < _MOST_DISTINCT:
            rule = self._nearest_claimant(pattern, error)
            judged[error[0]] = Claim(rule, passage.line_at(error.start()), error[0]) if rule else None
        return judged.get(error[0])

    def _nearest_claimant(self, pattern: LogPattern, error: re.Match[str]) -> Rule | None:
        """Where one add-on imports another, the traceback names both, and the one at fault last."""
        near = [
            (distance, claimant.rule)
            for claimant in self._claimants[pattern]
            if (distance := claimant.distance_from(error)) is not None
        ]
        return min(near, key=lambda pair: pair[0])[1] if near else None
