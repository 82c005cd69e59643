"""Which indexes a package may come from, and in what order they are asked.

pip pools all its indexes. uv, Poetry, PDM, pixi and Pipenv each have a way of their own, and all come down to a
`Routing`. An index is an address, or `MAIN_INDEX`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property

from rocmpin.model import MAIN_INDEX

Tier = tuple[str, ...]
"""Indexes that are pooled: the best version wins, and of two equal files the one from the earlier index."""


def one_by_one(indexes: Iterable[str]) -> tuple[Tier, ...]:
    return tuple((index,) for index in dict.fromkeys(indexes))


def pooled(indexes: Iterable[str]) -> tuple[Tier, ...]:
    return (tuple(dict.fromkeys(indexes)),)


@dataclass(frozen=True)
class Routing:
    tiers: tuple[Tier, ...] | None = None
    """Each is asked only if no version from those before it will do. None leaves the matter to pip's options."""
    first_index_wins: bool = False
    """The first tier that has the project at all is the only one that counts."""
    ties: Mapping[str, Tier] = field(default_factory=dict)
    """The only indexes that a name, or a pattern of names, may come from."""
    bans: Mapping[str, Tier] = field(default_factory=dict)
    """The indexes that a name or a pattern may not come from, unless it is tied to them."""
    flat: frozenset[str] = frozenset()
    """The indexes that list every project's files on one page."""

    @property
    def shared(self) -> list[str]:
        """The indexes that any package may come from, in order."""
        return [index for tier in self.tiers or () for index in tier]

    @property
    def tied(self) -> list[str]:
        """The indexes that something is tied to."""
        return list(dict.fromkeys(index for indexes in self.ties.values() for index in indexes))

    @property
    def has_own_indexes(self) -> bool:
        """Whether it says more of untied packages than that they come from the main index."""
        return self.tiers is not None and (self.shared != [MAIN_INDEX] or bool(self.bans))

    def tied_to(self, name: str) -> Tier:
        indexes = [*self.ties.get(name, ()), *_matching(self._pattern_ties, name)]
        return tuple(dict.fromkeys(indexes))

    def tiers_for(self, name: str, pool: Tier) -> tuple[Tier, ...]:
        """`pool` is what pip would ask."""
        tiers = (pool,) if self.tiers is None else self.tiers
        if tied := self.tied_to(name):
            return one_by_one(tied) if len(tiers) > 1 else (tied,)
        banned = _matching(self.bans, name)
        allowed = (tuple(index for index in tier if index not in banned) for tier in tiers)
        return tuple(tier for tier in allowed if tier)

    @cached_property
    def _pattern_ties(self) -> dict[str, Tier]:
        """Kept apart, since a lock ties thousands of plain names."""
        return {key: indexes for key, indexes in self.ties.items() if not set(key).isdisjoint("*?[")}


PIPS_WAY = Routing()


def _matching(table: Mapping[str, Tier], name: str) -> list[str]:
    return [index for pattern, indexes in table.items() if fnmatchcase(name, pattern) for index in indexes]
