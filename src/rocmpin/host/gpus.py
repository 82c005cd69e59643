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
_PROPERTY = re.compile(r"^(\w+) (\d{1,20})$", re.MULTILINE)
_AGENT = re.compile(r"(?:Name:\s+(?:amdgcn-amd-amdhsa--)?|^\s*)(gfx[0-9a-f]{3,4})(?![\w-])", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_CPU_AGENT = "gfx000"


class GpuNode(NamedTuple):
    gfx: str
    source: str
    render_minor: int | None = None


def find_gpus(machine: Machine) -> list[GpuNode]:
    gpus = []
    for path in matches(machine.path(_TOPOLOGY), "*/properties"):
        properties = {key: int(value) for key, value in _PROPERTY.findall(read(path))}
        version = properties.get("gfx_target_version")
        if version and properties.get("simd_count"):  # CPUs are nodes too, with no SIMDs
            source = f"{_TOPOLOGY}/{path.parent.name}"
            gpus.append(GpuNode(_gfx_name(version), source, properties.get("drm_render_minor")))
    return gpus


def _gfx_name(version: int) -> str:
    """90010 is gfx90a: the last two pairs of decimal digits are each written as one hexadecimal digit."""
    major, minor, stepping = version // 10000, version // 100 % 100, version % 100
    return f"gfx{major}{minor:x}{stepping:x}"


def gpus_in_rocminfo(file: TextFile) -> list[GpuNode]:
    """Also takes what `rocminfo | grep gfx` and `rocm_agent_enumerator` print."""
    targets = _AGENT.findall(_COLOUR.sub("", file.text))
    gpus = [GpuNode(gfx, file.name) for gfx in dict.fromkeys(targets) if gfx != _CPU_AGENT]
    if not gpus:
        raise InputError("names no GPU", file.name, hint="save the output of rocminfo on a node that has one")
    return gpus


def working_targets(matrix: Matrix, gpus: Sequence[GpuNode]) -> tuple[str, ...]:
    """The targets that wheels must cover. An integrated GPU counts only when it is alone."""
    targets = {gpu.gfx for gpu in gpus}
    integrated = {gfx for gfx, gpu in matrix.gpus.items() if gpu.integrated}
    return tuple(sorted(targets - integrated or targets))
