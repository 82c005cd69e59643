"""XLA runs ld.lld for each kernel that it compiles, and looks for it under LLVM_PATH or ROCM_PATH, never on PATH."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from rocmpin.doctor.advice import MendByHand, Remedy
from rocmpin.doctor.environment import HostEnvironment
from rocmpin.model import Finding, Severity
from rocmpin.rules import finding_for

VARIABLE = "ROCM_PATH"
"""A rule that has this as its remedy says that a build compiles with XLA."""

REPORTED_VARIABLES = ("XLA_FLAGS", "JAX_PLATFORMS")
"""XLA's other variables that belong in a bug report."""

_LLD_UNDER = {"LLVM_PATH": "bin/ld.lld", "ROCM_PATH": "llvm/bin/ld.lld"}
_USUAL_LLD = "/opt/rocm/llvm/bin/ld.lld"
_GET_A_LINKER = "load a ROCm that has its LLVM, or install lld with conda and set LLVM_PATH to that prefix"


def check_linker(host: HostEnvironment) -> Iterator[Finding]:
    compiles = host.finding_that_needs(VARIABLE)
    if compiles is None:
        return
    variable = _deciding_variable(host)
    if variable is None:
        yield _left_to_the_wheel(host, compiles.packages)
    elif not os.path.isfile(_lld_named_by(host, variable)):
        yield _misdirected(host, variable, compiles.packages)


def _deciding_variable(host: HostEnvironment) -> str | None:
    """None if XLA is left with a path that was fixed when the wheel was built."""
    for variable in _LLD_UNDER:
        if host.variables.get(variable):
            return variable
    return None


def _lld_named_by(host: HostEnvironment, variable: str) -> Path:
    return Path(host.variables[variable], _LLD_UNDER[variable])


def _left_to_the_wheel(host: HostEnvironment, packages: tuple[str, ...]) -> Finding:
    message = "ROCM_PATH is not set, so XLA looks for ld.lld where ROCm was when the wheel was built"
    # The wheel's path may be the usual one. And a host with no ROCm at all is not the one that the job runs on.
    may_work = os.path.isfile(host.machine.path(_USUAL_LLD)) or not host.installs
    # Builds that run on the pip SDK are later than XLA's in-process linker, so they may never look.
    is_on_the_sdk = host.rocm is not None and host.rocm.is_sdk
    severity = Severity.WARNING if may_work or is_on_the_sdk else Severity.ERROR
    why = message if host.lld else MendByHand(message, _GET_A_LINKER)
    return finding_for(host.matrix, "lld-missing", why, packages=packages, severity=severity)


def _misdirected(host: HostEnvironment, variable: str, packages: tuple[str, ...]) -> Finding:
    message = f"{variable} sends XLA to {_lld_named_by(host, variable)}, which is not there"
    if host.lld is None:
        return finding_for(host.matrix, "lld-missing", MendByHand(message, _GET_A_LINKER), packages=packages)
    fix = f"start Python with `rocmpin run`, or export LLVM_PATH={host.lld.parent.parent}"
    return finding_for(host.matrix, "lld-missing", message, packages=packages, fix=fix)


def remedies(host: HostEnvironment) -> Iterator[Remedy]:
    root = host.rocm.root if host.rocm else None
    if root is None or host.finding_that_needs(VARIABLE) is None:
        return
    if os.path.isdir(host.variables.get("ROCM_PATH", "")):
        root = Path(host.variables["ROCM_PATH"])
    else:
        yield Remedy("ROCM_PATH", str(root), "XLA finds ld.lld and the device libraries under it, not on PATH")
    yield from _redirect(host, root)


def _redirect(host: HostEnvironment, rocm_path: Path) -> Iterator[Remedy]:
    """ROCM_PATH is not enough where LLVM_PATH is stale, or where the install keeps its LLVM in another folder."""
    expected = rocm_path / _LLD_UNDER["ROCM_PATH"]
    if host.variables.get("LLVM_PATH"):
        expected = _lld_named_by(host, "LLVM_PATH")
    if host.lld and not os.path.isfile(expected):
        yield Remedy("LLVM_PATH", str(host.lld.parent.parent), f"XLA would look for {expected}, which is not there")
