"""What a project's folder says without running any of its code, and whether it has changed."""

from __future__ import annotations

import contextlib
import hashlib
import os
import zipfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement as Pep508
from packaging.version import Version

from rocmpin.errors import InputError
from rocmpin.files import parse_toml, read_text
from rocmpin.model import normalize
from rocmpin.variables import as_literal
from rocmpin.wheels import CoreMetadata, is_executable

_NEEDED_TO_RESOLVE = {"version", "dependencies", "optional-dependencies", "requires-python"}
_MOST_FILES = 50_000
"""A data set may lie in a project, or be linked into it, and a build is quicker than a walk through that."""
_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "CMakeLists.txt", "meson.build", "Cargo.toml")
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".cu", ".cuh", ".hip", ".pyx", ".pxd", ".rs", ".f90")


def check_is_project(folder: Path, shown: str) -> None:
    if not os.path.isdir(folder):
        raise InputError("is not a folder" if os.path.exists(folder) else "does not exist", shown)
    if not any(os.path.isfile(folder / name) for name in ("pyproject.toml", "setup.py")):
        raise InputError("has neither a pyproject.toml nor a setup.py, so it cannot be built", shown)


def _table(folder: Path, name: str) -> Mapping[str, Any]:
    path = folder / "pyproject.toml"
    table = parse_toml(read_text(path)).get(name) if path.is_file() else None
    return table if isinstance(table, dict) else {}


def static_name(folder: Path) -> str | None:
    name = _table(folder, "project").get("name")
    return normalize(name) if isinstance(name, str) else None


def static_metadata(folder: Path) -> CoreMetadata | None:
    """None if only its build can tell. That goes for a faulty table too: the back end says best what is wrong."""
    project = _table(folder, "project")
    try:
        if _NEEDED_TO_RESOLVE.intersection(project.get("dynamic", ())):
            return None
        extras = {normalize(extra): texts for extra, texts in project.get("optional-dependencies", {}).items()}
        requires = [str(Pep508(text)) for text in _as_list(project.get("dependencies", []))]
        for extra, texts in extras.items():
            requires += [_for_extra(text, extra) for text in _as_list(texts)]
        name, version = normalize(project["name"]), str(Version(project["version"]))
    except (KeyError, ValueError, TypeError, AttributeError):
        return None
    if any("{root:" in text or "${PROJECT_ROOT}" in text for text in requires):
        return None  # Hatch and PDM fill these in
    requires_python = str(project.get("requires-python", ""))
    return CoreMetadata(name, version, tuple(map(as_literal, requires)), tuple(extras), requires_python)


def _as_list(value: object) -> list[str]:
    if not isinstance(value, list):
        raise TypeError("not a list")
    return value


def _for_extra(text: str, extra: str) -> str:
    requirement = Pep508(text)
    condition = f"({requirement.marker}) and " if requirement.marker else ""
    requirement.marker = Marker(f'{condition}extra == "{extra}"')
    return str(requirement)


def fingerprint(folder: Path, *, compiled_only: bool = False) -> str | None:
    """A digest of the state of every file that a build could read. None if there are too many to look at.

    A project that is a part of a repository often reads the rest of it, so then the whole repository counts.
    With `compiled_only`, those files are left out that an editable install reads where they lie.
    """
    top = next((parent for parent in (folder, *folder.parents) if os.path.exists(parent / ".git")), folder)
    state = hashlib.sha256()
    for count, path in enumerate(_files_under(top)):
        if count == _MOST_FILES:
            return None
        if not compiled_only or path.name in _BUILD_FILES or path.suffix in _COMPILED:
            with contextlib.suppress(OSError):  # a dangling link
                status = path.stat()
                state.update(os.fsencode(f"{path}\0{status.st_size}\0{status.st_mtime_ns}\0{status.st_ctime_ns}\0"))
    return state.hexdigest()


def wheel_contents(wheel: Path) -> str:
    """The same for two builds of the same files, whenever they were made."""
    with zipfile.ZipFile(wheel) as archive:
        members = sorted(archive.infolist(), key=lambda member: member.filename)
    return str([(member.filename, member.file_size, member.CRC, is_executable(member)) for member in members])


def _files_under(top: Path) -> Iterator[Path]:
    """Links to folders are followed, each to its target once."""
    seen = set()
    for parent, folders, files in os.walk(top, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen or (parent != str(top) and _holds_no_source(parent, [*folders, *files])):
            folders.clear()
            continue
        seen.add(real)
        if os.path.basename(parent) == ".git":  # only these decide a version that is taken from git
            folders[:], files = ["refs"], ["HEAD", "packed-refs"]
        folders.sort()
        yield from (Path(parent, name) for name in sorted(files))


def _holds_no_source(folder: str, names: Collection[str]) -> bool:
    """It is an environment, a cache, or what setuptools writes at every build."""
    is_marked = any(sign in names for sign in ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"))
    return is_marked or folder.endswith(("/__pycache__", ".egg-info"))
