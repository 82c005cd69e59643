"""What the shared objects of one package link, bundle and target, in ROCm's terms."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from rocmpin.elf import SharedObject
from rocmpin.matrix import Matrix
from rocmpin.matrix.rows import Vendor
from rocmpin.releases import Release
from rocmpin.rules.backends import Backend, rocm_backends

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
        self._matrix = matrix
        self._is_rocm = matrix.is_rocm_library
        self._supplied = supplied
        self._own = {name: found for found in objects for name in found.names}

    # What is loaded, where the package has a choice

    @cached_property
    def backends(self) -> list[Backend]:
        """Its alternatives for different ROCm releases, if it has any."""
        return rocm_backends(self._matrix, self.objects)

    def loaded_on(self, rocm: Release | None) -> Binaries:
        """Without the back ends for other vendors and, if a ROCm is given, without those for other releases."""
        unused = [found for found in self.objects if self._is_for_another_vendor(found)]
        if rocm and self.backends:
            best = min(self.backends, key=lambda backend: (self._misfits(backend, rocm), backend.distance_from(rocm)))
            unused += [found for backend in self.backends if backend is not best for found in backend.objects]
        return self.only([found for found in self.objects if found not in unused])

    def only(self, objects: Sequence[SharedObject]) -> Binaries:
        """Some of its objects. The libraries among the rest are still there for them."""
        return Binaries(self._matrix, objects, {*self._supplied, *self._own})

    def _misfits(self, backend: Backend, rocm: Release) -> tuple[bool, int]:
        needs, hip = self.only(backend.objects).from_host, self._matrix.hip_major(rocm)
        return hip_major_in(needs) not in (None, hip), sum(self._matrix.lacks(rocm, soname) for soname in needs)

    def _is_for_another_vendor(self, found: SharedObject) -> bool:
        """A package for one vendor has no choice, so all of it counts."""
        has_choice = len(self.platforms) + self.links_rocm > 1
        return has_choice and self._is_foreign(found)

    def _is_foreign(self, found: SharedObject) -> bool:
        """Whether the object is for another vendor's GPUs alone."""
        return any(map(self._matrix.platform_of, found.needed)) and not any(map(self._shows_rocm, found.needed))

    # Whose GPUs it is for

    @cached_property
    def needed(self) -> list[str]:
        """All that it needs and does not carry."""
        return sorted({soname for found in self.objects for soname in found.needed}.difference(self._own))

    @cached_property
    def platforms(self) -> list[Vendor]:
        """The other vendors whose libraries it needs."""
        return list(dict.fromkeys(filter(None, map(self._matrix.platform_of, self.needed))))

    def needed_of(self, platform: Vendor) -> tuple[str, ...]:
        return tuple(soname for soname in self.needed if self._matrix.platform_of(soname) is platform)

    @cached_property
    def links_rocm(self) -> bool:
        return any(map(self._shows_rocm, [*self.needed, *self._own]))

    def _shows_rocm(self, soname: str) -> bool:
        return self._is_rocm(soname) or any(soname in row.rocm_libraries for row in self._matrix.family_rows)

    def foreign_platform(self, name: str) -> Vendor | None:
        """The vendor that the package of this name is built for, if nothing in it is for ROCm."""
        platform = next(iter(self.platforms), None)
        is_excused = self.links_rocm or any(name in row.optional_in for row in self.platforms)
        return None if is_excused else platform

    # What it asks of ROCm and of the system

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
    def accepts(self) -> list[str]:
        return [gfx for found in self.objects for gfx in found.accepts]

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
