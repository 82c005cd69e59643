"""What can be wrong with the machine."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from rocmpin.doctor.situation import OVERRIDE, Situation
from rocmpin.host.rocm import RocmInstall
from rocmpin.matrix import Matrix
from rocmpin.model import Finding, Severity, join_words
from rocmpin.rules import finding_for
from rocmpin.target import Target

_VISIBILITY = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
_WSL_LIBRARY = "libhsa-runtime64.so"


def check_host(situation: Situation) -> Iterator[Finding]:
    matrix = situation.matrix
    if not situation.installs:
        names = [installed.dist.name for installed in situation.host_linked]
        severity = Severity.WARNING if names or not situation.governed else Severity.NOTE
        yield finding_for(matrix, "rocm-not-found", "no ROCm was found on this host", packages=names, severity=severity)
    yield from compare_with_host(matrix, situation.target, situation.installs, [gpu.gfx for gpu in situation.gpus])
    yield from _check_devices(situation)
    yield from _check_override(situation)
    yield from _check_linker(situation)
    yield from _check_wsl(situation)


def compare_with_host(
    matrix: Matrix, target: Target, installs: Sequence[RocmInstall], gfx: Sequence[str]
) -> Iterator[Finding]:
    """Where the flags, the host's installs and their files disagree."""
    if installs and target.rocm:
        if not installs[0].release.agrees_with(target.rocm):
            elsewhere = any(install.release.agrees_with(target.rocm) for install in installs)
            severity = Severity.NOTE if elsewhere and not installs[0].is_default else Severity.WARNING
            yield finding_for(
                matrix,
                "target-differs",
                f"the target is ROCm {target.rocm}, and this host has {installs[0]}",
                severity=severity,
            )
        elif others := [install for install in installs if not install.release.agrees_with(target.rocm)]:
            yield finding_for(matrix, "rocm-sources-differ", f"using {installs[0]}; there is also {join_words(others)}")
    for install in installs[:1]:
        if differing := [reading for reading in install.readings if not reading.release.agrees_with(install.release)]:
            said = join_words(
                f"{reading.source} says {reading.release}" for reading in (install.readings[0], *differing)
            )
            yield finding_for(matrix, "rocm-sources-differ", f"under {install.root}, {said}", severity=Severity.WARNING)
    if gfx and target.gfx and not set(gfx) & set(target.gfx):
        yield finding_for(
            matrix,
            "target-differs",
            f"the target is {join_words(target.gfx)}, and this host has {join_words(sorted(set(gfx)))}",
        )


def _check_devices(situation: Situation) -> Iterator[Finding]:
    matrix, machine = situation.matrix, situation.machine
    if machine.is_wsl:
        return
    kfd = machine.path("/dev/kfd")
    if not os.path.exists(kfd):
        seen = (
            "sysfs shows a GPU, but there is no /dev/kfd"
            if situation.gpus
            else "there is no AMD GPU here, as is usual on a login node"
        )
        yield finding_for(matrix, "kfd-access" if situation.gpus else "no-gpu", seen)
        return
    nodes = [machine.path(f"/dev/dri/renderD{gpu.render_minor}") for gpu in situation.gpus if gpu.render_minor]
    # Only opening tells: the owning group varies, and a container can refuse what the mode allows.
    refusals = {path: _why_not_open(path) for path in (kfd, *filter(os.path.exists, nodes))}
    closed = [path for path, why in refusals.items() if why]
    if kfd in closed or (closed and len(closed) == len(refusals) - 1):
        yield finding_for(matrix, "kfd-access", f"{closed[0]} cannot be opened: {refusals[closed[0]]}")
    for name in _VISIBILITY:
        first = machine.variables.get(name, "0").partition(",")[0]
        if first in ("", "-1") or (first.isdecimal() and 0 < len(situation.gpus) <= int(first)):
            yield finding_for(
                matrix, "no-gpu", f"{name} hides every GPU", severity=Severity.WARNING, fix=f"unset {name}"
            )
    if spare := sorted(
        {gpu.gfx for gpu in situation.gpus if gpu.gfx in matrix.gpus and matrix.gpus[gpu.gfx].integrated}
        - set(situation.target.gfx)
    ):
        yield finding_for(
            matrix, "integrated-gpu", f"{join_words(spare)} is an integrated GPU, and was left out of the target"
        )


def _why_not_open(path: os.PathLike[str]) -> str:
    try:
        os.close(os.open(path, os.O_RDWR | os.O_NONBLOCK))
    except OSError as error:
        return error.strerror or "refused"
    return ""


def _check_override(situation: Situation) -> Iterator[Finding]:
    matrix, value, pretended = situation.matrix, situation.machine.variables.get(OVERRIDE), situation.overridden_gfx
    if value is None:
        return
    if pretended is None:
        message = (
            f"{OVERRIDE} is {value[:40]!r}; anything but three numbers, as in 10.3.0, stops the runtime from starting"
        )
        yield finding_for(matrix, "gfx-override-wrong", message, severity=Severity.ERROR)
        return
    for gfx in situation.target.gfx:
        gpu = matrix.gpus.get(gfx)
        if gfx != pretended and not (gpu and str(gpu.override) == value):
            yield finding_for(
                matrix, "gfx-override-wrong", f"{OVERRIDE} makes {gfx} pass for {pretended}, which is not known to work"
            )


def _check_linker(situation: Situation) -> Iterator[Finding]:
    matrix, looks_at = situation.matrix, situation.xla_lld()
    lld = situation.rocm.lld if situation.rocm else None
    no_copy = "" if lld else "load a ROCm that has its LLVM, or install lld with conda and set LLVM_PATH to that prefix"
    for finding in situation.wants("ROCM_PATH")[:1]:
        if looks_at is None:
            usual = os.path.isfile(situation.machine.path("/opt/rocm/llvm/bin/ld.lld"))
            message = "ROCM_PATH is not set, so XLA looks for ld.lld where ROCm was when the wheel was built"
            severity = Severity.WARNING if usual or not situation.installs else Severity.ERROR
            yield finding_for(matrix, "lld-missing", message, packages=finding.packages, severity=severity, fix=no_copy)
        elif not os.path.isfile(looks_at):
            variable = "LLVM_PATH" if situation.machine.variables.get("LLVM_PATH") else "ROCM_PATH"
            fix = no_copy or f"start Python with `rocmpin run`, or export LLVM_PATH={lld.parent.parent if lld else ''}"
            message = f"{variable} sends XLA to {looks_at}, which is not there"
            yield finding_for(matrix, "lld-missing", message, packages=finding.packages, fix=fix)
    for finding in situation.wants("TRITON_HIP_LLD_PATH")[:1]:
        if not situation.triton_finds_lld():
            fix = finding.fix if lld else "install lld with conda, and set TRITON_HIP_LLD_PATH to its ld.lld"
            yield finding_for(
                matrix, "lld-missing", finding.message, packages=finding.packages, severity=Severity.WARNING, fix=fix
            )


def _check_wsl(situation: Situation) -> Iterator[Finding]:
    if not situation.machine.is_wsl:
        return
    if situation.needs_dxg_switch():
        yield finding_for(situation.matrix, "wsl-detection", "HSA_ENABLE_DXG_DETECTION is not set")
    for installed, profile in situation.governed:
        bundled = [path for path in installed.libraries if path.name == _WSL_LIBRARY]
        if (
            situation.matrix.slot(profile.name) == "torch"
            and bundled
            and str(bundled[0]) not in installed.damaged_files()
        ):
            message = (
                f"this is WSL, and {installed.dist} loads its own {_WSL_LIBRARY}, which cannot reach the GPU there"
            )
            yield finding_for(situation.matrix, "wsl-runtime", message, packages=[installed.dist.name])


def is_wsl_repair(situation: Situation, path: str) -> bool:
    return situation.machine.is_wsl and path.endswith(_WSL_LIBRARY)
