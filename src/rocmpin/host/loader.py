"""Follow a binary's needs in the order that glibc's loader would, without loading anything."""

from __future__ import annotations

import os
import re
import struct
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from rocmpin.binaries.reader import BadElf, read_shared_object
from rocmpin.elf import SharedObject
from rocmpin.host.machine import Machine

_DEFAULT_FOLDERS = ("/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib")
_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_CACHE_HEADER_SIZE = 48
_CACHE_ENTRY = struct.Struct("<iIIIQ")
_X86_64_LIBRARY = 0x0303
_ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")


class Loader:
    def __init__(self, machine: Machine, executable: Path | None = None) -> None:
        self.machine = machine
        self._objects: dict[Path, SharedObject | None] = {}
        main = self.read(Path(os.path.realpath(executable))) if executable else None
        self._from_executable = _folders(main, main.rpath) if main and not main.runpath else []

    def read(self, path: Path) -> SharedObject | None:
        if path not in self._objects:
            try:
                self._objects[path] = read_shared_object(path)
            except (OSError, BadElf):
                self._objects[path] = None
        return self._objects[path]

    def missing(self, binary: Path, *, also: Sequence[Path] = (), loaded: Collection[str] = ()) -> dict[str, str]:
        """Each library that is not found, with the name of the first object that needs it.

        `also` are folders taken to follow LD_LIBRARY_PATH, and `loaded` are libraries in the process already.
        """
        preloads = (
            self.find(name) for name in re.split(r"[: ]+", self.machine.variables.get("LD_PRELOAD", "")) if name
        )
        known = {*loaded, *(name for found in preloads if found for name in found.names)}
        missing: dict[str, str] = {}
        root = self.read(binary)
        waiting = deque([(root, self._from_executable)] if root else [])
        while waiting:
            current, inherited = waiting.popleft()
            # An RPATH is handed down to what the object loads. A RUNPATH is not, and switches RPATHs off.
            rpath = inherited if current.runpath else [*_folders(current, current.rpath), *inherited]
            for soname in current.needed:
                if soname in known:
                    continue
                before, after = [] if current.runpath else rpath, [*also, *_folders(current, current.runpath)]
                if found := self.find(soname, before, after):
                    known |= {soname, *found.names}
                    waiting.append((found, rpath))
                else:
                    missing.setdefault(soname, current.filename)
        return missing

    def find(self, soname: str, before: Iterable[Path] = (), after: Iterable[Path] = ()) -> SharedObject | None:
        if "/" in soname:
            return self.read(Path(soname))
        paths = [folder / soname for folder in (*before, *self.machine.folders_in("LD_LIBRARY_PATH"), *after)]
        paths += [self.machine.path(path) for path in filter(None, [self._cache.get(soname)])]
        paths += [self.machine.path(folder) / soname for folder in _DEFAULT_FOLDERS]
        return next(filter(None, map(self.read, paths)), None)

    @cached_property
    def _cache(self) -> Mapping[str, str]:
        """ld.so.cache, read here because ldconfig is not on an ordinary user's PATH."""
        try:
            data = self.machine.path("/etc/ld.so.cache").read_bytes()
            data = data[data.index(_CACHE_MAGIC) :]
            (count,) = struct.unpack_from("<I", data, len(_CACHE_MAGIC))
            entries = list(
                _CACHE_ENTRY.iter_unpack(data[_CACHE_HEADER_SIZE : _CACHE_HEADER_SIZE + count * _CACHE_ENTRY.size])
            )

            def text(offset: int) -> str:
                return os.fsdecode(data[offset : data.index(b"\0", offset)])

            return {text(name): text(path) for flags, name, path, _, _ in reversed(entries) if flags == _X86_64_LIBRARY}
        except (OSError, ValueError, struct.error):
            return {}


def _folders(found: SharedObject, entries: Iterable[str]) -> list[Path]:
    origin = os.path.dirname(found.path)
    return [Path(_ORIGIN.sub(lambda _: origin, entry)) for entry in entries]
