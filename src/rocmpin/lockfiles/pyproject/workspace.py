"""The other files that uv reads for a project: the root of its workspace, and the uv.toml there."""

from __future__ import annotations

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from rocmpin.files import TextFile, parse_toml, read_text
from rocmpin.lockfiles.entries import Table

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


def _matches(path: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(path, os.path.normpath(pattern)) for pattern in patterns)


def settings_of(root: UvTable) -> UvTable:
    """A uv.toml takes the place of all the settings in [tool.uv], but not of its sources, overrides or constraints."""
    path = Path(root.file.name)
    if path.name != _PYPROJECT or not os.path.isfile(path.with_name("uv.toml")):
        return root
    file = read_text(path.with_name("uv.toml"))
    return UvTable(file, parse_toml(file))
