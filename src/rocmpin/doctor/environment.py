"""A Python environment on this host: the facts that `doctor`, `env` and `run` share."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rocmpin.host.gpus import GpuNode
from rocmpin.host.installed import Installed
from rocmpin.host.interpreter import Interpreter
from rocmpin.host.machine import Machine
from rocmpin.host.remembered import NO_TARGET, RememberedTarget
from rocmpin.host.rocm import RocmInstall
from rocmpin.matrix import Matrix, Part, Runtime, profile_of
from rocmpin.model import Finding, Waivers
from rocmpin.releases import Release
from rocmpin.rules import check
from rocmpin.rules.gpus import gfx_named_by
from rocmpin.target import Target

if TYPE_CHECKING:
    from rocmpin.host.loader import Loader

GFX_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


@dataclass(frozen=True)
class HostEnvironment:
    matrix: Matrix
    machine: Machine
    target: Target
    installs: Sequence[RocmInstall]
    gpus: Sequence[GpuNode]
    interpreter: Interpreter | None
    """None where there is no environment, and only the host is judged."""
    visible: Sequence[Installed]
    """Every distribution on the interpreter's path, in the order of that path."""
    waivers: Waivers
    remembered: RememberedTarget = NO_TARGET
    """What the environment was installed for. `target` is what it would run on here."""

    @property
    def variables(self) -> Mapping[str, str]:
        return self.machine.variables

    # Packages

    @cached_property
    def importable(self) -> list[Installed]:
        """Of each name, the distribution that an import would get."""
        first: dict[str, Installed] = {}
        for package in self.visible:
            first.setdefault(package.dist.name, package)
        return list(first.values())

    @cached_property
    def governed(self) -> list[Installed]:
        """Those that the matrix chooses: the frameworks, what is built with them, and the SDK."""
        return [package for package in self.importable if self.matrix.governs(package.dist.name)]

    @cached_property
    def host_linked(self) -> list[Installed]:
        """Those that need a ROCm on the host."""
        return [package for package in self.governed if profile_of(self.matrix, package.dist).runtime is Runtime.HOST]

    def preloads_runtime(self, package: Installed) -> bool:
        """Whether it is a framework's core that loads ROCm's libraries as soon as it is imported."""
        family = self.matrix.family(package.dist.name)
        return family is not None and family.preloads_runtime and self.matrix.part(package.dist.name) is Part.CORE

    # ROCm

    @cached_property
    def rocm(self) -> RocmInstall | None:
        """The install that the target means. The pip SDK counts whatever the target is."""
        wanted = self.target.rocm
        for install in self.installs:
            is_meant = wanted is None or install.release.agrees_with(wanted) or install.is_sdk
            if is_meant and install.root:
                return install
        return None

    @property
    def lld(self) -> Path | None:
        """That install's linker, which GPU compilers run while the program does."""
        return self.rocm.lld if self.rocm else None

    @cached_property
    def library_folders(self) -> list[Path]:
        """That install's, and those of its other components where each has a prefix of its own."""
        rocm = self.rocm
        if rocm is None:
            return []
        folders = []
        for install in self.installs:
            if install is rocm or (install.is_component and install.release.series == rocm.release.series):
                folders += install.library_folders
        return folders

    @cached_property
    def loader(self) -> Loader:
        from rocmpin.host.loader import Loader

        return Loader(self.machine, self.interpreter.executable if self.interpreter else None)

    # GPUs

    @cached_property
    def overridden_gfx(self) -> str | None:
        """What the override makes every GPU pass for. None if it is unset or malformed."""
        value = self.variables.get(GFX_OVERRIDE, "")
        if not re.fullmatch(r"\d{1,2}\.\d{1,2}\.\d{1,2}", value):
            return None
        return gfx_named_by(Release(map(int, value.split("."))))

    @property
    def runtime_target(self) -> Target:
        """The target, with the GPU that the runtime will believe it has."""
        return replace(self.target, gfx=(self.overridden_gfx,)) if self.overridden_gfx else self.target

    # What the matrix says

    @cached_property
    def findings(self) -> list[Finding]:
        """What an audit of these packages would find. No binary is read, so that `run` starts quickly."""
        return check(self.matrix, self.runtime_target, [package.dist for package in self.importable], self.waivers)

    def remedy_for(self, finding: Finding) -> Mapping[str, str]:
        """The variables that the finding's rule asks for."""
        return self.matrix.rules[finding.rule].remedy

    def finding_that_needs(self, variable: str) -> Finding | None:
        """The worst of those whose rules ask for this variable."""
        for finding in self.findings:
            if variable in self.remedy_for(finding):
                return finding
        return None
