"""Hold the installed binaries' own headers against this host."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from rocmpin.doctor.environment import HostEnvironment
from rocmpin.host.binaries import read_binaries
from rocmpin.model import Finding, Severity
from rocmpin.rules import check
from rocmpin.rules.binaries import is_measured, news_from_binaries

# For a target these are warnings, since the machine may differ from its description. Here it was looked at.
_CERTAIN_ON_A_REAL_HOST = ("glibc-too-old", "executable-stack", "hip-major")


def check_binaries(host: HostEnvironment) -> Iterator[Finding]:
    """What they show beyond `host.findings`."""
    for finding in news_from_binaries(host.matrix, [*host.findings, *_measured(host)]):
        if _is_told_already(host, finding):
            continue
        if finding.rule in _CERTAIN_ON_A_REAL_HOST and finding.severity is Severity.WARNING:
            finding = replace(finding, severity=Severity.ERROR)
        yield finding


def _measured(host: HostEnvironment) -> list[Finding]:
    target = host.runtime_target
    if host.rocm:
        # This is what they will load, even where the target names no ROCm because the host has several.
        target = replace(target, rocm=host.rocm.release)
    packages = sorted(host.importable, key=lambda package: not host.matrix.governs(package.dist.name))
    binaries = read_binaries(host.matrix, packages, gpu_code=bool(target.gfx))
    # Rules are waived later, once each finding has its last severity.
    waivers = replace(host.waivers, allow=frozenset())
    findings = check(host.matrix, target, [package.dist for package in packages], waivers, binaries=binaries)
    return list(filter(is_measured, findings))


def _is_told_already(host: HostEnvironment, measured: Finding) -> bool:
    return any(
        told.rule == measured.rule and measured.packages[0] in told.packages and told.severity >= measured.severity
        for told in host.findings
    )
