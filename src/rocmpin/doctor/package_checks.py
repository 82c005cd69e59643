"""What can be wrong with the installed files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from rocmpin.doctor.host_checks import is_wsl_repair
from rocmpin.doctor.remedies import is_preloaded
from rocmpin.doctor.situation import Situation
from rocmpin.files import sha256_of
from rocmpin.host.binaries import read_binaries
from rocmpin.host.installed import Installed
from rocmpin.matrix import Part
from rocmpin.model import Finding, Severity, join_words
from rocmpin.rules import check, finding_for
from rocmpin.rules.binaries import news_from_binaries
from rocmpin.wheels import record_hash

_NVIDIA_LIBRARIES = ("libcu", "libnv")
_CERTAIN_ON_A_REAL_HOST = ("glibc-too-old", "executable-stack", "hip-major")


def known_findings(situation: Situation) -> list[Finding]:
    """The audit's findings, less the advice that the host's own checks replace or that has been followed."""
    findings = []
    for finding in situation.findings:
        remedy = situation.matrix.rules[finding.rule].remedy
        followed = "LD_PRELOAD" in remedy and is_preloaded(situation, remedy["LD_PRELOAD"])
        followed |= any(
            v.startswith("--") and v.partition("=")[0] in situation.machine.variables.get(k, "")
            for k, v in remedy.items()
        )
        if not (followed or {"ROCM_PATH", "TRITON_HIP_LLD_PATH"} & remedy.keys()):
            findings.append(finding)
    return findings


def missing_libraries(situation: Situation, *, with_rocm: bool = False) -> dict[str, dict[str, str]]:
    """By package: each library that the loader would not find, and what needs it."""
    also = situation.library_folders if with_rocm else []
    missing: dict[str, dict[str, str]] = {}
    for installed, profile in situation.governed:
        if profile.part is Part.SDK:
            continue
        # A package loads its own libraries, and torch's companions come after torch and its SDK.
        mates = (
            [installed]
            if profile.role and profile.role.family == "jax"
            else [
                other
                for other, theirs in situation.governed
                if other is installed or theirs.name == "torch" or theirs.part is Part.SDK
            ]
        )
        found = (situation.loader.read(path) for mate in mates for path in mate.libraries)
        loaded = {name for library in found if library for name in library.names}
        for path in installed.libraries:
            for soname, needer in situation.loader.missing(path, also=also, loaded=loaded).items():
                if not (profile.part is Part.TRITON and soname.startswith(_NVIDIA_LIBRARIES)):
                    missing.setdefault(installed.dist.name, {}).setdefault(soname, needer)
    return missing


def check_libraries(situation: Situation, missing: Mapping[str, Mapping[str, str]]) -> Iterator[Finding]:
    still = missing_libraries(situation, with_rocm=True) if missing else {}
    for name, sonames in missing.items():
        absent = still.get(name, {})
        if off_path := sorted(sonames.keys() - absent.keys()):
            message = f"{name} needs {join_words(off_path)}, which ROCm has but the loader will not find"
            yield finding_for(situation.matrix, "library-missing", message, packages=[name])
        if absent:
            message = (
                f"{name} needs {join_words(f'{s} (for {absent[s]})' for s in sorted(absent))}, which this host lacks"
            )
            fix = "load the module that has it, or put a copy on LD_LIBRARY_PATH; failing that, have it installed"
            yield finding_for(situation.matrix, "library-missing", message, packages=[name], fix=fix)


def check_binaries(situation: Situation) -> Iterator[Finding]:
    packages = [installed for installed, _ in situation.governed]
    target = replace(situation.target, rocm=situation.rocm.release if situation.rocm else situation.target.rocm)
    if situation.overridden_gfx:
        target = replace(target, gfx=(situation.overridden_gfx,))
    others = [installed for installed in situation.effective if installed not in packages]
    binaries = read_binaries(situation.matrix, [*packages, *others], gpu_code=bool(target.gfx))
    judged = check(
        situation.matrix, target, [one.dist for one in (*packages, *others)], situation.waivers, binaries=binaries
    )
    for finding in news_from_binaries(situation.matrix, judged):
        certain = finding.rule in _CERTAIN_ON_A_REAL_HOST and finding.severity is Severity.WARNING
        if not any(
            known.rule == finding.rule and finding.packages[0] in known.packages and known.severity >= finding.severity
            for known in situation.findings
        ):
            yield replace(finding, severity=Severity.ERROR) if certain else finding


def check_shadowing(situation: Situation) -> Iterator[Finding]:
    matrix, interpreter = situation.matrix, situation.interpreter
    own_sites = {os.path.realpath(site) for site in interpreter.sites} if interpreter else set()
    for installed in situation.effective:
        name = installed.dist.name
        hidden = [other for other in situation.visible if other.dist.name == name and other is not installed]
        ours_is_hidden = any(os.path.realpath(other.info.parent) in own_sites for other in hidden)
        if hidden and (matrix.role(name) or ours_is_hidden):
            message = f"{installed.dist} in {installed.info.parent} hides {hidden[0].dist} in {hidden[0].info.parent}"
            yield finding_for(
                matrix,
                "shadowed",
                message,
                packages=[name],
                severity=Severity.WARNING if ours_is_hidden else Severity.NOTE,
            )
        elif (
            matrix.governs(name)
            and interpreter
            and interpreter.is_venv
            and os.path.realpath(installed.info.parent) not in own_sites
        ):
            yield finding_for(
                matrix,
                "shadowed",
                f"{installed.dist} comes from {installed.info.parent}, outside the environment",
                packages=[name],
            )


def check_files(situation: Situation) -> Iterator[Finding]:
    owners: dict[str, list[Installed]] = {}
    for installed in situation.effective:
        for path in installed.record or ():
            owners.setdefault(path, []).append(installed)
    for installed in situation.effective:
        shared = [path for path in installed.record or () if len(owners[path]) > 1 and not path.endswith(".pyc")]
        damaged = {*installed.damaged_files(), *(path for path in shared if not _is_as_recorded(installed, path))}
        if paths := sorted(path for path in damaged if not is_wsl_repair(situation, path)):
            name = installed.dist.name
            rivals = sorted({other.dist.name for path in paths for other in owners[path]} - {name})
            cause = f"overwritten by {join_words(rivals)}" if rivals else "missing or changed"
            example = os.path.relpath(paths[0], installed.info.parent)
            message = f"{installed.dist} has {len(paths)} file{'s' * (len(paths) > 1)} {cause}, such as {example}"
            governed = situation.matrix.role(name) is not None
            fix = "" if governed else f"pip install --force-reinstall --no-deps {name}=={installed.dist.version}"
            severity = Severity.ERROR if governed else Severity.WARNING
            yield finding_for(
                situation.matrix, "files-damaged", message, packages=[name, *rivals], severity=severity, fix=fix
            )


def _is_as_recorded(installed: Installed, path: str) -> bool:
    recorded = (installed.record or {})[path][0]
    if not recorded.startswith("sha256="):
        return True
    try:
        return record_hash(sha256_of(Path(path))) == recorded
    except OSError:
        return False
