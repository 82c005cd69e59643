"""`doctor --probe`: import each installed framework, and judge what it answers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from rocmpin.doctor.environment import HostEnvironment
from rocmpin.host.probe import Probe, probe
from rocmpin.model import Finding, Severity
from rocmpin.rules import finding_for

_LONGEST_ERROR = 400


def probe_frameworks(host: HostEnvironment, seconds: float) -> dict[str, Probe]:
    """By family, for each one whose leading package is installed."""
    if host.interpreter is None:
        return {}
    probes = {}
    for package in host.governed:
        family = host.matrix.family(package.dist.name)
        if family and family.lead == package.dist.name:
            probes[family.name] = probe(host.interpreter.executable, family, host.variables, seconds)
    return probes


def check_probes(host: HostEnvironment, probes: Mapping[str, Probe]) -> Iterator[Finding]:
    for family, answer in probes.items():
        if fault := _fault_of(host, family, answer):
            # On a login node a framework that imports is bound to fail when it is asked for its devices.
            is_expected = not host.gpus and answer.triton_loads is not None
            severity = Severity.NOTE if is_expected else Severity.ERROR
            lead = host.matrix.families[family].lead
            yield finding_for(host.matrix, "probe-failed", fault, packages=[lead], severity=severity)


def _fault_of(host: HostEnvironment, family: str, answer: Probe) -> str | None:
    if answer.error is not None:
        return f"probing {family}: {answer.error[:_LONGEST_ERROR]}"
    if host.gpus and answer.sees_no_gpu and family not in host.waivers.cpu:
        return f"{family} sees no GPU, though the host has one"
    return None
