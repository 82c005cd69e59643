"""Checks that Triton and XLA find the linker and the bitcode that they compile kernels with."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from rocmpin.doctor.environment import HostEnvironment, ManualFix, Remedy
from rocmpin.host.installed import Installed
from rocmpin.host.machine import read
from rocmpin.host.rocm import BITCODE
from rocmpin.matrix import Matrix, Part
from rocmpin.model import Finding, Severity
from rocmpin.rules import finding_for
from rocmpin.text import join_words, with_verb

# Triton: where it looks for ld.lld, and the NVIDIA back end that it carries


TRITON_LINKER_VARIABLE = "TRITON_HIP_LLD_PATH"
"""The variable that names Triton's linker.

A rule that has it as its remedy says that a Triton needs one from outside.
"""

_OWN_LLD = "triton/backends/amd/llvm/bin/ld.lld"
_SYSTEM_LLDS = ("/opt/rocm/llvm/bin/ld.lld", "/usr/bin/ld.lld")
_GET_A_LINKER_FOR_TRITON = f"install lld with conda, and set {TRITON_LINKER_VARIABLE} to its ld.lld"
_NVIDIA_LIBRARIES = ("libcu", "libnv")


def check_triton_linker(host: HostEnvironment) -> Iterator[Finding]:
    """Check that a Triton that needs ld.lld from outside would find one."""
    lack = _unmet_need_for_lld(host)
    if lack is None:
        return
    why = lack.message if host.lld else ManualFix(lack.message, _GET_A_LINKER_FOR_TRITON)
    fix = lack.fix if host.lld else _GET_A_LINKER_FOR_TRITON
    yield finding_for(host.matrix, "lld-missing", why, packages=lack.packages, severity=Severity.WARNING, fix=fix)


def triton_remedies(host: HostEnvironment) -> Iterator[Remedy]:
    if _unmet_need_for_lld(host) and host.lld:
        why = "this Triton looks for ld.lld only in /opt/rocm and /usr/bin"
        yield Remedy(TRITON_LINKER_VARIABLE, str(host.lld), why)


def _unmet_need_for_lld(host: HostEnvironment) -> Finding | None:
    """Return the finding that says that this Triton needs a linker, unless it would find one."""
    finding = host.finding_that_needs(TRITON_LINKER_VARIABLE)
    if finding is None or any(map(os.path.isfile, _places_searched(host))):
        return None
    return finding


def _places_searched(host: HostEnvironment) -> Iterator[Path]:
    yield Path(host.variables.get(TRITON_LINKER_VARIABLE, ""))
    for package in host.managed:
        if host.matrix.part(package.dist.name) is Part.TRITON:
            yield package.info.parent / _OWN_LLD
    yield from map(host.machine.path, _SYSTEM_LLDS)


def is_for_nvidia_back_end(matrix: Matrix, package: Installed, soname: str) -> bool:
    """Whether only Triton's NVIDIA back end needs a library.

    That is in the same wheel, and never loads on an AMD GPU.
    """
    return matrix.part(package.dist.name) is Part.TRITON and soname.startswith(_NVIDIA_LIBRARIES)


# XLA: an older one compiles with ld.lld under LLVM_PATH or ROCM_PATH, and with bitcode under ROCM_PATH


XLA_LINKER_VARIABLE = "ROCM_PATH"
"""The variable that leads XLA to its linker. A rule that has it as its remedy says that a build compiles with XLA."""

XLA_VARIABLES = ("XLA_FLAGS", "JAX_PLATFORMS")
"""XLA's other variables that belong in a bug report."""

_LLD_UNDER = {"LLVM_PATH": "bin/ld.lld", "ROCM_PATH": "llvm/bin/ld.lld"}
_USUAL_LLD = "/opt/rocm/llvm/bin/ld.lld"
_GET_A_LINKER_FOR_XLA = "load a ROCm that has its LLVM, or install lld with conda and set LLVM_PATH to that prefix"


def check_xla_linker(host: HostEnvironment) -> Iterator[Finding]:
    """Check that the variables lead XLA to an ld.lld that exists."""
    compiles = host.finding_that_needs(XLA_LINKER_VARIABLE)
    if compiles is None:
        return
    variable = _deciding_variable(host)
    if variable is None:
        yield _report_unset_path(host, compiles.packages)
    elif not os.path.isfile(_lld_named_by(host, variable)):
        yield _report_wrong_path(host, variable, compiles.packages)


def _deciding_variable(host: HostEnvironment) -> str | None:
    """Return the variable by which XLA finds its linker, or None if it is left with a path fixed at build time."""
    for variable in _LLD_UNDER:
        if host.variables.get(variable):
            return variable
    return None


def _lld_named_by(host: HostEnvironment, variable: str) -> Path:
    return Path(host.variables[variable], _LLD_UNDER[variable])


def _report_unset_path(host: HostEnvironment, packages: tuple[str, ...]) -> Finding:
    message = "ROCM_PATH is not set, so XLA looks for ld.lld where ROCm was when the wheel was built"
    # The wheel's path may be the usual one. And a host with no ROCm at all is not the one that the job runs on.
    may_work = os.path.isfile(host.machine.path(_USUAL_LLD)) or not host.installs
    # Builds that run on the pip SDK are later than XLA's in-process linker, so they may never look.
    is_on_the_sdk = host.rocm is not None and host.rocm.is_sdk
    severity = Severity.WARNING if may_work or is_on_the_sdk else Severity.ERROR
    why = message if host.lld else ManualFix(message, _GET_A_LINKER_FOR_XLA)
    return finding_for(host.matrix, "lld-missing", why, packages=packages, severity=severity)


def _report_wrong_path(host: HostEnvironment, variable: str, packages: tuple[str, ...]) -> Finding:
    message = f"{variable} sends XLA to {_lld_named_by(host, variable)}, which is not there"
    if host.lld is None:
        return finding_for(host.matrix, "lld-missing", ManualFix(message, _GET_A_LINKER_FOR_XLA), packages=packages)
    fix = f"start Python with `rocmpin run`, or export LLVM_PATH={host.lld.parent.parent}"
    return finding_for(host.matrix, "lld-missing", message, packages=packages, fix=fix)


def check_bitcode(host: HostEnvironment) -> Iterator[Finding]:
    """Check that ROCM_PATH leads to device bitcode that the packages' LLVM can read."""
    if host.rocm is None or not (readers := _bitcode_readers(host)):
        return
    stated = host.variables.get("ROCM_PATH")
    if stated and _has_readable_bitcode(host, Path(stated)):
        return
    subject = with_verb(join_words(readers), "needs")
    if usable := _readable_bitcode_directory(host):
        if stated:  # otherwise `check_xla_linker` reports it
            message = f"{subject} ROCm's device bitcode, and ROCM_PATH does not lead to any that it can read"
            fix = f"start Python with `rocmpin run`, or export ROCM_PATH={usable}"
            yield finding_for(host.matrix, "bitcode-unusable", message, packages=readers, fix=fix)
        return
    found = [_llvm_of_bitcode(directory) for directory in host.rocm.bitcode_directories]
    has = f"that of LLVM {found[0]}" if found else "none"
    message = f"{subject} ROCm's device bitcode from LLVM {min(readers.values())} or older, and this ROCm has {has}"
    yield finding_for(host.matrix, "bitcode-unusable", message, packages=readers)


def _bitcode_readers(host: HostEnvironment) -> dict[str, int]:
    """Return the packages that need the bitcode, each with the newest LLVM that it can read."""
    rows = {package.dist.name: host.row_of(package) for package in host.host_linked}
    return {name: row.bitcode for name, row in rows.items() if row and row.bitcode}


def _readable_bitcode_directory(host: HostEnvironment) -> Path | None:
    directories = host.rocm.bitcode_directories if host.rocm else []
    return next((directory for directory in directories if _has_readable_bitcode(host, directory)), None)


def _has_readable_bitcode(host: HostEnvironment, directory: Path) -> bool:
    newest = _bitcode_readers(host).values()
    return os.path.isfile(directory / BITCODE) and all(_llvm_of_bitcode(directory) <= llvm for llvm in newest)


def _llvm_of_bitcode(directory: Path) -> int:
    """Return the major version of the LLVM that made the bitcode, or 0 if it does not say."""
    producer = re.search(r"clang version (\d+)", read(directory / BITCODE))
    return int(producer[1]) if producer else 0


def xla_remedies(host: HostEnvironment) -> Iterator[Remedy]:
    """Yield the ROCM_PATH, and if need be the LLVM_PATH, that lead XLA to its linker and its bitcode."""
    root = host.rocm.root if host.rocm else None
    if root is None or host.finding_that_needs(XLA_LINKER_VARIABLE) is None:
        return
    stated = host.variables.get("ROCM_PATH", "")
    rocm_path = Path(stated) if os.path.isdir(stated) else root
    if _bitcode_readers(host) and not _has_readable_bitcode(host, rocm_path):
        rocm_path = _readable_bitcode_directory(host) or rocm_path  # Debian keeps it under its clang
    if not stated or rocm_path != Path(stated):
        yield Remedy("ROCM_PATH", str(rocm_path), "XLA finds ld.lld and the device libraries under it, not on PATH")
    yield from _llvm_path_remedy(host, rocm_path)


def _llvm_path_remedy(host: HostEnvironment, rocm_path: Path) -> Iterator[Remedy]:
    """Yield LLVM_PATH if the one that is set is stale, or if the install keeps its LLVM outside ROCM_PATH's llvm/."""
    expected = rocm_path / _LLD_UNDER["ROCM_PATH"]
    if host.variables.get("LLVM_PATH"):
        expected = _lld_named_by(host, "LLVM_PATH")
    if host.lld and not os.path.isfile(expected):
        yield Remedy("LLVM_PATH", str(host.lld.parent.parent), f"XLA would look for {expected}, which is not there")
