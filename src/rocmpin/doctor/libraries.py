"""Will the dynamic loader find what the installed binaries need, and which variables would make it?"""

from __future__ import annotations

import os
import re
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rocmpin.doctor.environment import HostEnvironment, MendByHand, Remedy
from rocmpin.doctor.toolchain import is_for_nvidia_back_end
from rocmpin.host.binaries import read_binaries
from rocmpin.host.installed import Installed
from rocmpin.matrix import Part
from rocmpin.model import Finding, Severity
from rocmpin.rules import check, finding_for
from rocmpin.rules.binaries import Binaries, is_measured, news_from_binaries
from rocmpin.text import join_words, with_verb

PRELOAD = "LD_PRELOAD"
_LIBRARY_PATH = "LD_LIBRARY_PATH"

Missing = Mapping[str, str]
"""Each library that the loader would not find, with the first object that needs it."""


def missing_libraries(host: HostEnvironment, packages: Sequence[Installed]) -> dict[str, Missing]:
    """By the package's name, for those that miss any."""
    by_package = {}
    for package in packages:
        if _needs_all_its_libraries(host, package) and (missing := _missing_for(host, package)):
            by_package[package.dist.name] = missing
    return by_package


def _needs_all_its_libraries(host: HostEnvironment, package: Installed) -> bool:
    """An add-on may hold one for each back end, and load few. Its rows judge it, unless it links the host's ROCm."""
    part = host.matrix.part(package.dist.name)
    return package in host.host_linked if part is Part.EXTENSION else part is not Part.SDK


def _missing_for(host: HostEnvironment, package: Installed, also: Sequence[Path] = ()) -> Missing:
    """`also` are directories to search as if they were on the library path."""
    loaded = _sonames_in(host, [package, *_imported_before(host, package)])
    opens = _opened_later(host, package)
    missing: dict[str, str] = {}
    for path in _libraries_in_use(host, package):
        for soname, needed_by in host.loader.missing(path, also=also, loaded=loaded, opens=opens).items():
            if not is_for_nvidia_back_end(host.matrix, package, soname):
                missing.setdefault(soname, needed_by)
    return missing


def _opened_later(host: HostEnvironment, package: Installed) -> Sequence[str]:
    row = host.row_of(package)
    return row.opens if row else ()


def _libraries_in_use(host: HostEnvironment, package: Installed) -> Sequence[Path]:
    """Of an add-on that has several back ends, only the one for this ROCm."""
    if not host.matrix.is_add_on(package.dist.name):
        return package.libraries
    binaries = Binaries(host.matrix, list(filter(None, map(host.loader.read, package.libraries))))
    rocm = host.rocm.release if host.rocm else host.target.rocm
    return [Path(found.path) for found in binaries.loaded_on(rocm).objects]


def _imported_before(host: HostEnvironment, package: Installed) -> Iterator[Installed]:
    """The packages whose libraries are in the process already when this one's are loaded."""
    matrix = host.matrix
    family = matrix.family(package.dist.name)
    if family and family.has_plugins:
        return  # a plugin is opened by itself, and nothing has prepared the way
    for other in host.governed:
        part = matrix.part(other.dist.name)
        if family:
            is_its_framework = part is Part.CORE and matrix.family(other.dist.name) is family
        else:
            is_its_framework = host.preloads_runtime(other)
        if is_its_framework or part is Part.SDK:
            yield other


def _sonames_in(host: HostEnvironment, packages: Sequence[Installed]) -> set[str]:
    sonames: set[str] = set()
    for package in packages:
        for library in filter(None, map(host.loader.read, package.libraries)):
            sonames |= library.names
    return sonames


def check_libraries(host: HostEnvironment, missing: Mapping[str, Missing]) -> Iterator[Finding]:
    """A library that is only off the path needs a variable, and one that is absent may need an administrator."""
    packages = [package for package in host.governed if package.dist.name in missing]
    absent = {package.dist.name: _missing_for(host, package, also=host.library_directories) for package in packages}
    off_path = {name: missing[name].keys() - absent[name].keys() for name in absent}
    if names := [name for name in off_path if off_path[name]]:
        sonames = join_words(sorted({soname for name in names for soname in off_path[name]}))
        message = f"{with_verb(join_words(names), 'needs')} {sonames}, which ROCm has, but not on the library path"
        yield finding_for(host.matrix, "library-missing", message, packages=names)
    if names := [name for name in absent if absent[name]]:
        yield _report_absent(host, names, dict(ChainMap(*(dict(absent[name]) for name in names))))


def _report_absent(host: HostEnvironment, names: Sequence[str], absent: Missing) -> Finding:
    fault = f"{with_verb(join_words(names), 'needs')} {_by_module(absent)}, which this host lacks"
    # An add-on opens many of its modules only when they are used.
    severity = Severity.WARNING if all(map(host.matrix.is_add_on, names)) else None
    reason = MendByHand(fault, how_to_get(host, sorted(absent)))
    return finding_for(host.matrix, "library-missing", reason, packages=names, severity=severity)


def _by_module(missing: Missing) -> str:
    """Each module is named once, after the libraries that it links."""
    sonames: dict[str, list[str]] = {}
    for soname in sorted(missing):
        sonames.setdefault(missing[soname], []).append(soname)
    return join_words(f"{join_words(own)} (for {module})" for module, own in sonames.items())


def remedies(host: HostEnvironment) -> Iterator[Remedy]:
    yield from _extend_library_path(host)
    yield from _extend_preload(host)


def _extend_library_path(host: HostEnvironment) -> Iterator[Remedy]:
    """Only the directories that supply something are added: each one can hide the system's libraries."""
    current = host.machine.directories_in(_LIBRARY_PATH)
    offered = [directory for directory in host.library_directories if directory not in current]
    added: list[Path] = []
    supplied: set[str] = set()
    # One library, once found, can need another from a further directory.
    while offered and (supply := _first_supplier(offered, _missing_from_host_builds(host, added))):
        directory, sonames = supply
        offered = [other for other in offered if other != directory]
        added.append(directory)
        supplied |= sonames
    if added:
        why = f"the loader does not find {_name_a_few(supplied)} without it"
        yield Remedy(_LIBRARY_PATH, _appended(host, _LIBRARY_PATH, added), why)


def _missing_from_host_builds(host: HostEnvironment, also: Sequence[Path]) -> set[str]:
    missing: set[str] = set()
    for package in host.host_linked:
        for path in _libraries_in_use(host, package):
            missing.update(host.loader.missing(path, also=also, opens=_opened_later(host, package)))
    return missing


def _first_supplier(directories: Sequence[Path], missing: Collection[str]) -> tuple[Path, set[str]] | None:
    """The first directory that has any of the libraries, and which of them it has."""
    for directory in directories:
        if sonames := {soname for soname in missing if os.path.exists(directory / soname)}:
            return directory, sonames
    return None


def _name_a_few(sonames: Collection[str]) -> str:
    names = sorted(sonames)
    if len(names) > 3:
        names = [*names[:2], f"{len(names) - 2} more"]
    return join_words(names)


def _extend_preload(host: HostEnvironment) -> Iterator[Remedy]:
    finding = host.finding_that_needs(PRELOAD)
    if finding is None:
        return
    soname = host.remedy_for(finding)[PRELOAD]
    library = host.loader.find(soname, after=host.library_directories)
    if library and not is_preloaded(host, soname):
        # LD_PRELOAD has no quoting, so a path with a separator in it must be left to the library path.
        entry = soname if re.search(r"[\s:]", library.path) else library.path
        yield Remedy(PRELOAD, _appended(host, PRELOAD, [entry]), finding.message)


def is_preloaded(host: HostEnvironment, soname: str) -> bool:
    return soname in host.variables.get(PRELOAD, "")


def _appended(host: HostEnvironment, variable: str, entries: Sequence[str | Path]) -> str:
    """The user's own entries stay first. An empty one would mean the current directory."""
    return ":".join(filter(None, [host.variables.get(variable), *map(str, entries)]))


# Where this host's user can get a library that it lacks. That depends on how its ROCm was installed.


_BY_ANY_MEANS = "load the module that has it, or put a copy on LD_LIBRARY_PATH; failing that, have it installed"


def how_to_get(host: HostEnvironment, sonames: Sequence[str]) -> str:
    rocm, sdk = host.rocm, host.matrix.sdk
    if rocm is None or not any(map(host.matrix.is_rocm_library, sonames)):
        return _BY_ANY_MEANS
    if rocm.is_sdk and sdk:
        return f"run `rocmpin install '{sdk.package}[libraries]'`"
    if rocm.root == host.machine.path("/usr"):
        is_debian = os.path.exists(host.machine.path("/etc/debian_version"))
        return _from_debian(host, sonames) if is_debian else "install the system's packages of these libraries"
    if "LOADEDMODULES" in host.variables or "MODULEPATH" in host.variables:
        return (
            f"load the modules that have the rest of ROCm {rocm.release.series}, or another ROCm's "
            "(`module avail rocm`); if there are none, ask the cluster's administrators"
        )
    return f"install the rest of ROCm {rocm.release.series}; in AMD's repository, the package `rocm` brings all of it"


def _from_debian(host: HostEnvironment, sonames: Sequence[str]) -> str:
    rows = host.matrix.libraries
    packages = {soname: rows[soname].debian if soname in rows else None for soname in sonames}
    if unpackaged := [soname for soname in filter(host.matrix.is_rocm_library, sonames) if not packages[soname]]:
        # The rest would be installed in vain.
        return f"Debian has no package of {join_words(unpackaged)}, so take ROCm from AMD's repository or from pip"
    return f"sudo apt install {' '.join(filter(None, packages.values()))}"


# Hold the installed binaries' own headers against this host.


# For a target these are warnings, since the machine may differ from its description. Here it was looked at.
_CERTAIN_ON_A_REAL_HOST = ("glibc-too-old", "executable-stack", "hip-major")


def check_binaries(host: HostEnvironment) -> Iterator[Finding]:
    """What they show beyond `host.findings`."""
    for finding in news_from_binaries(host.matrix, [*host.findings, *_measured(host)]):
        if _is_told_already(host, finding):
            continue
        if finding.rule in _CERTAIN_ON_A_REAL_HOST and finding.severity is Severity.WARNING:
            finding = replace(finding, severity=Severity.ERROR)
        yield finding


def _measured(host: HostEnvironment) -> list[Finding]:
    target = host.runtime_target
    if host.rocm:
        # This is what they will load, even where the target names no ROCm because the host has several.
        target = replace(target, rocm=host.rocm.release)
    packages = sorted(host.importable, key=lambda package: not host.matrix.is_managed(package.dist.name))
    binaries = read_binaries(host.matrix, packages, gpu_code=bool(target.gfx))
    # Rules are waived later, once each finding has its last severity.
    waivers = replace(host.waivers, allow=frozenset())
    findings = check(host.matrix, target, [package.dist for package in packages], waivers, binaries=binaries)
    return list(filter(is_measured, findings))


def _is_told_already(host: HostEnvironment, measured: Finding) -> bool:
    return any(
        told.rule == measured.rule and measured.packages[0] in told.packages and told.severity >= measured.severity
        for told in host.findings
    )
