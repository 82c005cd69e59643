"""The variables that an installed set needs on this host. Each adds to what the user has set, and only once."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rocmpin.doctor.situation import OVERRIDE, Situation
from rocmpin.model import join_words

_WORKED_OUT_HERE = ("ROCM_PATH", "TRITON_HIP_LLD_PATH", "LD_PRELOAD")


class Remedy(NamedTuple):
    variable: str
    value: str
    """The whole value, with what was there before."""
    why: str


def remedies(situation: Situation) -> list[Remedy]:
    kinds = (_linker, _library_path, _preload, _from_rules, _gpu)
    return [remedy for kind in kinds for remedy in kind(situation)]


def _linker(situation: Situation) -> Iterator[Remedy]:
    rocm, variables = situation.rocm, situation.machine.variables
    if rocm is None or rocm.root is None:
        return
    looks_at = situation.xla_lld()
    if situation.wants("ROCM_PATH"):
        if not os.path.isdir(variables.get("ROCM_PATH", "")):
            yield Remedy("ROCM_PATH", str(rocm.root), "XLA finds ld.lld and the device libraries under it, not on PATH")
            looks_at = looks_at if variables.get("LLVM_PATH") else rocm.root / "llvm/bin/ld.lld"
        if rocm.lld and looks_at and not os.path.isfile(looks_at):
            yield Remedy("LLVM_PATH", str(rocm.lld.parent.parent), f"XLA would look for {looks_at}, which is not there")
    if situation.wants("TRITON_HIP_LLD_PATH") and rocm.lld and not situation.triton_finds_lld():
        yield Remedy(
            "TRITON_HIP_LLD_PATH", str(rocm.lld), "this Triton looks for ld.lld only in /opt/rocm and /usr/bin"
        )


def _library_path(situation: Situation) -> Iterator[Remedy]:
    current = situation.machine.folders_in("LD_LIBRARY_PATH")
    offered = [folder for folder in situation.library_folders if folder not in current]
    binaries = [path for installed in situation.host_linked for path in installed.libraries] if offered else []
    added: list[Path] = []
    supplied: set[str] = set()
    # One library, once found, can need another from a further folder.
    while True:
        missing = {soname for path in binaries for soname in situation.loader.missing(path, also=added)}
        more = [f for f in offered if f not in added and any(os.path.exists(f / soname) for soname in missing)]
        if not more:
            break
        supplied |= {soname for soname in missing if os.path.exists(more[0] / soname)}
        added.append(more[0])
    if added:
        names = sorted(supplied)
        few = [*names[:2], f"{len(names) - 2} more"] if names[3:] else names
        why = f"the loader does not find {join_words(few)} without it"
        value = ":".join(filter(None, [situation.machine.variables.get("LD_LIBRARY_PATH", ""), *map(str, added)]))
        yield Remedy("LD_LIBRARY_PATH", value, why)


def _preload(situation: Situation) -> Iterator[Remedy]:
    for finding in situation.wants("LD_PRELOAD")[:1]:
        rule = situation.matrix.rules[finding.rule]
        soname = rule.remedy["LD_PRELOAD"]
        found = situation.loader.find(soname, after=situation.library_folders)
        if found and not is_preloaded(situation, soname):
            # LD_PRELOAD has no quoting, so a path with a space in it must be left to the library path.
            entry = soname if re.search(r"[\s:]", found.path) else found.path
            value = ":".join(filter(None, [situation.machine.variables.get("LD_PRELOAD", ""), entry]))
            yield Remedy("LD_PRELOAD", value, finding.message)


def is_preloaded(situation: Situation, soname: str) -> bool:
    return soname in situation.machine.variables.get("LD_PRELOAD", "")


def _from_rules(situation: Situation) -> Iterator[Remedy]:
    """Flags are added to a list of them unless that flag is there; any other variable is set only if it is unset."""
    values = dict(situation.machine.variables)
    for finding in situation.findings:
        for variable, wanted in situation.matrix.rules[finding.rule].remedy.items():
            current = values.get(variable, "")
            is_flag = wanted.startswith("--")
            if variable not in _WORKED_OUT_HERE and (
                wanted.partition("=")[0] not in current if is_flag else not current
            ):
                values[variable] = f"{current} {wanted}".strip()
                yield Remedy(variable, values[variable], finding.message)


def _gpu(situation: Situation) -> Iterator[Remedy]:
    matrix, variables = situation.matrix, situation.machine.variables
    needing = [finding for finding in situation.findings if finding.rule == "gfx-override"]
    gpus = [matrix.gpus[gfx] for gfx in situation.target.gfx if gfx in matrix.gpus]
    overrides = {gpu.override for gpu in gpus if gpu.override}
    # The override applies to every GPU, so it must suit them all.
    is_set = any(name.startswith(OVERRIDE) for name in variables)  # for all nodes, or for one
    if needing and not is_set and len(overrides) == 1 and len({gpu.generic for gpu in gpus}) == 1:
        yield Remedy(OVERRIDE, str(overrides.pop()), needing[0].message)
    if situation.needs_dxg_switch():
        yield Remedy("HSA_ENABLE_DXG_DETECTION", "1", matrix.rules["wsl-detection"].summary)
