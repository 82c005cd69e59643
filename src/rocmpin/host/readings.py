"""Which ROCm release a folder holds. No one file says so in every kind of install, so there are several readings."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from rocmpin.host.machine import Machine, matches, read
from rocmpin.matrix import Matrix
from rocmpin.releases import Release

LIBRARY_FOLDERS = ("lib", "lib64", "lib/x86_64-linux-gnu", "lib/rocm_sysdeps/lib")
_VERSION_FILES = (".info/version", ".info/version-rocm", ".info/version-dev")
_VERSION_HEADERS = ("include/rocm-core/rocm_version.h", "include/rocm/rocm_version.h")
_CONDA_RECORDS = ("conda-meta/hip-runtime-amd-[0-9]*.json", "conda-meta/rocm-core-[0-9]*.json")
_HIP_VERSION_FILES = ("share/hip/version", "bin/.hipVersion", "include/hip/hip_version.h")
_HIP_LIBRARY = re.compile(r"libamdhip64\.so\.(\d{1,3})\.(\d{1,3})\.?(\d*)")
_VERSIONED_FOLDER = re.compile(r"(rocm|hip|core)-\d|\d")
_THREE_NUMBERS = re.compile(r"(\d{1,3})\.(\d{1,3})(?:\.(\d{1,3})(?!\d))?")


class Reading(NamedTuple):
    release: Release
    source: str
    from_hip: bool = False
    """Only HIP's version was found, and the ROCm series follows from it."""


class _HipVersion(NamedTuple):
    """HIP's version is not ROCm's: its third number is a build's, and ROCm 10 has HIP 7."""

    series: Release
    source: str
    third_number: str = ""


def readings_of(matrix: Matrix, machine: Machine, root: Path) -> list[Reading]:
    """All that the files under `root` say, the most trusted first."""
    readings = [Reading(release, source) for release, source in _stated_releases(root) if release]
    return readings + [_reading_from_hip(matrix, machine, root, hip) for hip in _hip_versions(root)]


def release_in(text: str) -> Release | None:
    """The first release number near the start of the text."""
    found = _THREE_NUMBERS.search(text[:200])
    if found is None:
        return None
    return Release(int(part) for part in found.groups() if part)


def _stated_releases(root: Path) -> Iterator[tuple[Release | None, str]]:
    """Each place that may state ROCm's own version, with what it does state."""
    for name in _VERSION_FILES:
        yield release_in(read(root / name)), name
    for name in _VERSION_HEADERS:
        yield _from_macros(read(root / name), "ROCM_VERSION", ("MAJOR", "MINOR", "PATCH")), name
    for pattern in _CONDA_RECORDS:
        for record in matches(root, pattern):
            yield release_in(record.name), f"conda-meta/{record.name}"
    for library in _libraries(root, "librocm-core.so.1.0.*"):
        yield _unpack(library.name.rpartition(".")[2]), library.name


def _hip_versions(root: Path) -> Iterator[_HipVersion]:
    from_libraries = []
    for library in _libraries(root, "libamdhip64.so.*.*"):
        if numbers := _HIP_LIBRARY.match(library.name):
            major, minor, third = numbers.groups()
            from_libraries.append(_HipVersion(Release((int(major), int(minor))), library.name, third))
    if from_libraries:
        yield max(from_libraries)  # ROCm 6 may keep a libamdhip64.so.5 too
    for name in _HIP_VERSION_FILES:
        if series := _from_macros(read(root / name), "HIP_VERSION", ("MAJOR", "MINOR")):
            yield _HipVersion(series, name)


def _reading_from_hip(matrix: Matrix, machine: Machine, root: Path, hip: _HipVersion) -> Reading:
    """HIP gives the series. A weaker clue may add the patch release, if it is of that series."""
    series = _rocm_series(matrix, hip.series)
    for release, source in _patch_clues(machine, root, hip):
        if release and release.series == series:
            return Reading(release, source)
    return Reading(series, hip.source, from_hip=True)


def _rocm_series(matrix: Matrix, hip: Release) -> Release:
    for row in matrix.series.values():
        if row.hip == hip:
            return row.series
    return hip  # the two have mostly had the same number


def _patch_clues(machine: Machine, root: Path, hip: _HipVersion) -> Iterator[tuple[Release | None, str]]:
    yield _unpack(hip.third_number), hip.source
    if root == machine.path("/usr"):
        yield _debian_version(machine), "dpkg's status file"
    folder_name = Path(os.path.realpath(root)).name
    if _VERSIONED_FOLDER.match(folder_name):
        yield release_in(folder_name), f"{hip.source} and the folder's name"


def _debian_version(machine: Machine) -> Release | None:
    status = read(machine.path("/var/lib/dpkg/status"))
    found = re.search(r"^Package: libamdhip64-\d+\n(?:.+\n)*?Version: (\S+)", status, re.MULTILINE)
    return release_in(found[1]) if found else None


def _from_macros(text: str, prefix: str, parts: Iterable[str]) -> Release | None:
    """From lines such as `#define ROCM_VERSION_MAJOR 6` or `HIP_VERSION_MAJOR=6`."""
    numbers = []
    for part in parts:
        found = re.search(rf"{prefix}_{part}[ \t=]+(\d{{1,3}})\b", text)
        if found is None:
            return None
        numbers.append(int(found[1]))
    return Release(numbers)


def _unpack(number: str) -> Release | None:
    """70204 is 7.2.4."""
    if not re.fullmatch(r"\d{5,6}", number):
        return None
    return Release((int(number[:-4]), int(number[-4:-2]), int(number[-2:])))


def _libraries(root: Path, pattern: str) -> list[Path]:
    return [path for folder in LIBRARY_FOLDERS for path in matches(root / folder, pattern)]
