"""Which of a package's shared objects are alternatives, of which a process loads only one."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rocmpin.elf import SharedObject, library_stem
from rocmpin.matrix import Matrix
from rocmpin.releases import Release

# As in libkernels_rocm64.so, libkernels_rocm714.so, rocm100/libkernels.so and rocm-7.2/libkernels.so.
_ROCM_IN_PATH = re.compile(r"(?:rocm|hip)[-_]?(1\d|[2-9])[._]?(\d{0,2})(?!\d)")


class Backend(NamedTuple):
    """The objects that a package has for one ROCm, beside others for another."""

    objects: tuple[SharedObject, ...]
    named_for: Release | None

    def distance_from(self, rocm: Release) -> tuple[bool, list[int]]:
        """The nearest at or below that release comes first, and then the nearest above it."""
        if self.named_for is None:
            return False, []
        is_later = self.named_for > rocm.series
        return is_later, [number if is_later else -number for number in self.named_for]


def rocm_backends(matrix: Matrix, objects: Sequence[SharedObject]) -> list[Backend]:
    """Empty unless there are several. Their paths give them away, or else the libraries that they need."""
    return _named_for_a_rocm(objects) or _needing_rival_libraries(matrix, objects)


def _named_for_a_rocm(objects: Sequence[SharedObject]) -> list[Backend]:
    """Only paths that differ in nothing but the release count, so that libamdhip64.so is no back end."""
    named = [(found, label) for found in objects if (label := _last(_ROCM_IN_PATH.finditer(found.path)))]
    shapes = Counter(_without(label) for _, label in named)
    by_release: dict[Release, list[SharedObject]] = {}
    for found, label in named:
        if shapes[_without(label)] > 1:
            by_release.setdefault(Release([int(label[1]), int(label[2] or 0)]), []).append(found)
    return [Backend(tuple(group), release) for release, group in sorted(by_release.items())]


def _last(labels: Iterable[re.Match[str]]) -> re.Match[str] | None:
    """The folders above an installed package may name a ROCm too."""
    return max(labels, key=re.Match.start, default=None)


def _without(label: re.Match[str]) -> str:
    return label.string[: label.start()] + label.string[label.end() :]


def _needing_rival_libraries(matrix: Matrix, objects: Sequence[SharedObject]) -> list[Backend]:
    """No ROCm has two versions of one library, so objects that need different ones are not loaded together."""
    rivals = _rival_libraries(matrix, objects)
    by_needs: dict[frozenset[str], list[SharedObject]] = {}
    for found in objects:
        if needs := frozenset(rivals.intersection(found.needed)):
            by_needs.setdefault(needs, []).append(found)
    return [Backend(tuple(group), None) for group in by_needs.values()] if len(by_needs) > 1 else []


def _rival_libraries(matrix: Matrix, objects: Sequence[SharedObject]) -> set[str]:
    """Those of the host's ROCm that are needed in more than one version."""
    own = {name for found in objects for name in found.names}
    needed = {soname for found in objects for soname in found.needed if soname in matrix.libraries} - own
    versions = Counter(map(library_stem, needed))
    return {soname for soname in needed if versions[library_stem(soname)] > 1}
