"""The difference between a plan and an environment. pip and uv would take any build of the right version."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from rocmpin.host.installed import Installed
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
    plan: Sequence[Distribution],
    installed: Sequence[Installed],
    remaining: Collection[str],
    is_same_build: Callable[[Installed, Distribution], bool],
) -> Changes:
    """`remaining` names everything that is to be there afterwards."""
    planned = {dist.name: dist for dist in plan}
    slots = [matrix.slot(old.dist.name) for old in installed]
    remove: list[Installed] = []
    keep: list[Installed] = []
    for old in installed:
        name = old.dist.name
        if name not in planned:
            stays = name in remaining
        else:
            # With a rival for its folder, or a second .dist-info, its files are no longer all its own.
            stays = (
                old.dist.version == planned[name].version
                and slots.count(matrix.slot(name)) == 1
                and is_same_build(old, planned[name])
                and not (matrix.role(name) and old.damaged_files())
            )
        (keep if stays else remove).append(old)
    kept = {old.dist.name for old in keep}
    return Changes([dist for dist in plan if dist.name not in kept], remove, keep)
