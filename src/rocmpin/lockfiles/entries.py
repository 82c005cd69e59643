"""Helpers that several formats share for turning a file's entry into a `Requirement`."""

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
from rocmpin.files import TextFile, parse_toml, read_text
from rocmpin.lockfiles.locations import find_line, key_pattern
from rocmpin.model import ANY_VERSION, Requirement, SourceTree, TreeKind, is_commit, normalize
from rocmpin.urls import as_url, filename_of, parse_filename

_LEADING_NAME = re.compile(r"\s*([\w.-]*)")

Table = Mapping[str, Any]
"""A table of TOML, JSON or YAML as it was loaded, with nothing checked."""
_REPOSITORY_ARCHIVE = re.compile(r"https?://[^/]+/[^/]+/[^/]+/(?:-/)?archive/(?!.*\.whl)")
_REVISION_KEYS = ("resolved_reference", "commit-id", "revision", "rev", "ref", "tag", "branch")
"""The keys that can name a VCS revision, the most exact first."""
_ASKED_FOR_KEYS = ("reference", "requested-revision", "ref")
"""The keys with which a lock gives the branch or tag that its commit was taken for."""


class Edge(NamedTuple):
    """One package's dependency on another, by name."""

    parent: str
    child: str


def exact_specifier(version: str | Version | None) -> SpecifierSet:
    """Return the specifier `==version`. A version that is not PEP 440, such as one of conda's, allows any."""
    try:
        return SpecifierSet(f"=={version}") if version else ANY_VERSION
    except InvalidSpecifier:
        return ANY_VERSION


def as_list(value: Any) -> list[Any]:
    """Return the values of a key that takes either one value or a list of them."""
    return value if isinstance(value, list) else [value]


def list_at(file: TextFile, table: Table, key: str) -> list[Any]:
    """Return the list under a key, and refuse any other value. A string would be read as one item for each letter."""
    value = table.get(key, [])
    if not isinstance(value, list):
        raise InputError(f"{key} must be a list", *find_line(file, key_pattern(key)))
    return value


def as_table(dependency: Any) -> Table:
    """Return a dependency as a table. Poetry and pixi take `name = "1.0"` as short for `name = { version = "1.0" }`."""
    return dependency if isinstance(dependency, dict) else {"version": dependency}


def project_of_file(url: str) -> str | None:
    """Return the project's name in the URL of a wheel or an sdist, or None if the URL does not tell it."""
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
    return [_with_parents(requirement, parents.get(requirement.name)) for requirement in requirements]


def _with_parents(requirement: Requirement, parents: list[str] | None) -> Requirement:
    return replace(requirement, via=tuple(dict.fromkeys(parents))) if parents else requirement


# Source trees: directories and VCS checkouts, which are never looked for on an index


def in_tree(requirement: Requirement, tree: SourceTree) -> Requirement:
    """Return the requirement with this source tree as its source."""
    return replace(requirement, url=tree.base_url, index=None, tree=tree)


def at_path(requirement: Requirement, path: str, directory: Path, *, editable: bool = False) -> Requirement:
    """Return the requirement with a wheel, an sdist or a project's directory as its source.

    `path` is relative to `directory`.
    """
    url = as_url(path, directory)
    if filename_of(url).endswith(".whl") or (parse_filename(filename_of(url)) and not editable):
        return replace(requirement, url=url)
    return in_tree(requirement, SourceTree(TreeKind.EDITABLE if editable else TreeKind.DIRECTORY, url))


def in_checkout(requirement: Requirement, repository: str, table: Table, vcs: str = "git") -> Requirement:
    """Return the requirement with a VCS checkout as its source.

    `table` is the one that names the repository, and may name a revision and a subdirectory.
    """
    url = repository if repository.startswith(f"{vcs}+") else f"{vcs}+{repository}"
    revisions = [table[key] for key in _REVISION_KEYS if key in table]
    # Poetry and Pipenv take ssh's short form, user@host:path.
    tree = SourceTree.in_repository(re.sub(r"^(\w+)\+([\w.-]+@[\w.-]+):/?", r"\1+ssh://\2/", url))
    if revisions:
        tree = tree._replace(revision=revisions[0], commit=revisions[0] if is_commit(revisions[0]) else None)
    if tree.commit and (asked := next((table[key] for key in _ASKED_FOR_KEYS if key in table), None)):
        tree = tree._replace(revision=None if asked == "HEAD" else asked)
    tree = tree._replace(is_tag="tag" in table, lfs=tree.lfs or table.get("lfs") is True)
    return in_subdirectory(in_tree(requirement, tree), table)


def in_subdirectory(requirement: Requirement, table: Table) -> Requirement:
    """Return the requirement with the `subdirectory` of its source tree, if the table names one."""
    if requirement.tree is None or "subdirectory" not in table:
        return requirement
    return in_tree(requirement, requirement.tree._replace(subdirectory=os.fspath(table["subdirectory"])))


def at_stated_url(requirement: Requirement, table: Table, directory: Path) -> Requirement:
    """Return the requirement with the VCS, URL or path that the table gives as its source, if any.

    The manifests of uv, Poetry, pixi and Pipenv share these keys with pdm.lock and Pipfile.lock.
    """
    for vcs in ("git", "hg", "svn", "bzr"):
        if vcs in table:
            return in_checkout(requirement, table[vcs], table, vcs)
    if "url" in table:
        return replace(requirement, url=table["url"])
    if path := table.get("path") or table.get("file"):
        editable = bool(table.get("editable") or table.get("develop"))
        return in_subdirectory(at_path(requirement, path, directory, editable=editable), table)
    return requirement


# Flat locks: poetry.lock and pdm.lock list packages, with no entry for the project


def name_in(requirement: str) -> str:
    """Return a requirement's normalized name. The rest need not be PEP 508: Poetry writes `torch (>=2,<3)`."""
    found = _LEADING_NAME.match(requirement)
    return normalize(found[1]) if found else ""


def one_of_each(requirements: Sequence[Requirement]) -> list[Requirement]:
    """Keep one entry for each name, where an old lock does not tell them apart: the one for ROCm, or else the last."""
    kept = {requirement.name: requirement for requirement in sorted(requirements, key=_mentions_rocm)}
    return [requirement for requirement in requirements if kept[requirement.name] is requirement]


def _mentions_rocm(requirement: Requirement) -> bool:
    return "rocm" in f"{requirement.specifier} {requirement.index} {requirement.url}"


def pyproject_beside(lock: TextFile) -> TextFile | None:
    path = Path(lock.name).with_name("pyproject.toml")
    return read_text(path) if path.is_file() else None


def requested_beside(lock: TextFile) -> set[str]:
    """Return the names that the pyproject.toml beside a lock asks for, which the lock itself does not tell."""
    file = pyproject_beside(lock)
    if file is None:
        return set()
    data = parse_toml(file)
    project, poetry = data.get("project", {}), data.get("tool", {}).get("poetry", {})
    requirements = [*project.get("dependencies", ()), *poetry.get("dependencies", ())]
    for extra in project.get("optional-dependencies", {}).values():
        requirements += extra
    return set(map(name_in, requirements))
