"""What the shared objects of one package link, bundle and target, in ROCm's terms."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence

from rocmpin.elf import SharedObject
from rocmpin.matrix import Matrix
from rocmpin.releases import Release

_HIP = re.compile(r"libamdhip64\.so\.(\d+)")
_MAY_BRING_HIP = re.compile(r"hip|roc|torch|nccl")
_MATCHES_NOTHING = "(?!)"


def rocm_symbols(matrix: Matrix) -> re.Pattern[str]:
    """What the names of ROCm's functions look like."""
    patterns = dict.fromkeys(library.symbols for library in matrix.libraries.values() if library.symbols)
    return re.compile("|".join(patterns) or _MATCHES_NOTHING)


def hip_major_in(sonames: Iterable[str]) -> int | None:
    return max((int(found[1]) for soname in sonames if (found := _HIP.match(soname))), default=None)


class Binaries:
    """The shared objects of one package."""

    def __init__(self, matrix: Matrix, objects: Sequence[SharedObject], supplied: Collection[str] = ()) -> None:
        """`supplied` holds the libraries that other packages of the set bring."""
        self.objects = objects
        self._is_rocm = matrix.is_rocm_library
        self._supplied = supplied
        self._own = {name: found for found in objects for name in found.names}

    @property
    def bundled(self) -> list[str]:
        """The ROCm libraries that it carries."""
        carried = [found for found in self.objects if any(map(self._is_rocm, found.names))]
        return sorted({found.soname or found.filename for found in carried})

    @property
    def from_host(self) -> list[str]:
        """The ROCm libraries that it needs and that nothing in the set brings."""
        needed = {soname for found in self.objects for soname in found.needed if self._is_rocm(soname)}
        return sorted(needed.difference(self._own, self._supplied))

    @property
    def gfx(self) -> list[str]:
        return sorted({gfx for found in self.objects for gfx in found.gfx})

    @property
    def gfx_unread(self) -> bool:
        """Some GPU code could not be read, so `gfx` may be short."""
        return any(found.gfx_unread for found in self.objects)

    @property
    def has_spirv(self) -> bool:
        return any(found.has_spirv for found in self.objects)

    @property
    def compiler_rocm(self) -> Release | None:
        return max(filter(None, (found.compiler_rocm for found in self.objects)), default=None)

    def highest(self, kind: str) -> Release | None:
        """The newest version of GLIBC, GLIBCXX or hip that any of its imports asks for."""
        return max(filter(None, (found.symbol_versions.get(kind) for found in self.objects)), default=None)

    @property
    def unlinked(self) -> list[SharedObject]:
        """Modules that call ROCm and need none of its libraries.

        Many call HIP without naming it and get it through a math library, which works; so any ROCm
        library clears a module, as does one from another package, which may bring HIP along.
        """
        return [found for found in self.objects if found.undefined and not self._reaches_rocm(found, set())]

    def _reaches_rocm(self, found: SharedObject, seen: set[str]) -> bool:
        for soname in found.needed:
            if self._is_rocm(soname) or _MAY_BRING_HIP.search(soname):
                return True
            if soname in self._own and soname not in seen and self._reaches_rocm(self._own[soname], seen | {soname}):
                return True
        return False
