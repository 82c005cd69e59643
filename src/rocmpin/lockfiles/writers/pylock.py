"""A lock as pylock.toml (PEP 751)."""

from __future__ import annotations

import shlex
from typing import Any

from rocmpin.addresses import filename_of
from rocmpin.lockfiles.lockedtrees import LockedTree
from rocmpin.lockfiles.writers.lock import PLATFORM_MARKER, Lock, as_text, as_toml, without_empty
from rocmpin.model import MAIN_INDEX, Distribution


def write_pylock(lock: Lock) -> str:
    from packaging.pylock import Pylock

    document = {
        "lock-version": "1.0",
        "created-by": "rocmpin",
        "requires-python": lock.requires_python,
        "environments": [PLATFORM_MARKER],
        "packages": [_package(lock, dist) for dist in lock.dists],
        "tool": {"rocmpin": lock.header.table()},
    }
    Pylock.from_dict(document)  # raises if it breaks the standard
    file = shlex.quote(lock.filename)
    # pip still checks the hashes that there are.
    options = "--no-deps --no-require-hashes" if lock.header.trees else "--no-deps"
    preamble = lock.preamble(f"pip install {options} -r {file}", f"uv pip sync {file}")
    return as_toml(preamble, document) + as_text(lock.ending)


def _package(lock: Lock, dist: Distribution) -> dict[str, Any]:
    package: dict[str, Any] = {
        "name": dist.name,
        "version": str(dist.version),
        "index": _index_of(lock, dist),
        "dependencies": [{"name": name} for name in lock.dependencies_of(dist)],
    }
    if tree := lock.tree_of(dist):
        # The standard forbids a version here, since a tree's can change.
        return without_empty(package | {"version": None} | _source_of(tree))
    file = _file(dist)
    if file["name"].endswith(".whl"):
        package["wheels"] = [file]
    else:
        package["sdist"] = file
    if origin := lock.origins.get(dist.name):
        package["tool"] = {"rocmpin": {"source": origin.label}}
    return without_empty(package)


def _source_of(tree: LockedTree) -> dict[str, Any]:
    checkout = tree.checkout
    if checkout is None:
        return {"directory": {"path": tree.path, "editable": tree.editable}}
    vcs = {
        "type": "git",
        "url": checkout.address.removeprefix("git+"),
        "requested-revision": checkout.revision,
        "commit-id": checkout.commit,
        "subdirectory": checkout.subdirectory,
    }
    return {"vcs": without_empty(vcs)}


def _file(dist: Distribution) -> dict[str, Any]:
    file = {"name": filename_of(dist.url or ""), "url": dist.url, "size": dist.size, "hashes": {"sha256": dist.sha256}}
    return {key: value for key, value in file.items() if value is not None}


def _index_of(lock: Lock, dist: Distribution) -> str | None:
    """The standard's `index` is for a simple index only, which a flat listing is not."""
    if dist.index == MAIN_INDEX:
        return lock.index_url
    origin = lock.origins.get(dist.name)
    return dist.index if origin and origin.source.kind == "index" else None
