"""A Python environment on this host: the facts that `doctor`, `env` and `run` share."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rocmpin.errors import UsageError
from rocmpin.host.installed import Installed, read_installed
from rocmpin.host.interpreter import Interpreter, describe_interpreter
from rocmpin.host.machine import GpuNode, Machine
from rocmpin.host.provenance import NO_TARGET, RememberedTarget, remembered_target
from rocmpin.host.rocm import RocmInstall
from rocmpin.install.venv import existing_environment
from rocmpin.matrix import Matrix, Part, Runtime, profile_of
from rocmpin.matrix.rows import BuildRow, gfx_named_by
from rocmpin.model import Finding, Waivers
from rocmpin.plan.config import Config, TargetFinder
from rocmpin.plan.settings import Settings
from rocmpin.progress import Progress
from rocmpin.rules import check
from rocmpin.target import Release, Target

if TYPE_CHECKING:
    from rocmpin.host.loader import Loader
    from rocmpin.wheels import SharedObject


GFX_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_NAME_ONE = "name one with --venv or --python"


@dataclass(frozen=True)
class HostEnvironment:
    """An environment's packages, together with the ROCm installs, GPUs and variables of the host that they run on."""

    matrix: Matrix
    machine: Machine
    target: Target
    installs: Sequence[RocmInstall]
    gpus: Sequence[GpuNode]
    interpreter: Interpreter | None
    """The environment's Python, or None where there is none and only the host is judged."""
    visible: Sequence[Installed]
    """Every distribution on the interpreter's path, in the order of that path."""
    waivers: Waivers
    remembered: RememberedTarget = NO_TARGET
    """What the environment was installed for. `target` is what it would run on here."""
    objects_read: dict[Path, SharedObject | None] = field(default_factory=dict)
    """A cache of the shared objects that the loader has read, which copies of this value share."""

    @property
    def variables(self) -> Mapping[str, str]:
        return self.machine.variables

    def with_remedies(self, remedies: Iterable[Remedy]) -> HostEnvironment:
        """Return the environment as a command that `run` starts would find it."""
        variables = {remedy.variable: remedy.value for remedy in remedies}
        return replace(self, machine=self.machine.with_variables(variables))

    # Packages

    @cached_property
    def importable(self) -> list[Installed]:
        """The distribution that an import would get, for each name."""
        first: dict[str, Installed] = {}
        for package in self.visible:
            first.setdefault(package.dist.name, package)
        return list(first.values())

    @cached_property
    def managed(self) -> list[Installed]:
        """The packages that the matrix manages: the frameworks, what is built with them, and the SDK."""
        return [package for package in self.importable if self.matrix.is_managed(package.dist.name)]

    @cached_property
    def host_linked(self) -> list[Installed]:
        """The packages that need a ROCm on the host."""
        return [package for package in self.managed if profile_of(self.matrix, package.dist).runtime is Runtime.HOST]

    def row_of(self, package: Installed) -> BuildRow | None:
        return profile_of(self.matrix, package.dist).row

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
    def original_rocm(self) -> Release | None:
        """The ROCm that the environment was installed for, if that is of another series than it would run on."""
        earlier, rocm = self.remembered.rocm, self.target.rocm
        return earlier if earlier and rocm and earlier.series != rocm.series else None

    @property
    def lld(self) -> Path | None:
        """The linker of `rocm`, which GPU compilers run while the program does."""
        return self.rocm.lld if self.rocm else None

    @cached_property
    def library_directories(self) -> list[Path]:
        """The library directories of `rocm`, and of its other components where each has a prefix of its own."""
        rocm = self.rocm
        if rocm is None:
            return []
        directories = []
        for install in self.installs:
            if install is rocm or (install.is_component and install.release.series == rocm.release.series):
                directories += install.library_directories
        return directories

    @cached_property
    def loader(self) -> Loader:
        from rocmpin.host.loader import Loader

        return Loader(self.machine, self.interpreter.executable if self.interpreter else None, self.objects_read)

    # GPUs

    def override_of(self, gfx: str) -> tuple[str, str] | None:
        """Return the name and value of the override for such a GPU. One for its node goes before the general one."""
        names = [f"{GFX_OVERRIDE}_{gpu.number}" for gpu in self.gpus if gpu.gfx == gfx]
        return next(((name, self.variables[name]) for name in (*names, GFX_OVERRIDE) if name in self.variables), None)

    def passes_for(self, gfx: str) -> str:
        """Return the target that the runtime will believe a GPU to be."""
        override = self.override_of(gfx)
        return (override and gfx_in(override[1])) or gfx

    @property
    def runtime_target(self) -> Target:
        """The target, with the GPUs that the runtime will believe it has."""
        if not self.target.gfx and (stated := gfx_in(self.variables.get(GFX_OVERRIDE, ""))):
            return replace(self.target, gfx=(stated,))
        return replace(self.target, gfx=tuple(dict.fromkeys(map(self.passes_for, self.target.gfx))))

    # What the matrix says

    @cached_property
    def findings(self) -> list[Finding]:
        """What an audit of these packages would find. No binary is read, so that `run` starts quickly."""
        return check(self.matrix, self.runtime_target, [package.dist for package in self.importable], self.waivers)

    def remedy_for(self, finding: Finding) -> Mapping[str, str]:
        """Return the variables that the finding's rule asks for."""
        return self.matrix.rules[finding.rule].remedy

    def finding_that_needs(self, variable: str) -> Finding | None:
        """Return the worst finding whose rule asks for this variable."""
        for finding in self.findings:
            if variable in self.remedy_for(finding):
                return finding
        return None


def gfx_in(override: str) -> str | None:
    """Return the GPU target that a value of the override names, or None if it is malformed."""
    is_valid = re.fullmatch(r"\d{1,2}\.\d{1,2}\.\d{1,2}", override)
    return gfx_named_by(Release(map(int, override.split(".")))) if is_valid else None


# The two kinds of advice that the checks share


class Remedy(NamedTuple):
    """A variable that `env` prints and `run` sets."""

    variable: str
    value: str
    """The whole new value, including what the variable held before."""
    why: str


class ManualFix(NamedTuple):
    """The reason for a finding that the command in its rule's fix would not fix on this host."""

    fault: str
    fix: str

    def describe(self, subject: str) -> str:
        return self.fault


# Finding and reading the environment


def find_interpreter(settings: Settings) -> Interpreter | None:
    """Return the Python of the named environment, else of the active one, else of `.venv`. A named one must exist."""
    venv = Path(settings.venv) if settings.venv else None
    interpreter = existing_environment(venv, settings.python, Machine())
    if interpreter is None and settings.venv:
        raise UsageError(f"{settings.venv} is not a virtual environment", hint=_NAME_ONE)
    return interpreter


def require_interpreter(settings: Settings) -> Interpreter:
    interpreter = find_interpreter(settings)
    if interpreter is None:
        raise UsageError("no environment is active, and there is no .venv here", hint=_NAME_ONE)
    return interpreter


def read_environment(
    config: Config, interpreter: Interpreter | None, progress: Progress | None = None
) -> HostEnvironment:
    """Gather what there is to know of an environment and its host.

    With no interpreter there are no packages, and the target takes the Python that runs rocmpin.
    """
    finder = TargetFinder(config, progress)
    visible = read_installed(interpreter.search_path(finder.machine)) if interpreter else []
    installs = finder.rocm_installs(visible)
    remembered = remembered_target(interpreter.prefix) if interpreter else NO_TARGET
    if config.stated_rocm:
        rocm: Release | None = _with_patch_number(config.stated_rocm, installs)
    else:
        rocm = finder.detected_rocm(installs, remembered.rocm)
    target = finder.for_an_environment(interpreter or describe_interpreter(Path(sys.executable)), rocm)
    if not target.gfx:  # as on a login node
        target = replace(target, gfx=remembered.gfx)
    # What was waived when a package was installed stays waived.
    waivers = config.waivers
    for package in visible:
        waivers |= package.waivers
    return HostEnvironment(
        config.matrix, finder.machine, target, installs, finder.gpus, interpreter, visible, waivers, remembered
    )


def _with_patch_number(stated: Release, installs: Sequence[RocmInstall]) -> Release:
    """Complete a stated series with the patch number that the host has, on which some remedies depend."""
    if stated == stated.series:
        for install in installs:
            if install.release.agrees_with(stated):
                return install.release
    return stated
