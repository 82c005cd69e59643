"""Why a file that an index lists is not one of the candidates."""

from __future__ import annotations

from typing import NamedTuple

from rocmpin.releases import Release


class ForOtherPlatform(NamedTuple):
    python: Release

    def describe(self, subject: str) -> str:
        return f"{subject} has no wheel for Python {self.python} on this platform"


class RequiresPython(NamedTuple):
    specifier: str

    def describe(self, subject: str) -> str:
        return f"{subject} requires Python {self.specifier}"


class UploadedTooLate(NamedTuple):
    def describe(self, subject: str) -> str:
        return f"{subject} was uploaded after the date of --exclude-newer"
