"""Look into the wheels before pip does."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

from rocmpin.errors import InstallError
from rocmpin.model import Distribution
from rocmpin.wheels import BadWheel, open_wheel

# Byte for byte, compiling a source file takes about this many times as long as unpacking it.
_COMPILING = 40


class Contents(NamedTuple):
    dist: Distribution
    path: Path
    checksums: Mapping[str, int]
    """The CRC of each file, by its name in the archive."""
    size: int
    """Unpacked, in bytes."""
    source_size: int
    """The part of `size` that is Python source, and may be compiled."""

    def effort(self, *, bytecode: bool) -> int:
        """How long it takes to install, in units of unpacking one byte."""
        return self.size + _COMPILING * self.source_size if bytecode else self.size

    def disk_space(self, *, bytecode: bool) -> int:
        """Bytecode is about as large as its source."""
        return self.size + self.source_size if bytecode else self.size


def read_contents(dist: Distribution, path: Path) -> Contents:
    """Refuses a wheel that would write outside the environment."""
    try:
        with open_wheel(path) as archive:
            _check_paths(archive, path.name)
            files = [member for member in archive.infolist() if not member.is_dir()]
    except BadWheel as error:
        raise InstallError(f"{path.name}: {error}") from None
    return Contents(
        dist,
        path,
        checksums={file.filename: file.CRC for file in files},
        size=sum(file.file_size for file in files),
        source_size=sum(file.file_size for file in files if file.filename.endswith(".py")),
    )


def _check_paths(archive: ZipFile, wheel_name: str) -> None:
    """The names of its scripts count too, as pip makes a file for each."""
    names = archive.namelist()
    for member in archive.namelist():
        if member.endswith(".dist-info/entry_points.txt"):
            names += _scripts_in(archive.read(member).decode(errors="replace"))
    for name in names:
        if name.startswith(("/", "\\")) or ".." in re.split(r"[/\\]", name):
            raise InstallError(f"{wheel_name} would write outside the environment: {name}")


def _scripts_in(entry_points: str) -> list[str]:
    scripts, in_scripts = [], False
    for line in map(str.strip, entry_points.splitlines()):
        if line.startswith("["):
            in_scripts = line.strip("[] ") in ("console_scripts", "gui_scripts")
        elif in_scripts and "=" in line:
            scripts.append(line.partition("=")[0].strip())
    return scripts
