"""Is each add-on a build that is of use on ROCm, and does a binding suit the library that it binds?"""

from __future__ import annotations

from collections.abc import Iterator

from rocmpin.matrix import Matrix, Part, Profile, Runtime
from rocmpin.model import Severity
from rocmpin.reasons import addons as reasons
from rocmpin.reasons.completeness import CudaBuild
from rocmpin.reasons.pairing import KnownFault
from rocmpin.releases import Release
from rocmpin.rules.conditions import triggers
from rocmpin.rules.environment import Environment, release_of
from rocmpin.rules.findings import Violation


def check_add_ons(environment: Environment) -> Iterator[Violation]:
    for add_on in environment.of_part(Part.EXTENSION):
        if add_on.runtime is Runtime.CUDA:
            yield _report_cuda_build(environment.matrix, add_on)
        if environment.rocm:
            yield from _check_binding(environment.matrix, add_on, environment.rocm)


def is_cuda_add_on(matrix: Matrix, profile: Profile) -> bool:
    """By its row, name or label, or because the rule for its CUDA builds names this release."""
    if profile.role is None or profile.part is not Part.EXTENSION:
        return False
    rule = matrix.rules.get(profile.role.cuda_rule or "")
    return profile.runtime is Runtime.CUDA or (rule is not None and triggers(matrix, rule, profile))


def _report_cuda_build(matrix: Matrix, add_on: Profile) -> Violation:
    assert add_on.role
    if rule := matrix.rules.get(add_on.role.cuda_rule or ""):
        reason = reasons.RunsOnCpu if rule.severity is Severity.NOTE else KnownFault
        return Violation(rule.id, add_on, reason(rule.summary))
    return Violation("cuda-build", add_on, CudaBuild(add_on.dist.pooled), evidence=add_on.evidence)


def _check_binding(matrix: Matrix, add_on: Profile, rocm: Release) -> Iterator[Violation]:
    package = matrix.package(add_on.name)
    if not (package and package.binds_rocm and add_on.version):
        return
    bound = release_of(add_on.version).series
    if bound not in matrix.series:
        return  # the copy that comes with ROCm itself is numbered in another way
    if bound > rocm.series:
        yield Violation("binding-skew", add_on, reasons.BindsNewerRocm(add_on.name, bound, rocm.series))
    elif bound < rocm.series:
        yield Violation("binding-skew", add_on, reasons.BindsOlderRocm(bound, rocm.series), severity=Severity.NOTE)
