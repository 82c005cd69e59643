"""Lead each finding's fix with the pins that would do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from rocmpin.audit.judge import Audit
from rocmpin.audit.replacement import Replacement, family_of, replacements_for
from rocmpin.matrix import Matrix
from rocmpin.model import MAIN_INDEX, Distribution, Finding, Severity, Waivers
from rocmpin.reasons.completeness import DeviceWheelAbsent
from rocmpin.reasons.platform import SdkKernelsForOtherGpus
from rocmpin.reasons.provenance import NotOnIndex
from rocmpin.wording import join_words


def with_advice(matrix: Matrix, waivers: Waivers, audit: Audit) -> Audit:
    # A build that is right, and is looked for in the wrong place, must be named with the right one.
    misplaced = {fault.packages[0] for fault in audit.faults if isinstance(fault.reason, NotOnIndex)}
    obtainable = [dist for dist in audit.dists if dist.name not in misplaced]
    advice = {
        replacement.family.name: _advice(replacement, obtainable)
        for replacement in replacements_for(matrix, waivers, audit, audit.faults)
    }
    findings = []
    for finding in audit.findings:
        pins = advice.get(_family_blamed(matrix, finding))
        if pins and _calls_for_another_set(matrix, finding):
            finding = replace(finding, fix=f"{pins}; or {finding.fix}")
        findings.append(finding)
    return audit._replace(findings=findings)


def _advice(replacement: Replacement, dists: Sequence[Distribution]) -> str | None:
    """None if the file has these very builds."""
    # What a pool of indexes happens to give today still wants a pin.
    settled = {(dist.name, dist.version) for dist in dists if not dist.pooled}
    changed = [dist for dist in replacement.members.values() if (dist.name, dist.version) not in settled]
    if not changed:
        return None
    pins = " ".join(f"{dist.name}=={dist.version}" for dist in changed)
    indexes = dict.fromkeys(dist.index for dist in changed if dist.index != MAIN_INDEX)
    return f"use {pins} (from {join_words(indexes)})" if indexes else f"use {pins}"


def _family_blamed(matrix: Matrix, finding: Finding) -> str:
    """That of the first party to have one, since a finding names its subject first."""
    for name in finding.packages:
        if family := family_of(matrix, name):
            return family.name
    return ""


def _calls_for_another_set(matrix: Matrix, finding: Finding) -> bool:
    """Not where a bound on some other package, or a variable, is the smaller cure."""
    rule = matrix.rules[finding.rule]
    has_own_cure = rule.needs or rule.remedy or rule.leave_out or rule.id == "gfx-override"
    if isinstance(finding.reason, DeviceWheelAbsent | SdkKernelsForOtherGpus):
        return False  # the right package of kernels is all that is wanting
    if finding.severity is Severity.WARNING and all(map(matrix.is_add_on, finding.packages)):
        return False  # an add-on is replaced only for an error
    return finding.severity >= Severity.WARNING and not has_own_cure
