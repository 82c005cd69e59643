"""The other files that uv reads for a project: the root of its workspace, and the uv.toml there."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from rocmpin.files import TextFile, parse_toml, read_text
from rocmpin.lockfiles.damage import damage_at
from rocmpin.lockfiles.entries import Table
from rocmpin.model import Location, normalize

_PYPROJECT = "pyproject.toml"


class UvTable(NamedTuple):
    """[tool.uv], or the whole of a uv.toml."""

    file: TextFile
    table: Table


def workspace_root(project: UvTable) -> UvTable:
    """The project itself, unless the nearest project above it counts it as a member."""
    path = Path(os.path.abspath(project.file.name))
    if path.name != _PYPROJECT or "workspace" in project.table:
        return project
    for folder in path.parent.parents:
        if os.path.isfile(folder / _PYPROJECT):
            return _root_of(path.parent, read_text(folder / _PYPROJECT)) or project
    return project


def _root_of(member: Path, file: TextFile) -> UvTable | None:
    if "workspace" not in file.text:
        return None  # and then a fault in the file is no business of ours
    table = parse_toml(file).get("tool", {}).get("uv", {})
    workspace = table.get("workspace", {})
    relative = os.path.relpath(member, Path(file.name).parent)
    if _matches(relative, workspace.get("members", ())) and not _matches(relative, workspace.get("exclude", ())):
        return UvTable(file, table)
    return None


def member_folder(name: str, start: Path) -> Path | None:
    """The folder of the project called `name`, in the workspace that the project at `start` belongs to."""
    if not os.path.isfile(start / _PYPROJECT):
        return None
    file = read_text(start / _PYPROJECT)
    with damage_at(Location(file.name)):
        root = workspace_root(UvTable(file, parse_toml(file).get("tool", {}).get("uv", {})))
        top, workspace = Path(root.file.name).parent, root.table.get("workspace", {})
        folders = [start, top]
        for pattern in workspace.get("members", ()):
            folders += map(Path, sorted(glob.glob(os.path.join(glob.escape(str(top)), pattern))))
        for folder in folders:
            if not _matches(os.path.relpath(folder, top), workspace.get("exclude", ())) and _name_at(folder) == name:
                return folder
    return None


def _name_at(folder: Path) -> str | None:
    if not os.path.isfile(folder / _PYPROJECT):
        return None
    return normalize(parse_toml(read_text(folder / _PYPROJECT)).get("project", {}).get("name", ""))


def _matches(path: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(path, os.path.normpath(pattern)) for pattern in patterns)


def settings_of(root: UvTable) -> UvTable:
    """A uv.toml takes the place of all the settings in [tool.uv], but not of its sources, overrides or constraints."""
    path = Path(root.file.name)
    if path.name != _PYPROJECT or not os.path.isfile(path.with_name("uv.toml")):
        return root
    file = read_text(path.with_name("uv.toml"))
    return UvTable(file, parse_toml(file))
