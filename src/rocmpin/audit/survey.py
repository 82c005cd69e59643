"""With no ROCm given: on which releases would a file work?"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rocmpin.matrix import Matrix
from rocmpin.model import Finding, Severity
from rocmpin.releases import Release
from rocmpin.rules import errors_in, finding_for


class Survey(NamedTuple):
    suits: list[Release]
    """The series on which the file fares best, unless it fails on all."""
    findings: list[Finding]


def survey(matrix: Matrix, check_on: Callable[[Release | None], list[Finding]]) -> Survey:
    """Judge a file on every series. `check_on(None)` gives what holds whatever the ROCm."""
    everywhere = check_on(None)
    if errors_in(everywhere):
        return Survey([], everywhere)

    findings_on = {series: check_on(series) for series in matrix.series}
    severities = {series: _added_severity(matrix, found, everywhere) for series, found in findings_on.items()}
    mildest = min(severities.values())
    best = [series for series, severity in severities.items() if severity is mildest]
    if mildest is Severity.NOTE:
        return Survey(best, everywhere)
    if mildest is not Severity.ERROR:
        # Even the best have something against them, and the newest of them speaks for the rest.
        return Survey(best, findings_on[best[-1]])

    nearest = min(best, key=lambda series: len(errors_in(findings_on[series])))
    summary = finding_for(matrix, "no-rocm-suits", f"no ROCm release suits this file; the nearest is {nearest}")
    return Survey([], [summary, *findings_on[nearest]])


def _added_severity(matrix: Matrix, findings: Sequence[Finding], everywhere: Sequence[Finding]) -> Severity:
    """How bad one series is in itself. What setting a variable remedies does not count against it."""
    common = {finding.rule for finding in everywhere}
    added = [finding for finding in findings if finding.rule not in common and not matrix.rules[finding.rule].remedy]
    return max((finding.severity for finding in added), default=Severity.NOTE)
