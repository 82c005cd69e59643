"""The facts that `doctor`, `env` and `run` share."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rocmpin.host.gpus import GpuNode
from rocmpin.host.installed import Installed
from rocmpin.host.interpreter import Interpreter
from rocmpin.host.machine import Machine
from rocmpin.host.rocm import RocmInstall
from rocmpin.matrix import Matrix, Part, Profile, Runtime, profile_of
from rocmpin.model import Finding, Waivers
from rocmpin.rules import check
from rocmpin.target import Target

if TYPE_CHECKING:
    from rocmpin.host.loader import Loader

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_TRITON_LLD_PATHS = ("/opt/rocm/llvm/bin/ld.lld", "/usr/bin/ld.lld")


@dataclass(frozen=True)
class Situation:
    matrix: Matrix
    machine: Machine
    target: Target
    installs: Sequence[RocmInstall]
    gpus: Sequence[GpuNode]
    interpreter: Interpreter | None
    visible: Sequence[Installed]
    """Every distribution on the interpreter's path, in the order of that path."""
    waivers: Waivers

    @cached_property
    def effective(self) -> list[Installed]:
        """Those that an import would get."""
        first: dict[str, Installed] = {}
        for installed in self.visible:
            first.setdefault(installed.dist.name, installed)
        return list(first.values())

    @cached_property
    def governed(self) -> list[tuple[Installed, Profile]]:
        pairs = ((installed, profile_of(self.matrix, installed.dist)) for installed in self.effective)
        return [(installed, profile) for installed, profile in pairs if self.matrix.governs(profile.name)]

    @cached_property
    def rocm(self) -> RocmInstall | None:
        """The install that the target means."""
        wanted = self.target.rocm
        fitting = [
            i
            for i in self.installs
            if wanted is None or i.release.agrees_with(wanted) or (i.root and i.root.name.startswith("_rocm_sdk"))
        ]
        return next((install for install in fitting if install.root), None)

    @cached_property
    def overridden_gfx(self) -> str | None:
        numbers = re.fullmatch(r"(\d{1,2})\.(\d{1,2})\.(\d{1,2})", self.machine.variables.get(OVERRIDE, ""))
        return f"gfx{int(numbers[1])}{int(numbers[2]):x}{int(numbers[3]):x}" if numbers else None

    @cached_property
    def findings(self) -> list[Finding]:
        """The audit's rules, for the GPU that the runtime will believe it has."""
        target = replace(self.target, gfx=(self.overridden_gfx,)) if self.overridden_gfx else self.target
        return check(self.matrix, target, [installed.dist for installed in self.effective], self.waivers)

    def wants(self, variable: str) -> list[Finding]:
        """The findings whose rules name this variable as a remedy."""
        return [finding for finding in self.findings if variable in self.matrix.rules[finding.rule].remedy]

    @cached_property
    def loader(self) -> Loader:
        from rocmpin.host.loader import Loader

        return Loader(self.machine, self.interpreter.executable if self.interpreter else None)

    @property
    def library_folders(self) -> list[Path]:
        """Spack and EasyBuild spread one ROCm over many prefixes."""
        rocm = self.rocm
        parts = [
            i
            for i in self.installs
            if rocm and (i is rocm or (i.found_by.startswith("EBROOT") and i.release.series == rocm.release.series))
        ]
        return [folder for install in parts for folder in install.library_folders]

    @property
    def host_linked(self) -> list[Installed]:
        return [installed for installed, profile in self.governed if profile.runtime is Runtime.HOST]

    def xla_lld(self) -> Path | None:
        """Where XLA will look, or None if it is left to a path fixed when the wheel was built."""
        variables = self.machine.variables
        if variables.get("LLVM_PATH"):
            return Path(variables["LLVM_PATH"], "bin/ld.lld")
        return Path(variables["ROCM_PATH"], "llvm/bin/ld.lld") if variables.get("ROCM_PATH") else None

    def triton_finds_lld(self) -> bool:
        own = [
            one.info.parent / "triton/backends/amd/llvm/bin/ld.lld"
            for one, profile in self.governed
            if profile.part is Part.TRITON
        ]
        named = self.machine.variables.get("TRITON_HIP_LLD_PATH", "")
        return any(map(os.path.isfile, (Path(named), *own, *map(self.machine.path, _TRITON_LLD_PATHS))))

    def needs_dxg_switch(self) -> bool:
        rule = self.matrix.rules["wsl-detection"]
        has_library = any(os.path.exists(folder / "librocdxg.so") for folder in self.library_folders)
        in_range = bool(self.target.rocm and rule.rocm and self.target.rocm in rule.rocm)
        return (
            self.machine.is_wsl
            and has_library
            and in_range
            and "HSA_ENABLE_DXG_DETECTION" not in self.machine.variables
        )
