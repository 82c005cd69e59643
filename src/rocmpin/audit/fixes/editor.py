"""What the search for a fix asks of a format."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Protocol

from rocmpin.audit.fixes.changes import Change
from rocmpin.errors import InstallError
from rocmpin.files import TextFile, read_text, save
from rocmpin.lockfiles.document import Document
from rocmpin.platforms import Platform, names_rocm, platform_of_last


class EditedFile(NamedTuple):
    before: TextFile
    after: TextFile
    install_options: tuple[str, ...] = ()
    """What pip must be given from now on, as the format has no place for it."""


def write_all(files: Sequence[EditedFile]) -> None:
    """Write every file of a fix. If one cannot be written, those before it are put back."""
    with ExitStack() as undo:
        for before, after, _ in files:
            if read_text(before.name).raw != before.raw:
                raise InstallError(f"{before.name}: has changed since it was read", hint="run the command again")
            _write(after)
            undo.callback(_write, before)
        undo.pop_all()


def _write(file: TextFile) -> None:
    save(Path(file.name), file.encode(file.raw))


class CannotEdit(Exception):
    """The file cannot take one of the changes. The message tells the user why."""


class UnsureEdit(CannotEdit):
    """The change is the right one, and only writing it is unsafe. That is no reason to try another release."""


class Editor(Protocol):
    def apply(self, changes: Sequence[Change]) -> Sequence[EditedFile]:
        """The texts after these changes. Each call starts from the originals, and none writes. Raises `CannotEdit`."""


def check_uses_indexes(document: Document) -> None:
    """With `--no-index` the installer ignores a new index, and the files that it is given may lack a new pin."""
    if document.no_index:
        raise CannotEdit("it installs with --no-index, so the new wheels must first be put where it looks")


def check_not_shared(file: TextFile) -> None:
    """An included file is given ROCm builds only if its path or its text says that it is for ROCm."""
    path = os.path.relpath(file.name)
    if platform_of_last(path.split(os.sep)) is not Platform.ROCM and not names_rocm(file.text):
        raise CannotEdit(f"it belongs in {path}, which other platforms may use too")
