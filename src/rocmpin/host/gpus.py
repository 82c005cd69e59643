"""The GPUs of this machine from sysfs, or of another from saved `rocminfo` output."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.host.machine import Machine, matches, read
from rocmpin.matrix import Matrix

_TOPOLOGY = "/sys/class/kfd/kfd/topology/nodes"


class GpuNode(NamedTuple):
    gfx: str
    source: str
    render_minor: int | None = None


def find_gpus(machine: Machine) -> list[GpuNode]:
    gpus = []
    for path in matches(machine.path(_TOPOLOGY), "*/properties"):
        values = {key: int(value) for key, value in re.findall(r"^(\w+) (\d{1,20})$", read(path), re.MULTILINE)}
        if values.get("simd_count") and (number := values.get("gfx_target_version")):
            gfx = f"gfx{number // 10000}{number // 100 % 100:x}{number % 100:x}"
            gpus.append(GpuNode(gfx, f"{_TOPOLOGY}/{path.parent.name}", values.get("drm_render_minor")))
    return gpus


def gpus_in_rocminfo(file: TextFile) -> list[GpuNode]:
    """Also takes what `rocminfo | grep gfx` and `rocm_agent_enumerator` print."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", file.text)
    targets = re.findall(r"(?:Name:\s+(?:amdgcn-amd-amdhsa--)?|^\s*)(gfx[0-9a-f]{3,4})(?![\w-])", text, re.MULTILINE)
    gpus = [GpuNode(gfx, file.name) for gfx in dict.fromkeys(targets) if gfx != "gfx000"]
    if not gpus:
        raise InputError("names no GPU", file.name, hint="save the output of rocminfo on a node that has one")
    return gpus


def working_targets(matrix: Matrix, gpus: Sequence[GpuNode]) -> tuple[str, ...]:
    """The targets that wheels must cover. An integrated GPU counts only when it is alone."""
    targets = {gpu.gfx for gpu in gpus}
    discrete = {gfx for gfx in targets if not (gfx in matrix.gpus and matrix.gpus[gfx].integrated)}
    return tuple(sorted(discrete or targets))
