"""What became of a request that was written for NVIDIA."""

from __future__ import annotations

from typing import NamedTuple

from packaging.version import Version

from rocmpin.model import Requirement
from rocmpin.wording import join_words

_MOST_NAMED = 3


class TakenForRocm(NamedTuple):
    spellings: tuple[str, ...]
    left_out: tuple[str, ...]

    def describe(self, subject: str) -> str:
        clauses = [f"taking the ROCm build for {join_words(self.spellings)}"] if self.spellings else []
        if self.left_out:
            clauses.append(f"leaving out {_some_of(self.left_out)}, which only the CUDA build needs")
        return "; ".join(clauses)


class CudaExtrasLeftOut(NamedTuple):
    extras: tuple[str, ...]

    def describe(self, subject: str) -> str:
        return f"taking {subject} without {join_words(self.extras)}, which only an NVIDIA GPU needs"


class NeedsCudaLibraries(NamedTuple):
    libraries: tuple[str, ...]

    def describe(self, subject: str) -> str:
        return f"{subject} requires {_some_of(self.libraries)}, which an AMD GPU cannot use"


class BelowMinimum(NamedTuple):
    asker: str
    requirement: Requirement
    given: Version

    def describe(self, subject: str) -> str:
        name = self.requirement.name
        return f"{subject} requires {name}{self.requirement.specifier}, but an override gives it {name} {self.given}"


def _some_of(names: tuple[str, ...]) -> str:
    if len(names) <= _MOST_NAMED:
        return join_words(names)
    return f"{names[0]} and {len(names) - 1} other CUDA libraries"
