"""Can a program open the GPUs, and will the runtime show them to it?"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rocmpin.doctor.advice import MendByHand
from rocmpin.doctor.environment import HostEnvironment
from rocmpin.host.gpus import ROCR_DEVICES, GpuNode, hip_selector, selected_by, visible_gpus
from rocmpin.model import Finding, Severity
from rocmpin.rules import finding_for
from rocmpin.wording import counted, join_words

_MOST_GPUS = 1024


def check_devices(host: HostEnvironment) -> Iterator[Finding]:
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
    if refusal := _refusal_to_open(kfd):
        yield finding_for(host.matrix, "kfd-access", refusal)
        return
    refusals = [_refusal_to_open(node) for node in _render_nodes(host)]
    # One is enough: a scheduler closes the GPUs of other jobs.
    if refusals and all(refusals):
        yield finding_for(host.matrix, "kfd-access", refusals[0])


def _render_nodes(host: HostEnvironment) -> list[Path]:
    nodes = [host.machine.path(f"/dev/dri/renderD{gpu.render_minor}") for gpu in host.gpus if gpu.render_minor]
    return list(filter(os.path.exists, nodes))


def _refusal_to_open(device: Path) -> str:
    """Empty if it opens. Only trying tells: the owning group varies, and a container can refuse what a mode allows."""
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


def _why_all_are_hidden(variables: Mapping[str, str], gpus: Sequence[GpuNode]) -> MendByHand:
    left = selected_by(variables.get(ROCR_DEVICES), gpus)
    name = hip_selector(variables) if left else ROCR_DEVICES
    fault = f"{name} hides every GPU"
    if left and selected_by(variables[name], gpus):
        fault += f": it counts from 0 among the {counted(len(left), 'GPU')} that {ROCR_DEVICES} leaves"
    return MendByHand(fault, f"unset {name}")


def _check_integrated(host: HostEnvironment) -> Iterator[Finding]:
    integrated = {gfx for gfx, gpu in host.matrix.gpus.items() if gpu.integrated}
    present = {gpu.gfx for gpu in visible_gpus(host.gpus, host.variables)}
    if left_out := sorted((present & integrated).difference(host.target.gfx)):
        message = f"the packages were not checked against the integrated GPU, {join_words(left_out)}"
        yield finding_for(host.matrix, "integrated-gpu", message)
