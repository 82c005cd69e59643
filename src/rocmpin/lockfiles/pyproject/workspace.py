"""The other files that uv reads for a project: the root of its workspace, and the uv.toml there."""

from __future__ import annotations

import glob
import os
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from rocmpin.files import TextFile, parse_toml, read_text
from rocmpin.lockfiles.damage import damage_at
from rocmpin.lockfiles.entries import Table, list_at
from rocmpin.model import Location, normalize

_PYPROJECT = "pyproject.toml"


class UvTable(NamedTuple):
    """[tool.uv], or the whole of a uv.toml."""

    file: TextFile
    table: Table


class Member(NamedTuple):
    """A project of a workspace."""

    name: str
    file: TextFile
    data: Table

    @property
    def folder(self) -> Path:
        return Path(self.file.name).parent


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
    root = UvTable(file, parse_toml(file).get("tool", {}).get("uv", {}))
    return root if member in _member_folders(root) else None


def _member_folders(root: UvTable) -> list[Path]:
    top, workspace = os.path.abspath(Path(root.file.name).parent), root.table.get("workspace", {})
    excluded = [os.path.normpath(pattern) for pattern in list_at(root.file, workspace, "exclude")]
    folders = []
    for pattern in list_at(root.file, workspace, "members"):
        for found in sorted(map(os.path.normpath, glob.glob(pattern, root_dir=top, recursive=True))):
            if not any(fnmatchcase(found, one) for one in excluded):
                folders.append(Path(os.path.normpath(os.path.join(top, found))))
    return folders


def members_of(root: UvTable) -> dict[str, Member]:
    """The projects of a workspace by name, with its root if that is one."""
    members: dict[str, Member] = {}
    for folder in (Path(root.file.name).parent, *_member_folders(root)):
        if os.path.isfile(folder / _PYPROJECT):
            file = read_text(folder / _PYPROJECT)
            data = parse_toml(file)
            with damage_at(Location(file.name)):
                if name := normalize(data.get("project", {}).get("name", "")):
                    members.setdefault(name, Member(name, file, data))
    return members


def uv_table_in(folder: Path) -> Table:
    """The [tool.uv] of the project in a folder. It is empty if there is none."""
    if not os.path.isfile(folder / _PYPROJECT):
        return {}
    table: Table = parse_toml(read_text(folder / _PYPROJECT)).get("tool", {}).get("uv", {})
    return table


def default_groups(uv: Table, groups: Collection[str], chosen: Collection[str]) -> set[str]:
    """Those of the `groups` that `default-groups` names, less any that is said to conflict with a `chosen` name."""
    stated = uv.get("default-groups", [])
    wanted, chosen = set(map(normalize, groups if stated == "all" else stated)), set(map(normalize, chosen))
    for conflict in uv.get("conflicts", ()):
        rivals = {normalize(item.get("group") or item.get("extra") or "") for item in conflict}
        if rivals & chosen:
            wanted -= rivals
    return wanted.intersection(map(normalize, groups))


def settings_of(root: UvTable) -> UvTable:
    """A uv.toml takes the place of all the settings in [tool.uv], but not of its sources, overrides or constraints."""
    path = Path(root.file.name)
    if path.name != _PYPROJECT or not os.path.isfile(path.with_name("uv.toml")):
        return root
    file = read_text(path.with_name("uv.toml"))
    return UvTable(file, parse_toml(file))
