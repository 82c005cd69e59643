"""Why a plan for an environment deserves a remark, or is refused."""

from __future__ import annotations

from typing import NamedTuple


class ReplacesCondas(NamedTuple):
    successor: str | None

    def describe(self, subject: str) -> str:
        return f"conda installed {subject}, and this install {_fate(self.successor)}"


class ReplacesEditable(NamedTuple):
    checkout: str
    successor: str | None

    def describe(self, subject: str) -> str:
        return f"{subject} is an editable install of {self.checkout}, and this install {_fate(self.successor)}"


def _fate(successor: str | None) -> str:
    return f"replaces it with {successor}" if successor else "removes it"
