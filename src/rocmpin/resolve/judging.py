"""Judge a part of a solution before the rest is known."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache

from rocmpin.matrix import Matrix, Rule
from rocmpin.model import Distribution, Finding, Requirement, Severity, Waivers
from rocmpin.resolve.request import Request
from rocmpin.rules import check
from rocmpin.target import Target

_BUILT_FOR_ANOTHER_ROCM = ("rocm-too-old", "bundled-rocm-major", "driver-window")


def check_part(
    matrix: Matrix, request: Request, dists: Sequence[Distribution], absent: Collection[str] = ()
) -> list[Finding]:
    """The findings that hold against these distributions whatever joins them.

    A rule does not count if a package that may yet come would excuse it. Those in `absent` are known not to come.
    """
    as_asked_for = tuple(_as_asked_for(matrix, request, dist) for dist in dists)
    findings = _findings_on(matrix, request.target, as_asked_for, request.waivers)
    return [
        finding
        for finding in findings
        if not possible_unless_packages(matrix, request, matrix.rules[finding.rule], absent)
    ]


@lru_cache(maxsize=4096)
def _findings_on(matrix: Matrix, target: Target, dists: tuple[Distribution, ...], waivers: Waivers) -> list[Finding]:
    """Remembered, as each search again and each trial of an alternative judges the same sets."""
    return check(matrix, target, dists, waivers, closed=False)


def _as_asked_for(matrix: Matrix, request: Request, dist: Distribution) -> Distribution:
    """A candidate does not know who wants it, and some rules on add-ons depend on that."""
    return replace(dist, requested=dist.name in request.names) if matrix.is_add_on(dist.name) else dist


def is_doubt(finding: Finding) -> bool:
    """A reason not to choose a build unasked, though none to refuse it to someone who pins it."""
    if finding.severity is Severity.WARNING:
        return finding.rule in _BUILT_FOR_ANOTHER_ROCM
    return finding.severity is Severity.UNKNOWN


def possible_unless_packages(
    matrix: Matrix, request: Request, rule: Rule, absent: Collection[str]
) -> list[Requirement]:
    """The conditions of a rule's `unless` whose packages may turn out to be in the solution.

    Only a whole solution shows that a package is absent. So the resolver first assumes that these will come,
    and tries again without the assumption if they do not.
    """
    return [one for one in rule.unless if one.name not in absent and _may_be_brought(matrix, request, one.name)]


def _may_be_brought(matrix: Matrix, request: Request, name: str) -> bool:
    """Any package may bring an ordinary one. A framework comes only with its own family, or with a library."""
    starts = [*request.names, *request.installed, *request.locked]
    family = matrix.family(name)
    if family is None:
        return bool(starts)
    return any(matrix.family(start) is family or not matrix.dictates(start) for start in starts)
