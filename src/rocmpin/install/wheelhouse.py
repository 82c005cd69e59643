"""A folder of wheels with their lock, for a machine with no network."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rocmpin.addresses import parse_filename
from rocmpin.errors import InputError, InstallError, UsageError
from rocmpin.files import TextFile, read_text, save, sha256_of
from rocmpin.index.catalog import IndexCatalog
from rocmpin.index.downloads import LocalFile
from rocmpin.install.pips import older_pip
from rocmpin.install.transaction import check_space
from rocmpin.lockfiles.reader import header_of
from rocmpin.lockfiles.writers import WHEELHOUSE_LOCK, write_wheelhouse_lock
from rocmpin.model import Distribution, Report
from rocmpin.plan.command import CommandWriter, Invocation
from rocmpin.plan.earlier import pins_in
from rocmpin.plan.inputs import Inputs
from rocmpin.plan.lock import lock_of
from rocmpin.plan.planner import Plan, fetch_wheels
from rocmpin.plan.settings import Wanted
from rocmpin.progress import Progress
from rocmpin.wording import format_size


@dataclass(frozen=True, kw_only=True)
class DownloadReport(Report):
    wheelhouse: Path

    def _details(self) -> dict[str, Any]:
        return {"wheelhouse": str(self.wheelhouse)}


class Wheelhouse:
    def __init__(self, folder: Path) -> None:
        self._folder, self._lock_path = folder, folder / WHEELHOUSE_LOCK

    def as_source_of(self, wanted: Wanted) -> Wanted:
        """With nothing else asked for, all of its lock is wanted. Otherwise the lock limits what is."""
        if not self._lock_path.is_file():
            hint = "make a wheelhouse with `rocmpin download`"
            raise InputError(f"has no {WHEELHOUSE_LOCK}", str(self._folder), hint=hint)
        if wanted.requirements or wanted.files:
            return replace(wanted, constraint_files=[*wanted.constraint_files, self._lock_path])
        return replace(wanted, files=[self._lock_path])

    def earlier_lock(self) -> TextFile | None:
        """Refuses to replace a file of that name that is not a wheelhouse's lock."""
        if not self._lock_path.is_file():
            return None
        file = read_text(self._lock_path)
        header = header_of(file)
        if header is None or header.kind != "wheelhouse":
            raise UsageError(f"{self._lock_path} would be overwritten", hint="name another folder with -d")
        return file

    def fill(self, inputs: Inputs, catalog: IndexCatalog, plan: Plan, progress: Progress) -> DownloadReport:
        """The lock is written last, so a wheelhouse that was cut short is still the old one."""
        target = plan.request.target
        earlier = self.earlier_lock()
        wheels = self._download(catalog, plan, progress)
        # An sdist is here as the wheel that was built from it, so the lock gives that one's hash.
        dists = [replace(dist, sha256=wheel.sha256) for dist, wheel in zip(plan.dists, wheels, strict=True)]
        if pip := older_pip(catalog, target):
            wheels.append(catalog.verified_wheel(pip, target))
        command = CommandWriter(inputs, Invocation("download"), plan.request).for_header(["-d", "."])
        lock = lock_of(
            inputs.matrix, catalog.sources, plan, kind="wheelhouse", command=command, filename=WHEELHOUSE_LOCK
        )
        self._copy_in(wheels)
        text = write_wheelhouse_lock(replace(lock, dists=dists, variables={}, configured_index=None))
        save(self._lock_path, text.encode())
        self._remove_superseded(pins_in(earlier, target), wheels)
        return DownloadReport(target, tuple(dists), plan.findings, wheelhouse=self._folder)

    def _download(self, catalog: IndexCatalog, plan: Plan, progress: Progress) -> list[LocalFile]:
        size = sum(file.size or 0 for file in plan.files if not (self._folder / file.filename).exists())
        check_space(self._folder.absolute(), size)
        amount = f", {format_size(size)} or more" if size else ""
        progress.say(f"Downloading {len(plan.files)} wheels{amount}")
        return fetch_wheels(catalog, plan)

    def _copy_in(self, wheels: Sequence[LocalFile]) -> None:
        draft = self._folder / f".rocmpin-{os.getpid()}.tmp"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            for wheel in wheels:
                home = self._folder / wheel.path.name
                if not (home.is_file() and sha256_of(home) == wheel.sha256):
                    shutil.copyfile(wheel.path, draft)
                    os.replace(draft, home)
        except OSError as error:
            raise InstallError(f"{self._folder}: cannot be written: {error.strerror}") from None
        finally:
            if draft.exists():
                draft.unlink()

    def _remove_superseded(self, earlier: Mapping[str, Distribution], wheels: Sequence[LocalFile]) -> None:
        """Only wheels that the last lock listed: `pip install --find-links` could pick one over the new ones."""
        current = {wheel.path.name for wheel in wheels}
        listed = {(name, dist.version) for name, dist in earlier.items()}
        for path in self._folder.glob("*.whl"):
            if path.name not in current and parse_filename(path.name) in listed:
                path.unlink(missing_ok=True)
