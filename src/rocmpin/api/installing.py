"""`install` and `sync`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rocmpin.install.installer import Installer
from rocmpin.model import Report
from rocmpin.plan.here import or_this_project
from rocmpin.plan.inputs import InputFiles
from rocmpin.plan.settings import Settings, Wanted
from rocmpin.progress import Progress


def install_requirements(
    wanted: Wanted,
    settings: Settings | None = None,
    *,
    wheelhouse: Path | None = None,
    dry_run: bool = False,
    bytecode: bool = True,
    progress: Progress | None = None,
) -> Report:
    """Resolve, or take a lock as it is, and bring it into the environment: all or nothing.

    Unless it is a refusal, the result is an `InstallReport`.
    """
    progress = progress or Progress()
    if wheelhouse:
        from rocmpin.install.wheelhouse import Wheelhouse

        wanted = Wheelhouse(wheelhouse).as_source_of(wanted)
    wanted = or_this_project(wanted, progress)
    installer = Installer(InputFiles(wanted, settings), wheelhouse, progress)
    return installer.dry_run() if dry_run else installer.install(bytecode=bytecode)


def sync_lock(
    lock: str | Path,
    settings: Settings | None = None,
    *,
    extras: Sequence[str] = (),
    reinstall: bool = False,
    reinstall_packages: Sequence[str] = (),
    dry_run: bool = False,
    bytecode: bool = True,
    progress: Progress | None = None,
) -> Report:
    """Install a lock, or a wheelhouse, and remove what it lacks in the same all-or-nothing step.

    pip's own tools stay, and so does what conda installed. Unless it is a refusal, the result is an `InstallReport`.
    """
    from rocmpin.install.syncing import SyncProposal
    from rocmpin.install.wheelhouse import Wheelhouse

    wheelhouse = Path(lock) if os.path.isdir(lock) else None
    wanted = Wheelhouse(wheelhouse).as_source_of(Wanted()) if wheelhouse else Wanted(files=[lock], extras=extras)
    wanted = replace(wanted, reinstall=reinstall, reinstall_packages=reinstall_packages)
    installer = Installer(InputFiles(wanted, settings), wheelhouse, progress or Progress(), SyncProposal)
    return installer.dry_run() if dry_run else installer.install(bytecode=bytecode)
