"""The renames that turn the old environment into the new one.

Whole folders move wherever they can. That is quick on a cluster file system, and it means that no
folder is ever made or removed, so that undoing the renames restores everything.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rocmpin.errors import InstallError
from rocmpin.host.installed import Installed, is_metadata_folder
from rocmpin.host.interpreter import Interpreter
from rocmpin.install.journal import WORK_FOLDER, Move
from rocmpin.install.lease import LOCK_FILE
from rocmpin.install.paths import is_folder, real, same_bytes


def check_removable(interpreter: Interpreter, removed: Sequence[Installed]) -> None:
    """Raise unless each lists its files, and all of them lie in the environment."""
    prefix = os.path.realpath(interpreter.prefix) + os.sep
    for old in removed:
        if old.record is None:
            hint = "remove it with whatever installed it, or use a new venv"
            raise InstallError(f"{old.dist} cannot be replaced: {old.info} has no RECORD of its files", hint=hint)
        for path in old.record:
            if not path.startswith(prefix):
                raise InstallError(f"{old.dist} cannot be replaced: its RECORD names {path}, outside the environment")


class Overwritten(NamedTuple):
    """A file of a package that stays, which a new one replaces with other contents."""

    owner: Installed
    path: Path


class Swap:
    def __init__(
        self, interpreter: Interpreter, removed: Sequence[Installed], kept: Sequence[Installed], spared: Collection[str]
    ) -> None:
        """`spared` are files of the removed packages that stay, because those are only being repaired."""
        self.prefix = real(interpreter.prefix)
        self.overwritten: list[Overwritten] = []
        """Filled in by `moves`."""
        self._layout = _layout_of(interpreter)
        pythons = ("bin/python", "bin/python3", f"bin/python{interpreter.version.series}")
        self._vital = {self.prefix / name for name in ("pyvenv.cfg", WORK_FOLDER, LOCK_FILE, *pythons)}
        self._owners = {path: old for old in kept for path in old.record or ()}
        self._staying = {*self._owners, *spared}
        self._leaving = self._paths_to_remove(removed)

    def moves(self, staged_prefix: Path, backup: Path) -> list[Move]:
        """Old .dist-info folders go first and new ones last, so that a package is listed only while it is whole."""
        # This comes first, because whatever is in an arrival's way must leave too.
        arrivals = list(self._arrivals(staged_prefix, self.prefix))
        arrivals.sort(key=lambda move: (is_metadata_folder(move.destination), move))
        leaving = sorted(self._leaving, key=lambda path: (not is_metadata_folder(path), path))
        backup.mkdir()
        departures = [Move(path, backup / str(number)) for number, path in enumerate(leaving)]
        return departures + arrivals

    def _paths_to_remove(self, removed: Sequence[Installed]) -> set[Path]:
        """The fewest paths that cover the old packages: a folder stands for all that is in it."""
        paths = set(filter(self._can_leave, self._recorded_paths(removed)))
        folders = {path.parent for path in paths}
        self._check_not_linked_in(folders)
        paths |= _bytecode_of(paths, folders)
        paths = self._with_emptied_folders(paths)
        return {path for path in paths if paths.isdisjoint(path.parents)}

    def _recorded_paths(self, removed: Sequence[Installed]) -> Iterator[Path]:
        """The removed packages' paths, without those that are spared or that a kept package has too."""
        for old in removed:
            if not old.linked_from:  # a checkout's metadata is part of the checkout
                yield real(old.info.parent) / old.info.name
            yield from (Path(path) for path in old.record or () if path not in self._staying)

    def _can_leave(self, path: Path) -> bool:
        if path in self._vital or not os.path.lexists(path):
            return False
        # Any other folder that a RECORD names may hold the files of others.
        return is_metadata_folder(path) or not is_folder(path)

    def _check_not_linked_in(self, folders: set[Path]) -> None:
        """A folder that has been linked in from elsewhere is not ours to empty."""
        linked = [folder for folder in folders if not real(folder).is_relative_to(self.prefix)]
        if linked:
            message = f"{min(linked)} is a link to a folder outside the environment"
            raise InstallError(message, hint="remove the link first")

    def _with_emptied_folders(self, paths: set[Path]) -> set[Path]:
        """Deepest first, so that a folder which holds only emptied folders is emptied too."""
        leaving = set(paths)
        folders = {parent for path in paths for parent in path.parents} - self._layout
        for folder in sorted(folders, key=lambda folder: -len(folder.parts)):
            if is_folder(folder) and all(path in leaving or path.name == "__pycache__" for path in folder.iterdir()):
                leaving.add(folder)
        return leaving

    def _arrivals(self, staged: Path, live: Path) -> Iterator[Move]:
        for source in staged.iterdir():
            if source.is_symlink():
                continue  # the stage's own lib64
            destination = live / source.name
            if destination in self._vital:
                raise InstallError(f"a wheel would overwrite {destination}, which the environment needs")
            if destination in self._leaving or not os.path.lexists(destination):
                yield Move(source, destination)
            elif source.is_dir() != destination.is_dir():
                raise InstallError(
                    f"{destination} is in the way: a wheel has a file where it is a folder, or the reverse"
                )
            elif source.is_dir():
                yield from self._arrivals(source, self._folder_to_merge_into(destination))
            else:
                self._make_way(source, destination)
                yield Move(source, destination)

    def _folder_to_merge_into(self, destination: Path) -> Path:
        target = real(destination)
        if not target.is_relative_to(self.prefix):
            raise InstallError(f"a wheel would write outside the environment: {destination} is a link to {target}")
        return target

    def _make_way(self, source: Path, destination: Path) -> None:
        """The file that is there goes to the backup, so that a rollback can restore it."""
        self._leaving.add(destination)
        owner = self._owners.get(str(destination))
        if owner and source.suffix != ".pyc" and not same_bytes(source, destination):
            self.overwritten.append(Overwritten(owner, destination))


def _layout_of(interpreter: Interpreter) -> set[Path]:
    """The folders that stay even when they are empty."""
    layout: set[Path] = set()
    for folder in map(real, (*interpreter.sites, interpreter.scripts)):
        layout.update([folder], folder.parents)
    return layout


def _bytecode_of(paths: set[Path], folders: set[Path]) -> set[Path]:
    """Python writes it on import, so no RECORD need list it."""
    bytecode = set()
    for folder in folders:
        if is_folder(cache := folder / "__pycache__"):
            for compiled in cache.iterdir():
                module = compiled.name.partition(".")[0]
                if folder / f"{module}.py" in paths:
                    bytecode.add(compiled)
    return bytecode
