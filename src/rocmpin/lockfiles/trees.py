"""Folders and checkouts, as each format writes them. Such an entry is never looked for on an index."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from rocmpin.addresses import as_url, filename_of, parse_filename
from rocmpin.lockfiles.entries import Table
from rocmpin.model import Requirement, SourceTree, TreeKind, is_commit

_REVISION_KEYS = ("resolved_reference", "commit-id", "revision", "rev", "ref", "tag", "branch")
"""The most exact first."""


def in_tree(requirement: Requirement, tree: SourceTree) -> Requirement:
    return replace(requirement, url=tree.address, index=None, tree=tree)


def at_path(requirement: Requirement, path: str, folder: Path, *, editable: bool = False) -> Requirement:
    """The path is from `folder`, and is that of a wheel, an sdist or a project's folder."""
    url = as_url(path, folder)
    if filename_of(url).endswith(".whl") or (parse_filename(filename_of(url)) and not editable):
        return replace(requirement, url=url)
    return in_tree(requirement, SourceTree(TreeKind.EDITABLE if editable else TreeKind.FOLDER, url))


def in_checkout(requirement: Requirement, repository: str, table: Table, system: str = "git") -> Requirement:
    """`table` is the one that names the repository, and may name a revision and a subfolder."""
    address = repository if repository.startswith(f"{system}+") else f"{system}+{repository}"
    revisions = [table[key] for key in _REVISION_KEYS if key in table]
    # Poetry and Pipenv take ssh's short form, user@host:path.
    tree = SourceTree.in_repository(re.sub(r"^(\w+)\+([\w.-]+@[\w.-]+):/?", r"\1+ssh://\2/", address))
    if revisions:
        tree = tree._replace(revision=revisions[0], commit=revisions[0] if is_commit(revisions[0]) else None)
    tree = tree._replace(is_tag="tag" in table, lfs=tree.lfs or table.get("lfs") is True)
    return in_subdirectory(in_tree(requirement, tree), table)


def in_subdirectory(requirement: Requirement, table: Table) -> Requirement:
    """With the `subdirectory` that the table of a checkout or a folder names, if it names one."""
    if requirement.tree is None or "subdirectory" not in table:
        return requirement
    return in_tree(requirement, requirement.tree._replace(subdirectory=os.fspath(table["subdirectory"])))


def at_stated_address(requirement: Requirement, table: Table, folder: Path) -> Requirement:
    """By the keys that the manifests of uv, Poetry, pixi and Pipenv share with pdm.lock and Pipfile.lock."""
    for system in ("git", "hg", "svn", "bzr"):
        if system in table:
            return in_checkout(requirement, table[system], table, system)
    if "url" in table:
        return replace(requirement, url=table["url"])
    if path := table.get("path") or table.get("file"):
        editable = bool(table.get("editable") or table.get("develop"))
        return in_subdirectory(at_path(requirement, path, folder, editable=editable), table)
    return requirement
