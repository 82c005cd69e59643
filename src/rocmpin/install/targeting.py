"""The target of an install: what is stated now, what was stated for this environment before, and then the host."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rocmpin.host.installed import Installed
from rocmpin.host.interpreter import Interpreter
from rocmpin.host.remembered import NO_TARGET, TARGET_FILE, RememberedTarget, remembered_target
from rocmpin.plan.config import Config
from rocmpin.plan.targets import TargetFinder
from rocmpin.progress import Progress
from rocmpin.releases import Release
from rocmpin.target import Target


class InstallTarget:
    def __init__(
        self, config: Config, finder: TargetFinder, prefix: Path, installed: Sequence[Installed], progress: Progress
    ) -> None:
        self._config, self._finder, self._prefix, self._progress = config, finder, prefix, progress
        self._earlier = remembered_target(prefix)
        self._states_gfx = config.settings.gfx is not None or bool(config.settings.rocminfo)
        self._rocm = self._choose_rocm(installed)

    def _choose_rocm(self, installed: Sequence[Installed]) -> Release | None:
        if self._config.stated_rocm:
            return self._config.stated_rocm
        if self._earlier.rocm and self._earlier.rocm_was_stated:
            self._progress.say(f"Using ROCm {self._earlier.rocm}, which this environment was installed for")
            return self._earlier.rocm
        return self._finder.detected_rocm(self._finder.rocm_installs(installed), self._earlier.rocm)

    def on(self, interpreter: Interpreter) -> Target:
        target = self._finder.for_an_environment(interpreter, self._rocm)
        if not self._states_gfx and (self._earlier.gfx_was_stated or not target.gfx):
            return replace(target, gfx=self._earlier.gfx)
        return target

    def remember(self, interpreter: Interpreter, *, only_to_correct: bool = False) -> None:
        """A ROCm that was picked only to go with a self-contained build is not the user's, and is not kept."""
        earlier = self._earlier
        record = RememberedTarget(
            self._rocm,
            self.on(interpreter).gfx,
            rocm_was_stated=bool(self._config.stated_rocm) or earlier.rocm_was_stated,
            gfx_was_stated=self._states_gfx or earlier.gfx_was_stated,
        )
        if record == earlier or (only_to_correct and earlier == NO_TARGET):
            return
        try:
            record.save(self._prefix)
        except OSError as error:
            self._progress.warn(f"the target cannot be recorded in {self._prefix / TARGET_FILE}: {error.strerror}")
