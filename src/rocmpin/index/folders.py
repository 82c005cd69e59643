"""What a project's folder says without running any of its code, and whether it has changed."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement as Pep508
from packaging.version import Version

from rocmpin.errors import InputError
from rocmpin.files import parse_toml, read_text
from rocmpin.model import Requirement, normalize
from rocmpin.variables import as_literal
from rocmpin.wheels import CoreMetadata

_NEEDED_TO_RESOLVE = {"version", "dependencies", "optional-dependencies", "requires-python"}
_BUILD_OUTPUT = ("build", "dist", "target")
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


def build_requirements(folder: Path) -> list[Requirement]:
    """Faulty ones are left for pip to report."""
    requirements = []
    with contextlib.suppress(ValueError, TypeError):
        for text in _as_list(_table(folder, "build-system").get("requires", [])):
            requirements.append(Requirement.parse(text))
    return requirements


def fingerprint(folder: Path, *, editable: bool = False) -> str:
    """It changes when a build could. An editable install reads Python files where they lie, so those do not count."""
    state = hashlib.sha256()
    for path in _source_files(folder):
        if editable and not (path.name in _BUILD_FILES or path.suffix in _COMPILED):
            continue
        with contextlib.suppress(OSError):  # a dangling link
            status = path.stat()
            state.update(os.fsencode(f"{path}\0{status.st_size}\0{status.st_mtime_ns}\0"))
    return state.hexdigest()


def _source_files(root: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(root):
        folders[:] = sorted(name for name in folders if _holds_source(Path(parent, name), root))
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))


def _holds_source(folder: Path, root: Path) -> bool:
    if folder.name.startswith(".") or folder.name == "__pycache__" or folder.suffix == ".egg-info":
        return False
    if folder.parent == root and folder.name in _BUILD_OUTPUT:
        return False
    return not any(os.path.exists(folder / sign) for sign in ("pyvenv.cfg", "conda-meta"))
