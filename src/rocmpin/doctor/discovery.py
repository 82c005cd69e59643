"""Find the environment that the settings mean, and gather what there is to know of it and its host."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rocmpin.doctor.environment import HostEnvironment
from rocmpin.errors import UsageError
from rocmpin.host.installed import read_installed
from rocmpin.host.interpreter import Interpreter, describe_interpreter
from rocmpin.host.machine import Machine
from rocmpin.host.remembered import NO_TARGET, remembered_target
from rocmpin.host.rocm import RocmInstall
from rocmpin.install.destination import existing_environment
from rocmpin.plan.config import Config
from rocmpin.plan.settings import Settings
from rocmpin.plan.targets import TargetFinder
from rocmpin.progress import Progress
from rocmpin.releases import Release

_NAME_ONE = "name one with --venv or --python"


def find_interpreter(settings: Settings) -> Interpreter | None:
    """The named environment's, else the active one's, else that of `.venv`. A named one must exist."""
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
    """With no interpreter there are no packages, and the target takes the Python that runs rocmpin."""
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
    """Some remedies depend on it, and the host knows it where the user named only a series."""
    if stated == stated.series:
        for install in installs:
            if install.release.agrees_with(stated):
                return install.release
    return stated
