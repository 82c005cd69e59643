"""The one judge. It does no I/O, and every command's verdict on a set of packages comes from it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from rocmpin.matrix import Matrix
from rocmpin.model import Distribution, Finding, Severity, Waivers
from rocmpin.rules.agreement import check_agreement
from rocmpin.rules.completeness import check_completeness
from rocmpin.rules.conditions import check_conditions
from rocmpin.rules.platform import check_platform
from rocmpin.rules.provenance import check_provenance
from rocmpin.rules.runtime import check_runtimes
from rocmpin.rules.scene import Scene
from rocmpin.target import Target

_NO_WAIVERS = Waivers()


def check(
    matrix: Matrix,
    target: Target,
    dists: Sequence[Distribution],
    waivers: Waivers = _NO_WAIVERS,
    *,
    closed: bool = True,
) -> list[Finding]:
    """Judge distributions that would share an environment, worst finding first.

    `closed` says that nothing else would be installed with them, so that what is absent is missing.
    """
    scene = Scene(matrix, target, dists, waivers)
    check_runtimes(scene)
    check_agreement(scene)
    check_completeness(scene, closed=closed)
    check_platform(scene)
    check_provenance(scene)
    check_conditions(scene)
    return waive(scene.findings(), waivers.allow)


def waive(findings: Iterable[Finding], allowed: frozenset[str]) -> list[Finding]:
    """Turn the allowed findings into notes, and put the worst first."""
    kept = (
        replace(finding, severity=Severity.NOTE, message=f"{finding.message} (allowed)")
        if finding.rule in allowed and finding.severity > Severity.NOTE
        else finding
        for finding in findings
    )
    return sorted(kept, key=lambda finding: -finding.severity)


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity is Severity.ERROR]
