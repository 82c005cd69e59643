"""The difference between a solution and an environment. pip and uv would take any build of the right version."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from rocmpin.host.installed import Installed, is_wsl_repair
from rocmpin.matrix import Matrix
from rocmpin.model import Distribution


class Changes(NamedTuple):
    add: list[Distribution]
    remove: list[Installed]
    keep: list[Installed]

    @property
    def any(self) -> bool:
        return bool(self.add or self.remove)


def compare(
    matrix: Matrix,
    wanted: Sequence[Distribution],
    installed: Sequence[Installed],
    remaining: Collection[str],
    is_same_build: Callable[[Installed, Distribution], bool],
    *,
    on_wsl: bool = False,
) -> Changes:
    """`remaining` names everything that is to be there afterwards."""
    by_name = {dist.name: dist for dist in wanted}
    in_slot = Counter(matrix.slot(old.dist.name) for old in installed)

    def stays(old: Installed) -> bool:
        name = old.dist.name
        if name not in by_name:
            return name in remaining
        # With a rival for its folder, or a second .dist-info, its files are no longer all its own.
        if old.dist.version != by_name[name].version or in_slot[matrix.slot(name)] > 1:
            return False
        return is_same_build(old, by_name[name]) and _is_whole(matrix, old, on_wsl=on_wsl)

    keep = list(filter(stays, installed))
    remove = [old for old in installed if old not in keep]
    kept = {old.dist.name for old in keep}
    return Changes([dist for dist in wanted if dist.name not in kept], remove, keep)


def _is_whole(matrix: Matrix, package: Installed, *, on_wsl: bool) -> bool:
    """Only the packages with GPU code are worth looking at file by file."""
    damaged = package.damaged_files() if matrix.role(package.dist.name) else []
    return all(on_wsl and is_wsl_repair(path) for path in damaged)
