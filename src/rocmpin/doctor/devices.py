"""Checks that a program can reach the GPUs: the device files, HSA_OVERRIDE_GFX_VERSION, and WSL."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rocmpin.doctor.environment import GFX_OVERRIDE, HostEnvironment, ManualFix, Remedy, gfx_in
from rocmpin.host.installed import HSA_RUNTIME, Installed, is_wsl_repair
from rocmpin.host.machine import ROCR_DEVICES, GpuNode, hip_selector, selected_by, visible_gpus
from rocmpin.matrix import Runtime, profile_of
from rocmpin.model import Finding, Severity
from rocmpin.reasons.builds import RunsWithOverride
from rocmpin.rules import finding_for
from rocmpin.text import counted, join_words

_MOST_GPUS = 1024
_DXG_LIBRARY = "librocdxg.so"
_DXG_SWITCH = "HSA_ENABLE_DXG_DETECTION"


# Device files and visibility


def check_devices(host: HostEnvironment) -> Iterator[Finding]:
    """Check that a program can open the GPUs, and that the runtime will show them to it."""
    if host.machine.is_wsl:
        return  # it has none of these devices
    kfd = host.machine.path("/dev/kfd")
    if os.path.exists(kfd):
        yield from _check_access(host, kfd)
        yield from _check_visibility(host)
        yield from _check_integrated(host)
    elif host.gpus:
        yield finding_for(host.matrix, "kfd-access", "the kernel lists a GPU, but there is no /dev/kfd")
    else:
        yield finding_for(host.matrix, "no-gpu", "there is no AMD GPU here, as is usual on a login node")


def _check_access(host: HostEnvironment, kfd: Path) -> Iterator[Finding]:
    if error := _open_error(kfd):
        yield finding_for(host.matrix, "kfd-access", error)
        return
    errors = [_open_error(node) for node in _render_nodes(host)]
    # One is enough: a scheduler closes the GPUs of other jobs.
    if errors and all(errors):
        yield finding_for(host.matrix, "kfd-access", errors[0])


def _render_nodes(host: HostEnvironment) -> list[Path]:
    nodes = [host.machine.path(f"/dev/dri/renderD{gpu.render_minor}") for gpu in host.gpus if gpu.render_minor]
    return list(filter(os.path.exists, nodes))


def _open_error(device: Path) -> str:
    """Return why a device cannot be opened, or an empty string if it can.

    Only trying tells: the owning group varies, and a container can refuse what a mode allows.
    """
    try:
        os.close(os.open(device, os.O_RDWR | os.O_NONBLOCK))
    except OSError as error:
        return f"{device} cannot be opened: {error.strerror or 'refused'}"
    return ""


def _check_visibility(host: HostEnvironment) -> Iterator[Finding]:
    # Where sysfs is hidden, any number may name a GPU.
    gpus = host.gpus or [GpuNode("", "", number=number) for number in range(_MOST_GPUS)]
    if not visible_gpus(gpus, host.variables):
        yield finding_for(host.matrix, "no-gpu", _why_all_are_hidden(host.variables, gpus), severity=Severity.WARNING)


def _why_all_are_hidden(variables: Mapping[str, str], gpus: Sequence[GpuNode]) -> ManualFix:
    left = selected_by(variables.get(ROCR_DEVICES), gpus)
    name = hip_selector(variables) if left else ROCR_DEVICES
    fault = f"{name} hides every GPU"
    if left and selected_by(variables[name], gpus):
        fault += f": it counts from 0 among the {counted(len(left), 'GPU')} that {ROCR_DEVICES} leaves"
    return ManualFix(fault, f"unset {name}")


def _check_integrated(host: HostEnvironment) -> Iterator[Finding]:
    integrated = {gfx for gfx, gpu in host.matrix.gpus.items() if gpu.integrated}
    present = {gpu.gfx for gpu in visible_gpus(host.gpus, host.variables)}
    if left_out := sorted((present & integrated).difference(host.target.gfx)):
        message = f"the packages were not checked against the integrated GPU, {join_words(left_out)}"
        yield finding_for(host.matrix, "integrated-gpu", message)


# HSA_OVERRIDE_GFX_VERSION
# It makes every GPU pass for another. With a node's number at its end, it applies to that GPU alone.


_OverrideByGpu = Mapping[str, Remedy]
"""The override that each GPU needs, as if it were the only one."""


def check_override(host: HostEnvironment) -> Iterator[Finding]:
    """Check that each override that is set is well formed, and is known to work for its GPU."""
    for name, value in host.variables.items():
        if name.startswith(GFX_OVERRIDE) and gfx_in(value) is None:
            message = (
                f"{name} is {value[:40]!r}; anything but three numbers, as in 10.3.0, stops the runtime from starting"
            )
            yield finding_for(host.matrix, "gfx-override-wrong", message, severity=Severity.ERROR)
    for gfx in host.target.gfx:
        override = host.override_of(gfx)
        if override is None:
            continue
        name, value = override
        if host.passes_for(gfx) != gfx and not _override_suits(host, gfx, value):
            message = f"{name} makes {gfx} pass for {host.passes_for(gfx)}, which is not known to work"
            yield finding_for(host.matrix, "gfx-override-wrong", message)


def _override_suits(host: HostEnvironment, gfx: str, value: str) -> bool:
    """Whether the value names this very GPU, or is the usual one for it."""
    gpu = host.matrix.gpus.get(gfx)
    return gfx == gfx_in(value) or (gpu is not None and str(gpu.override) == value)


def override_remedies(host: HostEnvironment) -> Iterator[Remedy]:
    """Yield the overrides that the findings ask for: one for all GPUs if that suits them, and else one for each."""
    needs = _overrides_needed(host)
    if not needs or any(name.startswith(GFX_OVERRIDE) for name in host.variables):
        return  # a user's own choice stands
    nodes = selected_by(host.variables.get(ROCR_DEVICES), host.gpus)
    if for_all := _common_override(host, needs, [*host.target.gfx, *(node.gfx for node in nodes)]):
        yield for_all
    elif _supports_overrides_by_node(host):
        for node in nodes:
            if node.gfx in needs:
                yield needs[node.gfx]._replace(variable=f"{GFX_OVERRIDE}_{node.number}")
    else:
        yield from _override_and_hide_others(host, needs, nodes)


def _overrides_needed(host: HostEnvironment) -> _OverrideByGpu:
    # Reversed, so that the worst finding for a GPU gives the remedy its explanation.
    return {
        finding.reason.gfx: Remedy(GFX_OVERRIDE, str(finding.reason.override), finding.message)
        for finding in reversed(host.findings)
        if isinstance(finding.reason, RunsWithOverride)
    }


def _common_override(host: HostEnvironment, needs: _OverrideByGpu, gpus: Sequence[str]) -> Remedy | None:
    remedy = next(iter(needs.values()))
    return remedy if all(_override_suits(host, gfx, remedy.value) for gfx in gpus) else None


def _supports_overrides_by_node(host: HostEnvironment) -> bool:
    """Whether every runtime here takes an override for one node: the host's, and any that a wheel carries."""
    profiles = [profile_of(host.matrix, package.dist) for package in host.managed]
    runtimes = [build.built_for for build in profiles if build.runtime is Runtime.BUNDLED and build.built_for]
    if host.target.rocm and (host.host_linked or not runtimes):
        runtimes.append(host.target.rocm)
    supporting = host.matrix.rules["gfx-override"].rocm
    return bool(runtimes) and supporting is not None and all(release in supporting for release in runtimes)


def _override_and_hide_others(
    host: HostEnvironment, needs: _OverrideByGpu, nodes: Sequence[GpuNode]
) -> Iterator[Remedy]:
    """Yield one override, and hide the GPUs that the packages are not for. An older runtime overrides all it shows."""
    remedy = _common_override(host, needs, host.target.gfx)
    # HIP's own variable counts among the GPUs that are shown, and would then mean others.
    if remedy is None or hip_selector(host.variables) in host.variables:
        return
    yield remedy
    shown = [str(host.gpus.index(node)) for node in nodes if node.gfx in host.target.gfx]
    if shown:
        yield Remedy(ROCR_DEVICES, ",".join(shown), f"this ROCm would apply {GFX_OVERRIDE} to the integrated GPU too")


# WSL
# There the GPU is behind /dev/dxg, which only the host's own HSA runtime can reach.


def check_wsl(host: HostEnvironment) -> Iterator[Finding]:
    """Check that under WSL the host's runtime looks for the GPU, and that no package loads its own instead."""
    if not host.machine.is_wsl:
        return
    if _needs_dxg_switch(host):
        message = f"{_DXG_SWITCH} is not set, and under WSL this ROCm finds no GPU without it"
        yield finding_for(host.matrix, "wsl-detection", message)
    for package in host.managed:
        if host.preloads_runtime(package) and _has_own_hsa_runtime(package):
            message = f"this is WSL, and {package.dist} loads its own {HSA_RUNTIME}, which cannot reach the GPU there"
            yield finding_for(host.matrix, "wsl-runtime", message, packages=[package.dist.name])


def wsl_remedies(host: HostEnvironment) -> Iterator[Remedy]:
    if host.machine.is_wsl and _needs_dxg_switch(host):
        yield Remedy(_DXG_SWITCH, "1", host.matrix.rules["wsl-detection"].summary)


def is_repaired_for_wsl(host: HostEnvironment, changed_file: str) -> bool:
    """Whether a changed file is a bundled HSA runtime, which under WSL is meant to be removed or replaced."""
    return host.machine.is_wsl and is_wsl_repair(changed_file)


def _needs_dxg_switch(host: HostEnvironment) -> bool:
    """Whether this ROCm has the library that reaches the GPU, and needs a variable that is not set to use it."""
    rocm, affected = host.target.rocm, host.matrix.rules["wsl-detection"].rocm
    if _DXG_SWITCH in host.variables or not (rocm and affected and rocm in affected):
        return False
    return any(os.path.exists(directory / _DXG_LIBRARY) for directory in host.library_directories)


def _has_own_hsa_runtime(package: Installed) -> bool:
    """Whether it bundles one that the user has not removed or replaced."""
    for path in package.libraries:
        if path.name == HSA_RUNTIME:
            return str(path) not in package.damaged_files()
    return False
