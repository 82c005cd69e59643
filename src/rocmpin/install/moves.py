"""The renames that turn the old environment into the new one.

Whole folders move wherever they can. That is quick on a cluster file system, and it means that no
folder is ever made or removed, so that undoing the renames restores everything.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from rocmpin.errors import InstallError
from rocmpin.host.installed import Installed
from rocmpin.host.interpreter import Interpreter
from rocmpin.install.journal import WORK_FOLDER, Move
from rocmpin.install.lease import LOCK_FILE


def check_removable(interpreter: Interpreter, removed: Sequence[Installed]) -> None:
    prefix = os.path.realpath(interpreter.prefix) + os.sep
    for old in removed:
        if old.record is None:
            hint = "remove it with whatever installed it, or use a new venv"
            raise InstallError(f"{old.dist} cannot be replaced: {old.info} has no RECORD of its files", hint=hint)
        if outside := next((path for path in old.record if not path.startswith(prefix)), None):
            raise InstallError(f"{old.dist} cannot be replaced: its RECORD names {outside}, outside the environment")


class Swap:
    def __init__(self, interpreter: Interpreter, removed: Sequence[Installed], kept: Sequence[Installed]) -> None:
        self.prefix = Path(os.path.realpath(interpreter.prefix))
        layout = [Path(os.path.realpath(folder)) for folder in (*interpreter.sites, interpreter.scripts)]
        self._layout = {*layout, *(parent for folder in layout for parent in folder.parents)}
        self._vital = {
            self.prefix / name for name in ("pyvenv.cfg", WORK_FOLDER, LOCK_FILE, "bin/python", "bin/python3")
        }
        self._vital.add(self.prefix / f"bin/python{interpreter.version.series}")
        self._owners = {path: old for old in kept for path in old.record or ()}
        self._leaving = self._paths_of(removed)
        self.overwritten: list[tuple[Installed, Path]] = []
        """Files of packages that stay, which the new ones replace with other contents."""

    def _paths_of(self, removed: Sequence[Installed]) -> set[Path]:
        paths = {Path(os.path.realpath(old.info)) for old in removed}
        paths |= {Path(path) for old in removed for path in old.record or () if path not in self._owners}
        paths = {
            path
            for path in paths - self._vital
            if os.path.lexists(path) and (path.suffix == ".dist-info" or not _is_folder(path))
        }
        folders = {path.parent for path in paths}
        # A folder that has been linked in from elsewhere is not ours to empty.
        linked = {folder for folder in folders if not Path(os.path.realpath(folder)).is_relative_to(self.prefix)}
        if linked:
            raise InstallError(
                f"{min(linked)} is a link to a folder outside the environment", hint="remove the link first"
            )
        for folder in folders:
            if _is_folder(cache := folder / "__pycache__"):
                paths |= {pyc for pyc in cache.iterdir() if folder / f"{pyc.name.partition('.')[0]}.py" in paths}
        folders = {parent for path in paths for parent in path.parents} - self._layout
        for folder in sorted(folders, key=lambda folder: -len(folder.parts)):
            if _is_folder(folder) and all(path in paths or path.name == "__pycache__" for path in folder.iterdir()):
                paths.add(folder)
        return {path for path in paths if paths.isdisjoint(path.parents)}

    def moves(self, staged_prefix: Path, backup: Path) -> list[Move]:
        """Old .dist-info folders go first and new ones last, so that a package is listed only while it is whole."""
        arriving = list(self._arrivals(staged_prefix, self.prefix))
        leaving = sorted(self._leaving, key=lambda path: (path.suffix != ".dist-info", path))
        backup.mkdir()
        departures = [(path, backup / str(number)) for number, path in enumerate(leaving)]
        return departures + sorted(arriving, key=lambda move: (move[1].suffix == ".dist-info", move))

    def _arrivals(self, staged: Path, live: Path) -> Iterator[Move]:
        for source in staged.iterdir():
            destination = live / source.name
            if source.is_symlink():
                continue  # the stage's own lib64
            if destination in self._vital:
                raise InstallError(f"a wheel would overwrite {destination}, which the environment needs")
            if destination in self._leaving or not os.path.lexists(destination):
                yield source, destination
            elif source.is_dir() != destination.is_dir():
                raise InstallError(
                    f"{destination} is in the way: a wheel has a file where it is a folder, or the reverse"
                )
            elif source.is_dir():
                real = Path(os.path.realpath(destination))
                if not real.is_relative_to(self.prefix):
                    raise InstallError(
                        f"a wheel would write outside the environment: {destination} is a link to {real}"
                    )
                yield from self._arrivals(source, real)
            else:
                owner = self._owners.get(str(destination))
                if owner and source.suffix != ".pyc" and not _same_bytes(source, destination):
                    self.overwritten.append((owner, destination))
                self._leaving.add(destination)
                yield source, destination


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _same_bytes(first: Path, second: Path) -> bool:
    import filecmp

    return second.exists() and filecmp.cmp(first, second, shallow=False)
