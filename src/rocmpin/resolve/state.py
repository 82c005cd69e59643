"""The state of a search: all that it is given besides the user's request."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rocmpin.matrix import Family, Origin
from rocmpin.model import Distribution, Requirement
from rocmpin.resolve.eras import Holds
from rocmpin.resolve.listed_sets import Members


class Facts(NamedTuple):
    """What earlier searches for the same request have shown. Each of these shows only in a whole answer."""

    absent: frozenset[str] = frozenset()
    """Packages that a rule's `unless` names, and that the request does not bring."""
    original_requirements: tuple[Requirement, ...] = ()
    """What libraries require of a family that a bare `--override` has unpinned. Its set stays near to these."""
    families: tuple[Family, ...] = ()
    """The families that the request reaches through a library. Their sets are then decided first."""
    heed_soft_rules: bool = True
    """Whether rules of severity `unknown` steer too. They do until one stands in the way of every answer."""
    clashes: tuple[tuple[Members, ...], ...] = ()
    """Sets of different families that cannot be there together."""
    protected: frozenset[str] = frozenset()
    """Installed packages that nobody asked for and that must keep working."""
    reached: frozenset[str] = frozenset()
    """The packages that the request itself leads to."""
    extras: Mapping[str, frozenset[str]] = {}
    """The extras of installed packages that are in use, and that an answer would have broken."""
    searches: int = 0
    """How many searches it took to learn these."""


class Unlisted(NamedTuple):
    """Builds that the sources offer beyond the matrix's rows."""

    sets: tuple[Members, ...] = ()
    add_ons: tuple[tuple[str, Origin], ...] = ()
    """Each add-on's name, with a place that has builds of it."""

    def joined(self, other: Unlisted) -> Unlisted:
        return Unlisted((*self.sets, *other.sets), (*self.add_ons, *other.add_ons))


@dataclass(frozen=True)
class SearchState:
    """What the resolver has learnt, has chosen and is trying. The first search starts with none of it."""

    facts: Facts = field(default_factory=Facts)

    # Choices, which the resolver makes in turn until one gives an answer.
    stack: Mapping[str, Distribution] | None = None
    """By slot, an add-on that brings its own framework and the builds that it pins. None until one is reached."""
    unlisted: Unlisted = field(default_factory=Unlisted)
    """Empty until the listed builds have been refused."""

    # Restrictions, which an improvement tries.
    minimums_kept: frozenset[str] = frozenset()
    """The packages whose minimum versions hold, whatever an override says."""
    holds: Holds | None = None
    """The order for the releases of libraries that are held back to their framework's time."""

    def without_facts(self) -> SearchState:
        """The state to start again from. What was learnt under one choice or restriction may not hold under another."""
        return replace(self, facts=Facts())


INITIAL = SearchState()
