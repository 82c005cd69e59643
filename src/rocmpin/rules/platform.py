"""Does each build have code for the target's GPUs, Python and glibc?"""

from __future__ import annotations

from dataclasses import replace

from rocmpin.matrix import Build, Profile, Role, Runtime
from rocmpin.model import Severity, join_words
from rocmpin.releases import Release
from rocmpin.rules.scene import Scene, evidence_of
from rocmpin.target import DEFAULT_GLIBC

_NEWEST_GLIBC = Release((2, 99))


def check_platform(scene: Scene) -> None:
    for profile in scene.governed:
        if profile.role is not Role.CUDA:
            _check_python(scene, profile)
            _check_glibc(scene, profile)
    for gfx in scene.target.gfx:
        for profile in scene.all_in(Role.JAXLIB, Role.PLUGIN, Role.PJRT, Role.TORCH):
            if profile.uses_rocm:
                _check_gpu(scene, profile, gfx)
        _check_sdk_kernels(scene, gfx)


def _check_python(scene: Scene, profile: Profile) -> None:
    target, row, wheels = scene.target, profile.row, profile.dist.wheels
    python = target.python.series
    if wheels:
        lenient = target if target.glibc else replace(target, glibc=_NEWEST_GLIBC)
        if all(machine.wheel_rank(wheel) is None for machine in (target, lenient) for wheel in wheels):
            tags = sorted({wheel.removesuffix(".whl").split("-", 2)[-1] for wheel in wheels})
            message = f"{{subject}} has no wheel for Python {python} on this platform, only {join_words(tags[:4])}"
            scene.add("python-unsupported", profile, message)
    elif row and row.python and python not in row.python:
        if "python" in row.partial:
            message = f"no wheel of {{subject}} has been seen for Python {python}, only for {row.python}"
            scene.add("python-unsupported", profile, message, severity=Severity.UNKNOWN, evidence=[row.evidence])
        else:
            message = f"there is no wheel of {{subject}} for Python {python}, only for {row.python}"
            scene.add("python-unsupported", profile, message, evidence=[row.evidence])


def _check_glibc(scene: Scene, profile: Profile) -> None:
    row, glibc = profile.row, scene.target.glibc
    if row and row.glibc and (glibc or DEFAULT_GLIBC) < row.glibc:
        message = f"glibc {row.glibc} is needed for {{subject}}; " + (
            f"the target has {glibc}" if glibc else "the target's was not given"
        )
        severity = Severity.ERROR if glibc else Severity.NOTE
        scene.add("glibc-too-old", profile, message, severity=severity, evidence=[row.evidence])


def _check_gpu(scene: Scene, profile: Profile, gfx: str) -> None:
    matrix = scene.matrix
    model = profile.build or (
        profile.kin if profile.role is Role.TORCH and profile.runtime is Runtime.BUNDLED else None
    )
    if profile.runtime is Runtime.SDK:
        _check_sdk_index(scene, profile, gfx)
    elif model and model.row.gfx and matrix.covers(model.row.gfx, gfx):
        previous = _previous_release(scene, model) if profile.version and profile.version.is_devrelease else None
        if previous and not matrix.covers(previous.row.gfx, gfx):
            message = f"{{subject}} may have no code for {gfx}, which was added on the way to {model}"
            _report_absent_gpu(scene, profile, gfx, message, Severity.WARNING)
    elif model and model.row.gfx and "gfx" not in model.row.partial:
        message = f"there is no code for {gfx} in {{subject}}, only for {', '.join(model.row.gfx)}"
        _report_absent_gpu(scene, profile, gfx, message, Severity.ERROR)
    else:
        # AMD's own builds can be taken to cover the GPUs that their ROCm supports.
        rocm = profile.built_for or scene.rocm
        series = matrix.series.get(rocm.series) if rocm else None
        if not (series and gfx in series.gpus):
            message = f"it is not known whether there is code for {gfx} in {{subject}}"
            _report_absent_gpu(scene, profile, gfx, message, Severity.UNKNOWN)


def _previous_release(scene: Scene, build: Build) -> Build | None:
    older = [
        b for b in scene.matrix.builds(build.name) if b.row.gfx and b.version.release[:2] < build.version.release[:2]
    ]
    return max(older, key=lambda older_build: older_build.version.release, default=None)


def _report_absent_gpu(scene: Scene, profile: Profile, gfx: str, message: str, severity: Severity) -> None:
    gpu = scene.matrix.gpus.get(gfx)
    if gpu and gpu.override and override_works(scene, profile, gfx):
        fix = f"export HSA_OVERRIDE_GFX_VERSION={gpu.override} (`rocmpin run` sets it)"
        message += "; a neighbour's code runs with an override"
        scene.add("gfx-override", profile, message, fix=fix, evidence=[*evidence_of(profile), gpu.evidence])
    else:
        scene.add("gfx-missing", profile, message, severity=severity, evidence=evidence_of(profile))


def override_works(scene: Scene, profile: Profile, gfx: str) -> bool:
    gpu = scene.matrix.gpus[gfx]
    if not (gpu.override and profile.role and profile.role.family in gpu.override_for):
        return False
    if gpu.override_rocm and not (profile.built_for and profile.built_for in gpu.override_rocm):
        return False
    major, minor, stepping = (*gpu.override, 0)[:3]
    built = profile.kin.row.gfx if profile.kin else ()
    return not built or scene.matrix.covers(built, f"gfx{major}{minor:x}{stepping:x}")


def _check_sdk_index(scene: Scene, profile: Profile, gfx: str) -> None:
    gpu, origin = scene.matrix.gpus.get(gfx), profile.origin
    series = scene.matrix.series.get(profile.built_for.series) if profile.built_for else None
    if origin and origin.channel and "{family}" in origin.source.url:
        if gpu and gpu.sdk_family and _family_stem(gpu.sdk_family) != _family_stem(origin.channel):
            message = f"{{subject}} comes from the index for {origin.channel}, and {gfx} belongs to {gpu.sdk_family}"
            scene.add("gfx-missing", profile, message)
    elif series and series.gpus and gfx not in series.gpus:
        message = f"the ROCm {series.series} SDK, which {{subject}} uses, is not known to have a package for {gfx}"
        scene.add("gfx-missing", profile, message, severity=Severity.UNKNOWN, evidence=[series.evidence])


def _family_stem(name: str) -> str:
    """A family's suffix has changed between releases: gfx110X-dgpu became gfx110X-all."""
    return name.lower().partition("-")[0]


def _check_sdk_kernels(scene: Scene, gfx: str) -> None:
    kernels = scene.sdk_kernels
    gpu = scene.matrix.gpus.get(gfx)
    family = gpu.sdk_family if gpu and gpu.sdk_family else gfx
    if kernels and not {"all", gfx, _family_stem(family)} & set(map(_family_stem, kernels)):
        message = f"the SDK here has kernels for {join_words(kernels)}, and none for {gfx}"
        fix = f"install rocm[device-{gfx}], or take the SDK from the index for {family}"
        scene.add("gfx-missing", None, message, others=[*kernels.values(), scene.one_in(Role.TORCH)], fix=fix)
