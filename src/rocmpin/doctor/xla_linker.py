"""What an older XLA compiles each kernel with: ld.lld under LLVM_PATH or ROCM_PATH, and bitcode under ROCM_PATH."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from rocmpin.doctor.advice import MendByHand, Remedy
from rocmpin.doctor.environment import HostEnvironment
from rocmpin.host.machine import read
from rocmpin.host.rocm import BITCODE
from rocmpin.model import Finding, Severity
from rocmpin.rules import finding_for
from rocmpin.wording import join_words, with_verb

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


def check_bitcode(host: HostEnvironment) -> Iterator[Finding]:
    if host.rocm is None or not (readers := _bitcode_readers(host)):
        return
    stated = host.variables.get("ROCM_PATH")
    if stated and _has_readable_bitcode(host, Path(stated)):
        return
    subject = with_verb(join_words(readers), "needs")
    if usable := _readable_bitcode_folder(host):
        if stated:  # otherwise `check_linker` tells of it
            message = f"{subject} ROCm's device bitcode, and ROCM_PATH does not lead to any that it can read"
            fix = f"start Python with `rocmpin run`, or export ROCM_PATH={usable}"
            yield finding_for(host.matrix, "bitcode-unusable", message, packages=readers, fix=fix)
        return
    found = [_llvm_of_bitcode(folder) for folder in host.rocm.bitcode_folders]
    has = f"that of LLVM {found[0]}" if found else "none"
    message = f"{subject} ROCm's device bitcode from LLVM {min(readers.values())} or older, and this ROCm has {has}"
    yield finding_for(host.matrix, "bitcode-unusable", message, packages=readers)


def _bitcode_readers(host: HostEnvironment) -> dict[str, int]:
    """The packages that need the bitcode, each with the newest LLVM that it can read."""
    rows = {package.dist.name: host.row_of(package) for package in host.host_linked}
    return {name: row.bitcode for name, row in rows.items() if row and row.bitcode}


def _readable_bitcode_folder(host: HostEnvironment) -> Path | None:
    folders = host.rocm.bitcode_folders if host.rocm else []
    return next((folder for folder in folders if _has_readable_bitcode(host, folder)), None)


def _has_readable_bitcode(host: HostEnvironment, folder: Path) -> bool:
    newest = _bitcode_readers(host).values()
    return os.path.isfile(folder / BITCODE) and all(_llvm_of_bitcode(folder) <= llvm for llvm in newest)


def _llvm_of_bitcode(folder: Path) -> int:
    """0 if it does not say."""
    producer = re.search(r"clang version (\d+)", read(folder / BITCODE))
    return int(producer[1]) if producer else 0


def remedies(host: HostEnvironment) -> Iterator[Remedy]:
    root = host.rocm.root if host.rocm else None
    if root is None or host.finding_that_needs(VARIABLE) is None:
        return
    stated = host.variables.get("ROCM_PATH", "")
    rocm_path = Path(stated) if os.path.isdir(stated) else root
    if _bitcode_readers(host) and not _has_readable_bitcode(host, rocm_path):
        rocm_path = _readable_bitcode_folder(host) or rocm_path  # Debian keeps it under its clang
    if not stated or rocm_path != Path(stated):
        yield Remedy("ROCM_PATH", str(rocm_path), "XLA finds ld.lld and the device libraries under it, not on PATH")
    yield from _redirect(host, rocm_path)


def _redirect(host: HostEnvironment, rocm_path: Path) -> Iterator[Remedy]:
    """ROCM_PATH is not enough where LLVM_PATH is stale, or where the install keeps its LLVM in another folder."""
    expected = rocm_path / _LLD_UNDER["ROCM_PATH"]
    if host.variables.get("LLVM_PATH"):
        expected = _lld_named_by(host, "LLVM_PATH")
    if host.lld and not os.path.isfile(expected):
        yield Remedy("LLVM_PATH", str(host.lld.parent.parent), f"XLA would look for {expected}, which is not there")
