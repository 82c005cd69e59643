"""Look into the wheels before pip does."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from rocmpin.errors import InstallError
from rocmpin.model import Distribution
from rocmpin.wheels import BadWheel, open_wheel

# Byte for byte, compiling a source file takes about this many times as long as unpacking it.
_COMPILING = 40


class Contents(NamedTuple):
    dist: Distribution
    path: Path
    checksums: Mapping[str, int]
    size: int
    source_size: int

    def effort(self, *, bytecode: bool) -> int:
        return self.size + _COMPILING * self.source_size * bytecode


def read_contents(dist: Distribution, path: Path) -> Contents:
    """Refuses a wheel that would write outside the environment."""
    try:
        with open_wheel(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            names = [member.filename for member in archive.infolist()]
            for entry_points in (name for name in names if name.endswith(".dist-info/entry_points.txt")):
                names = names + _scripts_in(archive.read(entry_points).decode(errors="replace"))
    except BadWheel as error:
        raise InstallError(f"{path.name}: {error}") from None
    for name in names:
        if name.startswith(("/", "\\")) or ".." in re.split(r"[/\\]", name):
            raise InstallError(f"{path.name} would write outside the environment: {name}")
    source_size = sum(member.file_size for member in members if member.filename.endswith(".py"))
    checksums = {member.filename: member.CRC for member in members}
    return Contents(dist, path, checksums, sum(member.file_size for member in members), source_size)


def _scripts_in(entry_points: str) -> list[str]:
    scripts, in_scripts = [], False
    for line in map(str.strip, entry_points.splitlines()):
        if line.startswith("["):
            in_scripts = line.strip("[] ") in ("console_scripts", "gui_scripts")
        elif in_scripts and "=" in line:
            scripts.append(line.partition("=")[0].strip())
    return scripts
