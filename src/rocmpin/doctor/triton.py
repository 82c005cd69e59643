"""What is peculiar to an installed Triton: where it looks for ld.lld, and the NVIDIA back end that it carries."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from rocmpin.doctor.advice import MendByHand, Remedy
from rocmpin.doctor.environment import HostEnvironment
from rocmpin.host.installed import Installed
from rocmpin.matrix import Matrix, Part
from rocmpin.model import Finding, Severity
from rocmpin.rules import finding_for

VARIABLE = "TRITON_HIP_LLD_PATH"
"""A rule that has this as its remedy says that a Triton needs a linker from outside."""

_OWN_LLD = "triton/backends/amd/llvm/bin/ld.lld"
_SYSTEM_LLDS = ("/opt/rocm/llvm/bin/ld.lld", "/usr/bin/ld.lld")
_GET_A_LINKER = f"install lld with conda, and set {VARIABLE} to its ld.lld"
_NVIDIA_LIBRARIES = ("libcu", "libnv")


def check_linker(host: HostEnvironment) -> Iterator[Finding]:
    lack = _unmet_need_for_lld(host)
    if lack is None:
        return
    why = lack.message if host.lld else MendByHand(lack.message, _GET_A_LINKER)
    fix = lack.fix if host.lld else _GET_A_LINKER
    yield finding_for(host.matrix, "lld-missing", why, packages=lack.packages, severity=Severity.WARNING, fix=fix)


def remedies(host: HostEnvironment) -> Iterator[Remedy]:
    if _unmet_need_for_lld(host) and host.lld:
        yield Remedy(VARIABLE, str(host.lld), "this Triton looks for ld.lld only in /opt/rocm and /usr/bin")


def _unmet_need_for_lld(host: HostEnvironment) -> Finding | None:
    """The finding that says that this Triton needs a linker, unless it would find one."""
    finding = host.finding_that_needs(VARIABLE)
    if finding is None or any(map(os.path.isfile, _places_searched(host))):
        return None
    return finding


def _places_searched(host: HostEnvironment) -> Iterator[Path]:
    yield Path(host.variables.get(VARIABLE, ""))
    for package in host.governed:
        if host.matrix.part(package.dist.name) is Part.TRITON:
            yield package.info.parent / _OWN_LLD
    yield from map(host.machine.path, _SYSTEM_LLDS)


def is_for_nvidia_back_end(matrix: Matrix, package: Installed, soname: str) -> bool:
    """Triton has both back ends in one wheel, and never loads NVIDIA's on an AMD GPU."""
    return matrix.part(package.dist.name) is Part.TRITON and soname.startswith(_NVIDIA_LIBRARIES)
