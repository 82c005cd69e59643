"""Find the ROCm installs of a machine, with no root and no GPU, and say how each is known."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from rocmpin.host.machine import Machine, matches, read
from rocmpin.matrix import Matrix
from rocmpin.releases import Release

_LIBRARY_FOLDERS = ("lib", "lib64", "lib/x86_64-linux-gnu", "lib/rocm_sysdeps/lib")
_LLD_FOLDERS = ("llvm", "lib/llvm", "lib64/rocm/llvm", ".")
_ROOT_VARIABLES = (
    "ROCM_PATH",
    "CRAY_ROCM_PREFIX",
    "CRAY_ROCM_DIR",
    "ROCM_HOME",
    "ROCM_ROOT",
    "EBROOTROCM",
    "EBROOTHIP",
)
_THREE_NUMBERS = re.compile(r"(\d{1,3})\.(\d{1,3})(?:\.(\d{1,3})(?!\d))?")


class Reading(NamedTuple):
    release: Release
    source: str
    from_hip: bool = False
    """Only HIP's version was found, and the ROCm series follows from it."""


class RocmInstall(NamedTuple):
    root: Path | None
    found_by: str
    readings: tuple[Reading, ...]
    """The most trusted first."""
    is_default: bool = True
    """Something points at it, rather than its just being one of several."""

    @property
    def release(self) -> Release:
        return self.readings[0].release

    @property
    def library_folders(self) -> list[Path]:
        roots = [self.root] if self.root else []
        if self.root and self.root.name.startswith("_rocm_sdk"):
            roots += matches(self.root.parent, "_rocm_sdk_libraries*")
        return [root / name for root in roots for name in _LIBRARY_FOLDERS if os.path.isdir(root / name)]

    @property
    def lld(self) -> Path | None:
        paths = [self.root / folder / "bin/ld.lld" for folder in _LLD_FOLDERS] if self.root else []
        return next((path for path in paths if os.path.isfile(path)), None)

    def __str__(self) -> str:
        reading = self.readings[0]
        how = f"only HIP's version, from {reading.source}" if reading.from_hip else f"from {reading.source}"
        return f"ROCm {self.release}{f' at {self.root}' if self.root else ''} ({self.found_by}; {how})"


def find_rocm(matrix: Matrix, machine: Machine, sdk: tuple[Version, Path] | None = None) -> list[RocmInstall]:
    """Every install, the one that programs would use first. `sdk` is rocm-sdk-core's version and site-packages."""
    installs = []
    if sdk:
        reading = Reading(Release((*sdk[0].release, 0)[:3]), "the version of rocm-sdk-core")
        installs.append(RocmInstall(sdk[1] / "_rocm_sdk_core", "the environment's pip SDK", (reading,)))
    seen = set()
    for root, found_by, is_default in _roots(machine):
        if os.path.isdir(root / "core/.info") and not os.path.exists(root / ".info"):
            root /= "core"  # TheRock's packages link everything but .info into /opt/rocm
        real = Path(os.path.realpath(root))
        if real not in seen:
            seen.add(real)
            readings = [*_readings(matrix, machine, root, real), *_module_version(machine, found_by)]
            if readings:
                installs.append(
                    RocmInstall(root, found_by, tuple(sorted(readings, key=lambda r: r.from_hip)), is_default)
                )
    if not any(install.found_by.startswith(("ROCM_PATH", "CRAY")) for install in installs):
        stated = [RocmInstall(None, "a Cray module", (reading,)) for reading in _module_version(machine, "CRAY")]
        installs[bool(sdk) : bool(sdk)] = stated
    return installs


def _roots(machine: Machine) -> Iterator[tuple[Path, str, bool]]:
    variables = machine.variables
    easybuild = sorted(name for name in variables if name.startswith("EBROOTROCM"))
    for name in (*_ROOT_VARIABLES, *easybuild, "HIP_PATH"):
        if variables.get(name):
            yield Path(variables[name]), name, True
    for folder in machine.folders_in("LD_LIBRARY_PATH"):
        if matches(folder, "libamdhip64.so*"):
            yield folder.parent.parent if folder.name.startswith("x86_64") else folder.parent, "LD_LIBRARY_PATH", True
    yield machine.path("/opt/rocm"), "the usual place", True
    for folder in machine.folders_in("PATH"):
        if os.path.exists(folder / "hipconfig") and folder.parent != machine.path("/usr") and str(folder) != "/bin":
            yield folder.parent, "hipconfig on PATH", True
    others = [*matches(machine.path("/opt/rocm"), "core-*"), *matches(machine.path("/opt"), "rocm-*")]
    for root in sorted(others, key=lambda path: [int(part) for part in re.findall(r"\d+", path.name)], reverse=True):
        yield root, "a versioned folder", False
    if variables.get("CONDA_PREFIX"):
        yield Path(variables["CONDA_PREFIX"]), "CONDA_PREFIX", True
    yield machine.path("/usr"), "the distribution's packages", True


def _module_version(machine: Machine, found_by: str) -> list[Reading]:
    release = _release_in(machine.variables.get("CRAY_ROCM_VERSION", ""))
    return [Reading(release, "CRAY_ROCM_VERSION")] if release and found_by.startswith(("ROCM_PATH", "CRAY")) else []


def _release_in(text: str) -> Release | None:
    found = _THREE_NUMBERS.search(text[:200])
    return Release(int(part) for part in found.groups() if part) if found else None


def _macros(text: str, prefix: str, parts: Iterable[str]) -> Release | None:
    found = [re.search(rf"{prefix}_{part}[ \t=]+(\d{{1,3}})\b", text) for part in parts]
    return Release(int(match[1]) for match in found if match) if all(found) else None


def _readings(matrix: Matrix, machine: Machine, root: Path, real: Path) -> Iterator[Reading]:
    for name in (".info/version", ".info/version-rocm", ".info/version-dev"):
        if release := _release_in(read(root / name)):
            yield Reading(release, name)
    for name in ("include/rocm-core/rocm_version.h", "include/rocm/rocm_version.h"):
        if release := _macros(read(root / name), "ROCM_VERSION", ("MAJOR", "MINOR", "PATCH")):
            yield Reading(release, name)
    for record in (
        *matches(root, "conda-meta/hip-runtime-amd-[0-9]*.json"),
        *matches(root, "conda-meta/rocm-core-[0-9]*.json"),
    ):
        if release := _release_in(record.name):
            yield Reading(release, f"conda-meta/{record.name}")
    for library in _libraries(root, "librocm-core.so.1.0.*"):
        if release := _packed(library.name.rpartition(".")[2]):
            yield Reading(release, library.name)
    yield from _from_hip(matrix, machine, root, real)


def _libraries(root: Path, pattern: str) -> list[Path]:
    return [path for folder in _LIBRARY_FOLDERS for path in matches(root / folder, pattern)]


def _packed(number: str) -> Release | None:
    """70204 is 7.2.4."""
    return (
        Release((int(number[:-4]), int(number[-4:-2]), int(number[-2:]))) if re.fullmatch(r"\d{5,6}", number) else None
    )


def _from_hip(matrix: Matrix, machine: Machine, root: Path, real: Path) -> Iterator[Reading]:
    """HIP's version is not ROCm's: its third number is a build's, and ROCm 10 has HIP 7."""
    found: list[tuple[Release, str, str]] = []
    for library in _libraries(root, "libamdhip64.so.*.*"):
        if numbers := re.match(r"libamdhip64\.so\.(\d{1,3})\.(\d{1,3})\.?(\d*)", library.name):
            found.append((Release((int(numbers[1]), int(numbers[2]))), library.name, numbers[3]))
    found = sorted(found, reverse=True)[:1]  # ROCm 6 may keep a libamdhip64.so.5 too
    for name in ("share/hip/version", "bin/.hipVersion", "include/hip/hip_version.h"):
        if hip := _macros(read(root / name), "HIP_VERSION", ("MAJOR", "MINOR")):
            found.append((hip, name, ""))
    for hip, source, third in found:
        series = next((row.series for row in matrix.series.values() if row.hip == hip), hip)
        named = _release_in(real.name) if re.match(r"(rocm|hip|core)-\d|\d", real.name) else None
        packaged = _debian_version(machine) if root == machine.path("/usr") else None
        clues = ((_packed(third), source), (packaged, "dpkg's status file"), (named, f"{source} and the folder's name"))
        exact = [Reading(release, how) for release, how in clues if release and release.series == series]
        yield exact[0] if exact else Reading(series, source, from_hip=True)


def _debian_version(machine: Machine) -> Release | None:
    status = read(machine.path("/var/lib/dpkg/status"))
    found = re.search(r"^Package: libamdhip64-\d+\n(?:.+\n)*?Version: (\S+)", status, re.MULTILINE)
    return _release_in(found[1]) if found else None
