"""One cause is one finding. A build for another ROCm also lacks its libraries and its linker, which is no news."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from rocmpin.doctor.environment import HostEnvironment
from rocmpin.model import Finding, Severity

_FOR_ANOTHER_ROCM = ("hip-major", "soname-missing", "rocm-too-old")
_FOLLOW_FROM_THAT = (*_FOR_ANOTHER_ROCM, "library-missing", "lld-missing", "bitcode-unusable", "probe-failed")


def misfits_among(findings: Iterable[Finding]) -> list[Finding]:
    """Those that say that a build cannot work with this ROCm."""
    return [one for one in findings if one.rule in _FOR_ANOTHER_ROCM and one.severity is Severity.ERROR]


def without_consequences(host: HostEnvironment, findings: Sequence[Finding]) -> list[Finding]:
    """Of all that follows from a family's or an add-on's being for another ROCm, only the first finding stays."""
    causes: dict[str, Finding] = {}
    for misfit in misfits_among(host.findings):
        causes.setdefault(_whole_of(host, misfit.packages[0]), misfit)

    def is_consequence(finding: Finding) -> bool:
        wholes = {_whole_of(host, name) for name in finding.packages}
        is_minor = finding.rule in _FOLLOW_FROM_THAT or finding.severity is Severity.NOTE
        return is_minor and bool(wholes) and wholes <= causes.keys()

    told = [_with_history(host, cause) for cause in dict.fromkeys(causes.values())]
    return [*told, *(finding for finding in findings if not is_consequence(finding))]


def _whole_of(host: HostEnvironment, name: str) -> str:
    """A framework's packages are replaced together."""
    family = host.matrix.family(name)
    return family.lead if family and not host.matrix.is_add_on(name) else name


def _with_history(host: HostEnvironment, cause: Finding) -> Finding:
    """As after a cluster has changed its default module."""
    earlier = host.former_rocm
    if earlier is None:
        return cause
    message = f"{cause.message}; this environment was installed for ROCm {earlier}"
    return replace(cause, message=message, fix=f"load ROCm {earlier.series} again, or {cause.fix}")
