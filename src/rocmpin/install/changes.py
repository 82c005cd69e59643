"""The difference between a solution and an environment. pip and uv would take any build of the right version."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from rocmpin.host.installed import Installed
from rocmpin.matrix import Matrix
from rocmpin.model import Distribution


class Repair(NamedTuple):
    """An installed package that is to get back the files that it has lost."""

    package: Installed
    lost: frozenset[str]


class Changes(NamedTuple):
    add: list[Distribution]
    remove: list[Installed]
    keep: list[Installed]
    repairs: Sequence[Repair] = ()
    """Each of these packages is in both `add` and `remove`."""

    @property
    def any(self) -> bool:
        return bool(self.add or self.remove)

    @property
    def repaired(self) -> list[Installed]:
        return [repair.package for repair in self.repairs]

    def with_repairs(self, repairs: Sequence[Repair], wanted: Sequence[Distribution]) -> Changes:
        """Replace these packages too, which were to be kept, with their namesakes in `wanted`."""
        repaired = [repair.package for repair in repairs]
        names = {dist.name for dist in self.add} | {old.dist.name for old in repaired}
        keep = [old for old in self.keep if old not in repaired]
        return Changes([dist for dist in wanted if dist.name in names], [*self.remove, *repaired], keep, repairs)


def compare(
    matrix: Matrix,
    wanted: Sequence[Distribution],
    installed: Sequence[Installed],
    remaining: Collection[str],
    is_same_build: Callable[[Installed, Distribution], bool],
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
        return is_same_build(old, by_name[name])

    keep = list(filter(stays, installed))
    remove = [old for old in installed if old not in keep]
    kept = {old.dist.name for old in keep}
    return Changes([dist for dist in wanted if dist.name not in kept], remove, keep)
