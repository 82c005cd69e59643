"""A build does not get the ROCm libraries that it needs."""

from __future__ import annotations

import datetime
from typing import NamedTuple

from rocmpin.model import Distribution
from rocmpin.releases import Release, Span
from rocmpin.wording import join_words


class RocmNotInMatrix(NamedTuple):
    rocm: Release
    matrix_date: datetime.date

    def describe(self, subject: str) -> str:
        return f"the matrix of {self.matrix_date} has no row for ROCm {self.rocm}"


class LinksOtherHip(NamedTuple):
    linked: int
    rocm: Release
    hip: int

    def describe(self, subject: str) -> str:
        return (
            f"{subject} cannot load on ROCm {self.rocm}, which has HIP {self.hip}: "
            f"libamdhip64.so.{self.linked} is needed"
        )


class LibrariesAbsent(NamedTuple):
    sonames: tuple[str, ...]
    rocm: Release

    def describe(self, subject: str) -> str:
        return f"{subject} cannot load on ROCm {self.rocm}, which lacks {join_words(self.sonames)}"


class BuiltForNewerRocm(NamedTuple):
    built_for: Release
    rocm: Release

    def describe(self, subject: str) -> str:
        return f"ROCm {self.rocm} is older than the {self.built_for} that {subject} was built against"


class UntestedOnRocm(NamedTuple):
    rocm: Release
    known_on: str
    """The releases that it is stated to fit, or else was built for. Empty if neither is known."""

    def describe(self, subject: str) -> str:
        known = f", only on {self.known_on}" if self.known_on else ""
        return f"nothing is known of {subject} on ROCm {self.rocm}{known}"


class OutsideDriverWindow(NamedTuple):
    brought: Release
    host: Release
    window: Span

    def describe(self, subject: str) -> str:
        return (
            f"{subject} brings ROCm {self.brought}, and the driver that came with ROCm {self.host} "
            f"serves only {self.window}"
        )


class BringsOtherMajor(NamedTuple):
    brought: Release
    host: Release

    def describe(self, subject: str) -> str:
        return f"{subject} brings ROCm {self.brought} to a host with ROCm {self.host}"


class CarriesOtherHip(NamedTuple):
    carried: int
    rocm: Release
    hip: int
    required_by: Distribution | None = None

    def describe(self, subject: str) -> str:
        who = f"{self.required_by} requires {subject}, which" if self.required_by else subject
        return (
            f"{who} carries the ROCm {self.carried} runtime (libamdhip64.so.{self.carried}); "
            f"ROCm {self.rocm} has HIP {self.hip}"
        )


class MixedSdks(NamedTuple):
    others: tuple[Distribution, ...]

    def describe(self, subject: str) -> str:
        return f"{subject} and {join_words(self.others)} are parts of different SDKs"


class BuiltForOtherSdk(NamedTuple):
    built_for: Release
    present: Distribution

    def describe(self, subject: str) -> str:
        return f"{subject} was built for the ROCm {self.built_for} SDK, not for {self.present}"


class TwoHipsInOneProcess(NamedTuple):
    bundled: int
    other: Distribution
    loaded: int

    def describe(self, subject: str) -> str:
        return (
            f"{subject} bundles HIP {self.bundled} and {self.other} loads HIP {self.loaded}: "
            "they cannot share a process"
        )


class TwoRocmsInOneProcess(NamedTuple):
    bundled: Release
    other: Distribution
    loaded: Release

    def describe(self, subject: str) -> str:
        return (
            f"{subject} bundles ROCm {self.bundled} and {self.other} loads {self.loaded}; the first one imported wins"
        )
