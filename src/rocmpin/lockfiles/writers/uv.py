"""A lock as a pyproject.toml with which uv comes to the same packages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rocmpin.lockfiles.lockedtrees import LockedTree
from rocmpin.lockfiles.writers.lock import PLATFORM_MARKER, Lock, as_toml, without_empty
from rocmpin.model import MAIN_INDEX, Distribution, Requirement

PROJECT_NAME = "rocm-environment"


def write_uv_settings(lock: Lock) -> str:
    direct = [dist for dist in lock.dists if _must_be_direct(lock, dist)]
    project = {
        "name": PROJECT_NAME,
        "version": "0",
        "requires-python": lock.requires_python,
        "dependencies": [_dependency(lock, dist) for dist in direct],
    }
    settings = {
        "environments": [PLATFORM_MARKER],
        "constraint-dependencies": [f"{dist.name}=={dist.version}" for dist in lock.dists if dist not in direct],
        "override-dependencies": _overrides(lock),
        "dependency-metadata": [_metadata(lock, dist) for dist in lock.dists if _has_stated_metadata(lock, dist)],
        **_sources_and_indexes(lock, direct),
    }
    return as_toml(lock.preamble("uv sync"), {"project": project, "tool": {"uv": without_empty(settings)}})


def _overrides(lock: Lock) -> list[str]:
    left_out = [f"{name}; sys_platform == 'never'" for name in lock.left_out]
    return [*left_out, *(_dependency(lock, dist) for dist in lock.dists if dist.name in lock.overridden)]


def _must_be_direct(lock: Lock, dist: Distribution) -> bool:
    """uv applies a source only to a direct dependency, so everything off the main index is made one."""
    has_a_source = dist.index != MAIN_INDEX or dist.name in lock.origins or dist.name in lock.tied
    return dist.requested or has_a_source or _is_added(lock, dist)


def _is_added(lock: Lock, dist: Distribution) -> bool:
    """Brought by a rule of the matrix, where no metadata would bring it."""
    for parent in lock.dists:
        if parent.name in dist.via and any(required.name == dist.name for required in parent.needs(lock.target)):
            return False
    return True


def _dependency(lock: Lock, dist: Distribution) -> str:
    """Stated metadata has no extras: what they bring is among its plain dependencies."""
    extras = frozenset() if _has_stated_metadata(lock, dist) else dist.extras
    return f"{Requirement(dist.name, extras=extras)}=={dist.version}"


def _has_stated_metadata(lock: Lock, dist: Distribution) -> bool:
    """That of an sdist is stated, so that uv neither builds it to find out nor takes the packages of every GPU."""
    return bool(lock.variables) and not dist.tree and not (dist.url or "").endswith(".whl")


def _metadata(lock: Lock, dist: Distribution) -> dict[str, Any]:
    return {"name": dist.name, "version": str(dist.version), "requires-dist": lock.dependencies_of(dist)}


def _sources_and_indexes(lock: Lock, direct: Sequence[Distribution]) -> dict[str, Any]:
    """Tie each package from elsewhere than the main index to the matrix's index for it, or else to its address."""
    sources: dict[str, Any] = {}
    indexes: dict[str, Any] = {}
    main = lock.index_url or lock.configured_index
    for dist in direct:
        if tree := lock.tree_of(dist):
            sources[dist.name] = _source_of(tree)
        elif index := _explicit_index(lock, dist):
            indexes[index["name"]] = index
            sources[dist.name] = {"index": index["name"]}
        elif dist.index != MAIN_INDEX:
            sources[dist.name] = {"url": dist.url}
        elif main and dist.name in lock.tied:
            sources[dist.name] = {"index": "main"}  # uv asks any other index that it is given before the default
    if main:
        indexes["main"] = {"name": "main", "url": main, "default": True}
    return {"sources": sources, "index": list(indexes.values())}


def _source_of(tree: LockedTree) -> dict[str, Any]:
    if checkout := tree.checkout:
        repository = checkout.address.removeprefix("git+")
        source = {"git": repository, "rev": checkout.commit, "subdirectory": checkout.subdirectory, "lfs": checkout.lfs}
        return without_empty(source)
    return {"path": tree.path, "editable": tree.editable}


def _explicit_index(lock: Lock, dist: Distribution) -> dict[str, Any] | None:
    origin = lock.origins.get(dist.name)
    if origin is None or origin.source.kind not in ("index", "listing") or not dist.index:
        return None
    index = {"name": origin.label.replace(" ", "-").replace("/", "-").lower(), "url": dist.index, "explicit": True}
    if origin.source.kind == "listing":
        index["format"] = "flat"
    return index
