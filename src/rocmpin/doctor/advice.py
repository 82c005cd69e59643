"""The two kinds of advice that the checks share: a variable to set, and a fix that is up to the user."""

from __future__ import annotations

from typing import NamedTuple


class Remedy(NamedTuple):
    """A variable that `env` prints and `run` sets."""

    variable: str
    value: str
    """The whole value, with what was there before."""
    why: str


class MendByHand(NamedTuple):
    """The reason for a finding that the command in its rule's fix would not mend on this host."""

    fault: str
    fix: str

    def describe(self, subject: str) -> str:
        return self.fault
