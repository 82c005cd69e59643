"""What is peculiar to Triton: it has three names, 2.x carries a HIP of its own, and torch is built for one release."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import Version

from rocmpin.matrix import Family, Matrix, Part, Profile, Runtime
from rocmpin.model import Requirement
from rocmpin.reasons.completeness import NoTriton
from rocmpin.reasons.pairing import OtherTriton, TritonForOtherHip
from rocmpin.reasons.runtime import CarriesOtherHip
from rocmpin.rules.environment import Environment
from rocmpin.rules.findings import Violation


def family_followed(matrix: Matrix) -> Family | None:
    """The family whose builds each name a Triton of their own."""
    return next((family for family in matrix.families.values() if family.brings_triton), None)


def framework_followed(environment: Environment) -> Profile | None:
    return environment.framework(family_followed(environment.matrix))


def must_match_host(profile: Profile) -> bool:
    """Triton 2.x hands its own HIP to kernels that the host's ROCm links, so that no other major will do."""
    return profile.part is Part.TRITON and profile.version is not None and profile.version.major == 2


def check_bundled_hip(environment: Environment) -> Iterator[Violation]:
    rocm = environment.target.rocm
    hip = environment.matrix.hip_major(rocm) if rocm else None
    if rocm is None or hip is None:
        return
    for triton in environment.of_part(Part.TRITON):
        if triton.runtime is Runtime.BUNDLED and triton.hip and triton.hip != hip:
            asker = _framework_requiring(environment, triton)
            reason = CarriesOtherHip(triton.hip, rocm, hip, asker.dist if asker else None)
            yield Violation("triton-hip-major", triton, reason, others=[asker], evidence=triton.evidence)


def _framework_requiring(environment: Environment, triton: Profile) -> Profile | None:
    framework = framework_followed(environment)
    return framework if framework and framework.name in triton.dist.via else None


def check_suits_framework(environment: Environment) -> Iterator[Violation]:
    framework = framework_followed(environment)
    if framework is None or framework.version is None or framework.runtime.is_not_for_rocm:
        return
    # A nightly's Triton moves on between releases, so that the release's own says nothing of it.
    own = None if framework.version.is_prerelease else _own_triton(environment.matrix, framework)
    for triton in environment.of_part(Part.TRITON):
        yield from _check_one(triton, framework, own)


def _check_one(triton: Profile, framework: Profile, own: Requirement | None) -> Iterator[Violation]:
    if triton.version is None:
        return
    if own and not _is_release_of(own, triton.version):
        reason = OtherTriton(framework.dist, own, None if framework.build else str(framework.similar))
        yield Violation("triton-skew", triton, reason, others=[framework], evidence=framework.evidence)
    elif triton.runtime is Runtime.FOLLOWS and triton.built_for and framework.hip not in (None, triton.hip):
        yield Violation("triton-skew", triton, TritonForOtherHip(framework.dist), others=[framework])


def _is_release_of(own: Requirement, version: Version) -> bool:
    """Labels and patch numbers differ between builders of one Triton, so only the series is compared."""
    if own.pin:
        return own.pin.release[:2] == version.release[:2]
    return own.allows(Version(version.base_version))


def check_present(environment: Environment) -> Iterator[Violation]:
    family = family_followed(environment.matrix)
    framework = environment.framework(family)
    if family is None or framework is None or not framework.uses_rocm or environment.of_part(Part.TRITON):
        return
    own = _own_triton(environment.matrix, framework)
    # In an open file it would come by itself, unless its marker leaves this Python out.
    if own and (environment.closed or not own.applies(environment.target)):
        yield Violation("no-triton", framework, NoTriton(family.module), others=[own.name])


def _own_triton(matrix: Matrix, framework: Profile) -> Requirement | None:
    for text in framework.similar.requires if framework.similar else ():
        requirement = Requirement.parse(text)
        if matrix.part(requirement.name) is Part.TRITON:
            return requirement
    return None
