"""Read the staged binaries before anything changes, in case the matrix is wrong or silent about them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path

from rocmpin.binaries.reader import BadElf, read_shared_object
from rocmpin.elf import SharedObject, library_stem
from rocmpin.host.installed import Installed
from rocmpin.matrix import Matrix, Role
from rocmpin.model import Finding, Severity
from rocmpin.rules.binaries import Binaries, check_binaries, rocm_symbols
from rocmpin.target import Target


def read_binaries(matrix: Matrix, installed: Installed, *, gpu_code: bool = False) -> list[SharedObject]:
    """In depth for a package that has to do with ROCm; for any other, none."""
    stems = {library_stem(soname) for soname in matrix.libraries}

    def read(path: Path, *, in_depth: bool) -> SharedObject | None:
        try:
            return read_shared_object(path, symbols=rocm_symbols(matrix) if in_depth else None, gpu_code=gpu_code)
        except (OSError, BadElf):
            return None

    role = matrix.role(installed.dist.name)
    if role is None or role is Role.CUDA:
        shallow = (read(path, in_depth=False) for path in installed.libraries)
        if not any(library_stem(soname) in stems for found in shallow if found for soname in found.needed):
            return []
    return [found for path in installed.libraries if (found := read(path, in_depth=True))]


def libraries_supplied(matrix: Matrix, packages: Sequence[Installed]) -> set[str]:
    """The ROCm libraries that torch and the SDK put into a process for other packages to use."""
    stems = {library_stem(soname) for soname in matrix.libraries}
    names: set[str] = set()
    for installed in packages:
        if matrix.role(installed.dist.name) in (Role.TORCH, Role.SDK):
            for path in (path for path in installed.libraries if library_stem(path.name) in stems):
                try:
                    found = read_shared_object(path)
                except (OSError, BadElf):
                    continue
                names |= found.names if found else {path.name}
    return names


def verify_binaries(
    matrix: Matrix,
    target: Target,
    subjects: Sequence[Installed],
    others: Sequence[Installed],
    known: Collection[Finding],
) -> list[Finding]:
    """What the headers show and the findings so far do not already say."""
    everything = [*subjects, *others]
    from_sdk = libraries_supplied(matrix, [one for one in everything if matrix.role(one.dist.name) is Role.SDK])
    from_torch = libraries_supplied(matrix, [one for one in everything if matrix.role(one.dist.name) is Role.TORCH])
    findings = []
    for subject in subjects:
        if matrix.role(subject.dist.name) is Role.SDK:
            continue
        # JAX does not import torch, so it cannot count on what torch bundles.
        supplied = from_sdk if matrix.family(subject.dist.name) == "jax" else from_sdk | from_torch
        binaries = Binaries(matrix, read_binaries(matrix, subject, gpu_code=bool(target.gfx)), supplied)
        said = [matrix.rules[finding.rule] for finding in known if subject.dist.name in finding.packages]
        covered = {rule.id for rule in said if rule.id != "soname-missing"}
        covered |= {"module-unlinked" for rule in said if "LD_PRELOAD" in rule.remedy}
        covered |= {"gfx-missing" for rule in said if rule.id == "gfx-override"}
        covered |= {"executable-stack" for rule in said if rule.glibc}
        fresh = check_binaries(target, subject.dist, binaries, doubts=Severity.WARNING)
        findings += [finding for finding in fresh if finding.rule not in covered]
    return findings
