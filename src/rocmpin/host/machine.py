"""A view of a machine's files and variables: this one's, or a copy under ROCMPIN_SYSROOT."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from rocmpin.releases import Release


class Machine:
    def __init__(self, variables: Mapping[str, str] | None = None) -> None:
        self.variables = dict(os.environ if variables is None else variables)
        self._root = Path(self.variables.get("ROCMPIN_SYSROOT") or "/")

    def with_variables(self, more: Mapping[str, str]) -> Machine:
        other = copy.copy(self)
        other.variables = {**self.variables, **more}
        return other

    def path(self, absolute: str) -> Path:
        """Where a fixed system path is. Paths in variables are taken as they stand."""
        return self._root / absolute.lstrip("/")

    def folders_in(self, variable: str) -> list[Path]:
        return [Path(part) for part in self.variables.get(variable, "").split(":") if part]

    @property
    def is_wsl(self) -> bool:
        kernel = read(self.path("/proc/sys/kernel/osrelease"))
        return os.path.exists(self.path("/dev/dxg")) or "microsoft" in kernel.lower()

    def glibc(self, reported: Release | None) -> Release | None:
        """What the interpreter reported, unless the machine is a copy with a C library of its own."""
        if self._root == Path("/"):
            return reported
        libraries = [*matches(self._root, "lib*/libc-2.*.so"), *matches(self._root, "lib*/*/libc-2.*.so")]
        if not libraries:
            return reported
        return Release.parse(libraries[0].stem.removeprefix("libc-"))


def read(path: Path, most: int = 1 << 24) -> str:
    """A file's text, or nothing if it is missing or hidden, as a device cgroup hides other jobs' GPUs."""
    try:
        with open(path, errors="replace") as stream:
            return stream.read(most)
    except (OSError, ValueError):
        return ""


def distinct_folders(folders: Iterable[Path]) -> list[Path]:
    """Each real folder once: lib64 is often a link to lib."""
    return list({os.path.realpath(folder): folder for folder in folders}.values())


def matches(folder: Path, pattern: str) -> list[Path]:
    """The matching paths in order, or none if the folder cannot be read."""
    try:
        return sorted(folder.glob(pattern))
    except OSError:
        return []
