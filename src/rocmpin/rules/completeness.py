"""Is each framework there as a ROCm build, and with the SDK that it takes its libraries from?"""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase

from rocmpin.matrix import Family, Part, Profile, Runtime
from rocmpin.matrix.sdk import ALL_DEVICES, DEVICE_EXTRA
from rocmpin.model import Severity
from rocmpin.reasons import completeness as reasons
from rocmpin.rules.environment import Environment
from rocmpin.rules.findings import Violation
from rocmpin.rules.triton import family_followed


def cuda_packages_of(environment: Environment, family: Family) -> list[Profile]:
    """Those here that come only with the family's CUDA build."""
    return [
        package
        for package in environment.of_part(Part.CUDA)
        if any(fnmatchcase(package.name, pattern) for pattern in family.cuda_packages)
    ]


def check_built_for_rocm(environment: Environment) -> Iterator[Violation]:
    for profile in environment.with_a_role:
        if profile.runtime.is_not_for_rocm and _should_be_a_rocm_build(environment, profile):
            yield from _report_other_build(environment, profile)
    for family in environment.families:
        yield from _check_unlabelled_framework(environment, family)


def _should_be_a_rocm_build(environment: Environment, profile: Profile) -> bool:
    family = environment.matrix.family(profile.name)
    if family is None or profile.part is Part.EXTENSION:
        return profile.part is Part.TRITON
    is_left_to_plugins = family.has_plugins and profile.part in (Part.CORE, Part.PLUGIN)
    return not is_left_to_plugins


def _report_other_build(environment: Environment, profile: Profile) -> Iterator[Violation]:
    matrix = environment.matrix
    family = matrix.family(profile.name) or family_followed(matrix)
    framework = environment.framework(family)
    severity = _severity_of_other_build(environment, profile, family)
    if severity is None:
        return
    others = [framework] if framework and framework.uses_rocm else []
    if profile.runtime is Runtime.CUDA:
        yield Violation(
            "cuda-build", profile, reasons.CudaBuild(profile.dist.pooled), others, severity, profile.evidence
        )
    else:
        yield Violation("cpu-build", profile, reasons.CpuBuild(), others, severity, profile.evidence)


def _severity_of_other_build(environment: Environment, profile: Profile, family: Family | None) -> Severity | None:
    """None where the framework's own finding says it all."""
    framework = environment.framework(family)
    if framework and framework.uses_rocm:
        return Severity.ERROR
    if framework and framework.runtime is Runtime.UNKNOWN:
        return Severity.WARNING  # built from source beside it, a companion has no label either
    if profile.part is Part.TRITON:
        return None if framework else Severity.ERROR  # it comes and goes with that framework
    if environment.backends_beside(family):
        return _severity_beside_a_gpu_framework(profile, framework or profile)
    return Severity.ERROR


def _severity_beside_a_gpu_framework(profile: Profile, framework: Profile) -> Severity:
    """JAX projects often take torch only for its data loaders."""
    if profile.runtime is Runtime.CPU:
        return Severity.NOTE
    return Severity.ERROR if framework.dist.requested else Severity.WARNING


def _check_unlabelled_framework(environment: Environment, family: Family) -> Iterator[Violation]:
    """From a private index, a plain version could be any build. NVIDIA's libraries beside it tell which."""
    framework = environment.framework(family)
    if framework is None or framework.runtime is not Runtime.UNKNOWN or framework.label:
        return
    libraries = cuda_packages_of(environment, family)
    if any(not library.dist.via or framework.name in library.dist.via for library in libraries):
        yield Violation("cuda-build", framework, reasons.ComesWithCudaLibrary(libraries[0].name))


def check_sdk_is_whole(environment: Environment) -> Iterator[Violation]:
    matrix = environment.matrix
    if matrix.sdk is None or Part.SDK in map(matrix.part, environment.waivers.without):
        return
    for framework in environment.frameworks:
        if framework.runtime is Runtime.SDK:
            yield from _check_sdk_of(environment, framework, matrix.sdk.package)


def _check_sdk_of(environment: Environment, framework: Profile, sdk_package: str) -> Iterator[Violation]:
    if environment.closed and not environment.sdk:
        yield Violation("half-a-set", framework, reasons.SdkAbsent(sdk_package), others=[sdk_package])
    elif not environment.sdk_kernels and _kernels_would_show(environment, framework):
        gpus = environment.target.gfx
        reason = reasons.SdkKernelsAbsent(framework.name, f"{DEVICE_EXTRA}{gpus[0]}" if gpus else ALL_DEVICES)
        yield Violation("half-a-set", framework, reason, others=environment.sdk, evidence=framework.evidence)


def _kernels_would_show(environment: Environment, framework: Profile) -> bool:
    """Whether the kernels, if they were to be installed, would be seen among the packages or their extras."""
    if environment.closed:
        return framework.build is not None
    # In an open file, only an extra would bring them from an index that serves every GPU.
    dist, origin = framework.dist, framework.origin
    is_from_a_file = dist.location is not None and bool(dist.index or dist.url)
    return is_from_a_file and origin is not None and origin.source.device_extras
