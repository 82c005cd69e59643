"""What one shared object says about itself."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from rocmpin.releases import Release


class BadElf(ValueError):
    """The file starts as an ELF file does, and cannot be read as one."""


class SharedObject(NamedTuple):
    path: str
    soname: str | None = None
    needed: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    executable_stack: bool = False
    undefined: tuple[str, ...] = ()
    """The ROCm functions that it calls and does not define."""
    symbol_versions: Mapping[str, Release] = {}
    """The highest version that it needs of each kind: GLIBC, GLIBCXX, hip."""
    gfx: tuple[str, ...] = ()
    gfx_unread: bool = False
    """Some of its GPU code is in a compressed bundle that could not be read."""
    has_spirv: bool = False
    """It has portable GPU code, which the runtime compiles for whatever GPU it finds."""
    compiler_rocm: Release | None = None
    accepts: tuple[str, ...] = ()
    """The GPUs on the list of a compiler in it. That is read only from a wheel."""

    @property
    def filename(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def names(self) -> set[str]:
        """The names by which another object can need it."""
        return {self.filename, self.soname or self.filename}


def library_stem(soname: str) -> str:
    """`libamdhip64` for `libamdhip64.so.6`."""
    return soname.partition(".so")[0]


def is_library_name(path: str) -> bool:
    name = path.rpartition("/")[2]
    return name.endswith(".so") or ".so." in name
