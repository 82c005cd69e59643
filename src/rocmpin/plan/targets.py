"""The target: what the settings state, with the gaps filled from this host. The host is read only for a gap."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.version import Version

from rocmpin.files import read_text
from rocmpin.host.machine import Machine
from rocmpin.matrix.values import parse_gfx
from rocmpin.plan.config import Config, PythonVersion
from rocmpin.progress import Progress
from rocmpin.releases import Release
from rocmpin.target import Target
from rocmpin.wording import join_words

if TYPE_CHECKING:
    from rocmpin.host.gpus import GpuNode
    from rocmpin.host.installed import Installed
    from rocmpin.host.interpreter import Interpreter
    from rocmpin.host.rocm import RocmInstall


class TargetFinder:
    def __init__(self, config: Config, progress: Progress | None = None) -> None:
        self._config, self._matrix = config, config.matrix
        self._progress = progress or Progress()
        self.machine = Machine()
        self._installs: dict[tuple[Version, Path] | None, list[RocmInstall]] = {}

    def for_a_file(self) -> Target:
        """For `lock` and `audit`, which with --rocm read nothing of the host but this Python's version."""
        config = self._config
        python = config.stated_python or PythonVersion(Release(sys.version_info[:3]), _is_free_threaded())
        rocm = config.stated_rocm or self.detected_rocm(self.rocm_installs())
        gfx = self.gfx(detect=config.stated_rocm is None)
        return Target(python.release, rocm, gfx, config.stated_glibc, python.free_threaded)

    def for_an_environment(self, interpreter: Interpreter, rocm: Release | None) -> Target:
        glibc = self._config.stated_glibc or self.machine.glibc(interpreter.glibc)
        return Target(interpreter.version, rocm, self.gfx(detect=True), glibc, interpreter.free_threaded)

    @cached_property
    def gpus(self) -> list[GpuNode]:
        from rocmpin.host.gpus import find_gpus

        return find_gpus(self.machine)

    def gfx(self, *, detect: bool) -> tuple[str, ...]:
        settings = self._config.settings
        if settings.gfx is not None:
            return parse_gfx(self._matrix, settings.gfx)
        if not (detect or settings.rocminfo):
            return ()
        from rocmpin.host.gpus import gpus_in_rocminfo, visible_gpus, working_targets

        if settings.rocminfo:
            return working_targets(self._matrix, gpus_in_rocminfo(read_text(settings.rocminfo)))
        # A shell that hides every GPU, as for a run on the CPU, says nothing of which one the packages are for.
        return working_targets(self._matrix, visible_gpus(self.gpus, self.machine.variables) or self.gpus)

    def rocm_installs(self, installed: Sequence[Installed] = ()) -> list[RocmInstall]:
        """This host's, led by the pip SDK if that is among the installed packages."""
        from rocmpin.host.rocm import find_rocm

        sdk = self._sdk_among(installed)
        if sdk not in self._installs:
            self._installs[sdk] = find_rocm(self._matrix, self.machine, sdk)
        return self._installs[sdk]

    def _sdk_among(self, installed: Sequence[Installed]) -> tuple[Version, Path] | None:
        for package in installed:
            version = package.dist.version
            # The main index has an empty placeholder of the same name, numbered 0.x.
            if self._matrix.is_sdk_core(package.dist.name) and version and version.major > 0:
                return version, package.info.parent
        return None

    def detected_rocm(self, installs: Sequence[RocmInstall], remembered: Release | None = None) -> Release | None:
        """None also where several stand side by side and nothing says which is meant.

        What an environment `remembered` picks among them, and stands in where the host shows none.
        """
        if not installs:
            return remembered
        for install in installs:
            if remembered and install.release.agrees_with(remembered) and not installs[0].is_sdk:
                self._progress.say(f"Found {install}")
                return install.release
        side_by_side = {install.release.series for install in installs if not install.is_default}
        if not installs[0].is_default and len(side_by_side) > 1:
            self._progress.warn(f"this host has {join_words(installs)}; choose one with --rocm or ROCM_PATH")
            return None
        self._progress.say(f"Found {installs[0]}")
        return installs[0].release


def _is_free_threaded() -> bool:
    return "t" in getattr(sys, "abiflags", "")
