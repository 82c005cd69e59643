"""The steps from a file's entry to a requirement that several formats share."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.locations import find_line, key_pattern
from rocmpin.model import ANY_VERSION, Requirement, SourceTree, TreeKind, is_commit
from rocmpin.urls import as_url, filename_of, parse_filename

# The steps from a file's entry to a requirement that several formats share.


Table = Mapping[str, Any]
"""A table of TOML, JSON or YAML as it was loaded, with nothing checked."""
_REPOSITORY_ARCHIVE = re.compile(r"https?://[^/]+/[^/]+/[^/]+/(?:-/)?archive/(?!.*\.whl)")


class Edge(NamedTuple):
    """One package's dependency on another, by name."""

    parent: str
    child: str


def exactly(version: str | Version | None) -> SpecifierSet:
    """A version from before PEP 440, or from conda, is as good as none."""
    try:
        return SpecifierSet(f"=={version}") if version else ANY_VERSION
    except InvalidSpecifier:
        return ANY_VERSION


def as_list(value: Any) -> list[Any]:
    """For a key that takes either one value or a list of them."""
    return value if isinstance(value, list) else [value]


def list_at(file: TextFile, table: Table, key: str) -> list[Any]:
    """For a key that takes only a list. A text in its place would be read as one item for each letter."""
    value = table.get(key, [])
    if not isinstance(value, list):
        raise InputError(f"{key} must be a list", *find_line(file, key_pattern(key)))
    return value


def as_table(dependency: Any) -> Table:
    """Poetry and pixi take `name = "1.0"` as short for `name = { version = "1.0" }`."""
    return dependency if isinstance(dependency, dict) else {"version": dependency}


def project_of_file(url: str) -> str | None:
    """The name that the URL of a wheel or an sdist gives."""
    if _REPOSITORY_ARCHIVE.match(url):
        return None  # it is named after a tag, and JAX's `jaxlib-v0.4.23.tar.gz` holds jax
    parsed = parse_filename(filename_of(url))
    if parsed is None:
        return None
    name, _version = parsed
    return name


def with_via(
    requirements: Sequence[Requirement], edges: Iterable[Edge], requested: Collection[str] = ()
) -> list[Requirement]:
    """Fill in `via`. It stays empty for what was `requested`, even if another package needs that too."""
    present = {requirement.name for requirement in requirements}
    parents: dict[str, list[str]] = {}
    for parent, child in edges:
        if parent in present and parent != child and child not in requested:
            parents.setdefault(child, []).append(parent)
    return [_via(requirement, parents.get(requirement.name)) for requirement in requirements]


def _via(requirement: Requirement, parents: list[str] | None) -> Requirement:
    return replace(requirement, via=tuple(dict.fromkeys(parents))) if parents else requirement


# Directories and checkouts, as each format writes them. Such an entry is never looked for on an index.


_REVISION_KEYS = ("resolved_reference", "commit-id", "revision", "rev", "ref", "tag", "branch")
"""The most exact first."""


def in_tree(requirement: Requirement, tree: SourceTree) -> Requirement:
    return replace(requirement, url=tree.base_url, index=None, tree=tree)


def at_path(requirement: Requirement, path: str, directory: Path, *, editable: bool = False) -> Requirement:
    """The path is from `directory`, and is that of a wheel, an sdist or a project's directory."""
    url = as_url(path, directory)
    if filename_of(url).endswith(".whl") or (parse_filename(filename_of(url)) and not editable):
        return replace(requirement, url=url)
    return in_tree(requirement, SourceTree(TreeKind.EDITABLE if editable else TreeKind.DIRECTORY, url))


def in_checkout(requirement: Requirement, repository: str, table: Table, system: str = "git") -> Requirement:
    """`table` is the one that names the repository, and may name a revision and a subdirectory."""
    url = repository if repository.startswith(f"{system}+") else f"{system}+{repository}"
    revisions = [table[key] for key in _REVISION_KEYS if key in table]
    # Poetry and Pipenv take ssh's short form, user@host:path.
    tree = SourceTree.in_repository(re.sub(r"^(\w+)\+([\w.-]+@[\w.-]+):/?", r"\1+ssh://\2/", url))
    if revisions:
        tree = tree._replace(revision=revisions[0], commit=revisions[0] if is_commit(revisions[0]) else None)
    tree = tree._replace(is_tag="tag" in table, lfs=tree.lfs or table.get("lfs") is True)
    return in_subdirectory(in_tree(requirement, tree), table)


def in_subdirectory(requirement: Requirement, table: Table) -> Requirement:
    """With the `subdirectory` that the table of a checkout or a directory names, if it names one."""
    if requirement.tree is None or "subdirectory" not in table:
        return requirement
    return in_tree(requirement, requirement.tree._replace(subdirectory=os.fspath(table["subdirectory"])))


def at_stated_url(requirement: Requirement, table: Table, directory: Path) -> Requirement:
    """By the keys that the manifests of uv, Poetry, pixi and Pipenv share with pdm.lock and Pipfile.lock."""
    for system in ("git", "hg", "svn", "bzr"):
        if system in table:
            return in_checkout(requirement, table[system], table, system)
    if "url" in table:
        return replace(requirement, url=table["url"])
    if path := table.get("path") or table.get("file"):
        editable = bool(table.get("editable") or table.get("develop"))
        return in_subdirectory(at_path(requirement, path, directory, editable=editable), table)
    return requirement
