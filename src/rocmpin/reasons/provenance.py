"""A build is not one that the matrix knows, or its source does not have it."""

from __future__ import annotations

from typing import NamedTuple

from rocmpin.model import MAIN_INDEX


def index_name(index: str | None) -> str:
    return "the main index" if index in (MAIN_INDEX, None) else str(index)


class NotOnIndex(NamedTuple):
    address: str
    required_by: str | None
    pruned_after_days: int | None = None

    def describe(self, subject: str) -> str:
        lacks = "does not have"
        if self.pruned_after_days:
            lacks = f"keeps builds for about {self.pruned_after_days} days, and no longer has"
        asker = f", which {self.required_by} requires" if self.required_by else ""
        return f"{index_name(self.address)} {lacks} {subject}{asker}"


class Withdrawn(NamedTuple):
    def describe(self, subject: str) -> str:
        return f"{subject}: withdrawn from the index"


class BuildNotInMatrix(NamedTuple):
    from_unknown_address: bool

    def describe(self, subject: str) -> str:
        where = " from an address that it does not know" if self.from_unknown_address else ""
        return f"the matrix has no row for {subject}{where}"


class SourceNotStated(NamedTuple):
    rocm_index: str

    def describe(self, subject: str) -> str:
        return f"{subject} is whichever build its source has, such as the one at {self.rocm_index}, and none is stated"

    @property
    def fix(self) -> str:
        return "name its source or its address, as `rocmpin lock` does"


class OnlyItsSourceTells(NamedTuple):
    rocm_index: str

    def describe(self, subject: str) -> str:
        return f"{subject} is a ROCm build only if it comes from {index_name(self.rocm_index)}, and no source is stated"

    @property
    def fix(self) -> str:
        return "take it from there by its address, as `rocmpin lock` does"


class WinsByLuck(NamedTuple):
    def describe(self, subject: str) -> str:
        return f"{subject} wins only while no other index in the file has a higher match, and only with pip"
