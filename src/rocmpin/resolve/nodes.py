"""What resolvelib moves about: wants, and the four kinds of choice that can meet them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from rocmpin.matrix import Origin
from rocmpin.model import Distribution, Finding, Requirement
from rocmpin.resolve.catalog import Artifact
from rocmpin.resolve.options import Option


@dataclass(eq=False)
class Package:
    key: str
    dist: Distribution
    artifact: Artifact | None = None
    """Filled in late for a build that the matrix names, so that a refusal needs no network."""
    present: bool = False
    """Installed or locked already, so there is no file to find."""


@dataclass(eq=False)
class WithExtras:
    key: str
    base: Package
    extras: frozenset[str]


@dataclass(eq=False)
class SetChoice:
    """The virtual package through which the members of a family agree."""

    key: str
    option: Option


@dataclass(eq=False)
class Switch:
    """The virtual package of a rule about two packages: one needs it on, the other off.

    Unlike a dependency between the two, it brings in neither.
    """

    key: str
    on: bool


Choice = Package | WithExtras | SetChoice | Switch


@dataclass(eq=False)
class Want:
    key: str
    accepts: Callable[[Choice], bool]
    need: Requirement | None = None
    """As it was written, if anyone wrote it."""
    origin: Origin | None = None
    """The only source that may supply it."""
    obstacle: Finding | None = None
    """Why it can never be met."""


def impossible(finding: Finding) -> Want:
    return Want(f"<{finding.message}>", lambda _: False, obstacle=finding)


def package_of(choice: Choice | None) -> Package | None:
    if isinstance(choice, WithExtras):
        return choice.base
    return choice if isinstance(choice, Package) else None


def set_key(family: str) -> str:
    return f"<{family} set>"


def switch_key(rule_id: str) -> str:
    return f"<rule {rule_id}>"
