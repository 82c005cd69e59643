"""The steps from a file's entry to a requirement that several formats share."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from rocmpin.addresses import filename_of, parse_filename
from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.places import find_line, key_pattern
from rocmpin.model import ANY_VERSION, Requirement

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
    """The name that the address of a wheel or an sdist gives."""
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
