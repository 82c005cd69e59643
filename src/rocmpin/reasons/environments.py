"""Why a plan for an environment deserves a remark, or is refused."""

from __future__ import annotations

from typing import NamedTuple

from rocmpin.wording import counted


class ReplacesCondas(NamedTuple):
    successor: str | None

    def describe(self, subject: str) -> str:
        return f"conda installed {subject}, and this install {_fate(self.successor)}"


class ReplacesEditable(NamedTuple):
    checkout: str
    successor: str | None

    def describe(self, subject: str) -> str:
        return f"{subject} is an editable install of {self.checkout}, and this install {_fate(self.successor)}"


class CannotRepair(NamedTuple):
    lost: int
    example: str

    def describe(self, subject: str) -> str:
        files = f"{counted(self.lost, 'file')}, such as {self.example}"
        return f"{subject} has lost {files}, and what it was installed from cannot be found"

    @property
    def fix(self) -> str:
        return "name its wheel or its directory in the request, or take an index's build with --reinstall-package NAME"


def _fate(successor: str | None) -> str:
    return f"replaces it with {successor}" if successor else "removes it"
