"""Does each build have code for the target's Python, glibc and GPUs?"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from rocmpin.matrix import Build, Matrix, Part, Profile, Runtime
from rocmpin.matrix.rows import Gpu
from rocmpin.model import Reason, Severity
from rocmpin.reasons import platform as reasons
from rocmpin.releases import Release
from rocmpin.rules.environment import Environment
from rocmpin.rules.findings import Violation
from rocmpin.target import DEFAULT_GLIBC, Target

_NEWEST_GLIBC = Release((2, 99))


def check_python_and_glibc(environment: Environment) -> Iterator[Violation]:
    for profile in environment.with_a_role:
        if profile.part is not Part.CUDA:
            yield from _check_python(environment.target, profile)
            yield from _check_glibc(environment.target, profile)


def _check_python(target: Target, profile: Profile) -> Iterator[Violation]:
    """The wheels that a lock lists are better evidence than the row."""
    row, wheels, python = profile.row, profile.dist.wheels, target.python.series
    if wheels:
        if not _suits_any(target, wheels):
            yield Violation("python-unsupported", profile, reasons.NoWheelAmong(python, wheels))
    elif row and row.python and row.lacks_python(python):
        is_partial = "python" in row.partial
        reason = reasons.NoWheelForPython(python, row.python, is_partial)
        severity = Severity.UNKNOWN if is_partial else None
        yield Violation("python-unsupported", profile, reason, severity=severity, evidence=[row.evidence])


def _suits_any(target: Target, wheels: tuple[str, ...]) -> bool:
    if any(target.wheel_rank(wheel) is not None for wheel in wheels):
        return True
    # A glibc that nobody stated is only a default, and rules nothing out.
    return target.glibc is None and _suits_any(replace(target, glibc=_NEWEST_GLIBC), wheels)


def _check_glibc(target: Target, profile: Profile) -> Iterator[Violation]:
    row = profile.row
    if row and row.glibc and (target.glibc or DEFAULT_GLIBC) < row.glibc:
        severity = Severity.ERROR if target.glibc else Severity.NOTE
        reason = reasons.NeedsNewerGlibc(row.glibc, target.glibc)
        yield Violation("glibc-too-old", profile, reason, severity=severity, evidence=[row.evidence])


def check_gpus(environment: Environment) -> Iterator[Violation]:
    for gfx in environment.target.gfx:
        for profile in filter(_has_gpu_code, environment.with_a_role):
            if profile.runtime is Runtime.SDK:
                yield from _check_sdk_serves(environment.matrix, profile, gfx)
            else:
                yield from _check_own_code(environment, profile, gfx)
        yield from _check_sdk_kernels(environment, gfx)


def _has_gpu_code(profile: Profile) -> bool:
    is_for_rocm = profile.uses_rocm or profile.runtime is Runtime.FOLLOWS
    return is_for_rocm and profile.role is not None and profile.role.gpu_code


def _check_own_code(environment: Environment, profile: Profile, gfx: str) -> Iterator[Violation]:
    matrix, model = environment.matrix, _model_for_gpus(profile)
    if model and matrix.covers(model.row.gfx, gfx):
        if _may_predate_support(matrix, profile, model, gfx):
            reason = reasons.GpuCodeAddedLater(gfx, matrix.distribution(model))
            yield _lack_of_code(matrix, profile, gfx, reason, Severity.WARNING)
    elif model and model.row.gfx and "gfx" not in model.row.partial:
        yield _lack_of_code(matrix, profile, gfx, reasons.NoGpuCode(gfx, model.row.gfx), Severity.ERROR)
    elif not _is_supported_by(matrix, profile.built_for or environment.rocm, gfx):
        yield _lack_of_code(matrix, profile, gfx, reasons.GpuCodeUnknown(gfx), Severity.UNKNOWN)


def _model_for_gpus(profile: Profile) -> Build | None:
    """A bundled build's GPUs go with its release, whichever index has it. Others are known only by their own row."""
    return profile.similar if profile.runtime is Runtime.BUNDLED else profile.build


def _is_supported_by(matrix: Matrix, rocm: Release | None, gfx: str) -> bool:
    """AMD's own builds can be taken to cover the GPUs that their ROCm supports."""
    series = matrix.series_of(rocm)
    return series is not None and gfx in series.gpus


def _may_predate_support(matrix: Matrix, profile: Profile, release: Build, gfx: str) -> bool:
    """Whether this is a nightly on the way to the first release that has code for the GPU."""
    if profile.version is None or not profile.version.is_devrelease:
        return False
    series = release.version.release[:2]
    older = [build for build in matrix.builds(release.name) if build.row.gfx and build.version.release[:2] < series]
    previous = max(older, key=lambda build: build.version.release, default=None)
    return previous is not None and not matrix.covers(previous.row.gfx, gfx)


def _lack_of_code(matrix: Matrix, profile: Profile, gfx: str, lack: Reason, severity: Severity) -> Violation:
    gpu = matrix.gpus.get(gfx)
    if gpu and gpu.override and _override_works(matrix, profile, gpu, gpu.override):
        reason = reasons.RunsWithOverride(lack, gpu.override)
        return Violation("gfx-override", profile, reason, evidence=[*profile.evidence, gpu.evidence])
    return Violation("gfx-missing", profile, lack, severity=severity, evidence=profile.evidence)


def _override_works(matrix: Matrix, profile: Profile, gpu: Gpu, override: Release) -> bool:
    """It must be reported for this family and this build's ROCm, and the build must have the code that it names."""
    if profile.role is None or profile.role.family not in gpu.override_for:
        return False
    if gpu.override_rocm and not (profile.built_for and profile.built_for in gpu.override_rocm):
        return False
    built = profile.similar.row.gfx if profile.similar else ()
    return not built or matrix.covers(built, gfx_named_by(override))


def gfx_named_by(override: Release) -> str:
    """The target that HSA_OVERRIDE_GFX_VERSION makes a GPU pass for: 9.0.10 is gfx90a."""
    major, minor, stepping = (*override, 0)[:3]
    return f"gfx{major}{minor:x}{stepping:x}"


def _check_sdk_serves(matrix: Matrix, profile: Profile, gfx: str) -> Iterator[Violation]:
    origin, series = profile.origin, matrix.series_of(profile.built_for)
    if origin and origin.channel and origin.source.is_by_gpu_family:
        own_folder = _gpu_family(matrix, gfx)
        if own_folder and _family_stem(own_folder) != _family_stem(origin.channel):
            yield Violation("gfx-missing", profile, reasons.IndexForOtherGpus(origin.channel, gfx, own_folder))
    elif series and series.gpus and gfx not in series.gpus:
        reason = reasons.SdkMayLackGpu(series.series, gfx)
        yield Violation("gfx-missing", profile, reason, severity=Severity.UNKNOWN, evidence=[series.evidence])


def _check_sdk_kernels(environment: Environment, gfx: str) -> Iterator[Violation]:
    kernels, sdk = environment.sdk_kernels, environment.matrix.sdk
    gpu_family = _gpu_family(environment.matrix, gfx) or gfx
    serving = {"all", gfx, _family_stem(gpu_family)}
    if sdk and kernels and serving.isdisjoint(map(_family_stem, kernels)):
        reason = reasons.SdkKernelsForOtherGpus(tuple(kernels), gfx, gpu_family, sdk.package)
        yield Violation("gfx-missing", None, reason, others=[*kernels.values(), *environment.frameworks])


def _gpu_family(matrix: Matrix, gfx: str) -> str | None:
    gpu = matrix.gpus.get(gfx)
    return gpu.sdk_family if gpu else None


def _family_stem(name: str) -> str:
    """A GPU family's suffix has changed between releases: gfx110X-dgpu became gfx110X-all."""
    return name.lower().partition("-")[0]
