"""With the pip SDK, the names of its packages say which GPUs are served. Are the right ones there?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from rocmpin.matrix import Matrix, Profile, Runtime, public
from rocmpin.matrix.sdk import ALL_DEVICES, DEVICE_EXTRA
from rocmpin.model import Severity
from rocmpin.reasons import platform as reasons
from rocmpin.reasons.completeness import DeviceWheelAbsent
from rocmpin.reasons.pairing import DifferentBuilds
from rocmpin.rules.environment import Environment
from rocmpin.rules.findings import Violation


def check_sdk_serves(environment: Environment, profile: Profile, gfx: str) -> Iterator[Violation]:
    """By the folder that a build comes from, or where no package of kernels tells, by its ROCm."""
    matrix, origin = environment.matrix, profile.origin
    series = matrix.series_of(profile.built_for)
    if origin and origin.channel and origin.source.is_by_gpu_family:
        own_folder = _gpu_family(matrix, gfx)
        if own_folder and not _serves(matrix, origin.channel, gfx):
            yield Violation("gfx-missing", profile, reasons.IndexForOtherGpus(origin.channel, gfx, own_folder))
    elif series and series.gpus and gfx not in series.gpus and gfx not in environment.sdk_kernel_packages:
        reason = reasons.SdkMayLackGpu(series.series, gfx)
        yield Violation("gfx-missing", profile, reason, severity=Severity.UNKNOWN, evidence=[series.evidence])


def check_sdk_kernels(environment: Environment, gfx: str) -> Iterator[Violation]:
    matrix, kernels = environment.matrix, environment.sdk_kernels
    if matrix.sdk and kernels and not any(_serves(matrix, group, gfx) for group in kernels):
        reason = reasons.SdkKernelsForOtherGpus(
            tuple(kernels), gfx, _gpu_family(matrix, gfx) or gfx, matrix.sdk.package
        )
        parties = [*kernels.values(), *environment.frameworks]
        yield Violation("gfx-missing", None, reason, others=parties, evidence=[matrix.sdk.evidence])


def _gpu_family(matrix: Matrix, gfx: str) -> str | None:
    gpu = matrix.gpus.get(gfx)
    return gpu.sdk_family if gpu else None


def _serves(matrix: Matrix, group: str, gfx: str) -> bool:
    """Whether kernels under this name, a GPU's or a family's such as gfx110X-dgpu, include those for the GPU."""
    gpu, group = matrix.gpus.get(gfx), group.lower()
    discrete_suffix = matrix.sdk.discrete_suffix if matrix.sdk else ""
    if gpu and gpu.integrated and discrete_suffix and group.endswith(discrete_suffix):
        return False
    stem = _stem(group)
    if stem in ("all", _stem(_gpu_family(matrix, gfx) or gfx)):
        return True
    return fnmatchcase(gfx, f"{stem[:-1]}?" if stem.endswith("x") else stem)


def _stem(group: str) -> str:
    """A GPU family's suffix has changed between releases: gfx110X-dgpu became gfx110X-all."""
    return group.lower().partition("-")[0]


def check_device_wheels(environment: Environment) -> Iterator[Violation]:
    """A multi-arch framework has kernels of its own, in a wheel for each GPU beside the SDK's."""
    for framework in environment.frameworks:
        wheels = environment.device_wheels(framework)
        for wheel in wheels.values():
            if _is_of_another_build(wheel, framework):
                yield Violation("sdk-skew", wheel, DifferentBuilds(framework.dist), others=[framework])
    yield from check_wheels_for(environment, *environment.target.gfx)


def check_wheels_for(environment: Environment, *gpus: str) -> Iterator[Violation]:
    for framework in environment.frameworks:
        if not _is_multi_arch(environment, framework):
            continue
        for gfx in _gpus_without_wheel(environment, framework, gpus):
            name = environment.device_wheel_prefix(framework) + gfx
            if name not in environment.waivers.without:
                reason = DeviceWheelAbsent(framework.name, name, f"{DEVICE_EXTRA}{gfx}")
                evidence = [environment.matrix.sdk.evidence] if environment.matrix.sdk else []
                yield Violation("half-a-set", framework, reason, others=[name], evidence=evidence)


def _is_of_another_build(wheel: Profile, framework: Profile) -> bool:
    if wheel.version is None or framework.version is None:
        return False
    if wheel.label and framework.label:
        return wheel.version != framework.version
    return public(wheel.version) != public(framework.version)


def _is_multi_arch(environment: Environment, framework: Profile) -> bool:
    prefix, origin = environment.device_wheel_prefix(framework), framework.origin
    if framework.runtime is not Runtime.SDK or not prefix:
        return False
    if (metadata := framework.dist.requires) and metadata != framework.requires:
        return any(text.lower().replace("_", "-").startswith(prefix) for text in metadata)
    if origin and origin.source.device_extras:
        return True
    # PyTorch's own builds on the SDK hold their kernels, and their labels have no patch number.
    is_amds = framework.built_for is not None and len(framework.built_for) > 2
    has_device_packages = any(DEVICE_EXTRA in part.name for part in environment.sdk_kernel_packages.values())
    return framework.build is None and is_amds and has_device_packages


def _gpus_without_wheel(environment: Environment, framework: Profile, gpus: Sequence[str]) -> list[str]:
    """Of those that the SDK serves here. With no target GPU, a wheel for any one will do."""
    served = environment.sdk_kernels.keys() - {"all"}
    present = set(environment.device_wheels(framework))
    if not environment.closed:
        if ALL_DEVICES in framework.dist.extras:
            return []
        present |= {gfx for gfx in served if f"{DEVICE_EXTRA}{gfx}" in framework.dist.extras}
    if gpus:
        return [gfx for gfx in gpus if gfx not in present and (gfx in served or "all" in environment.sdk_kernels)]
    return [] if present else sorted(served & environment.matrix.gpus.keys())[:1]
