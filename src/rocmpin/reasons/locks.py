"""Why a lock fails `lock --check`."""

from __future__ import annotations

from typing import NamedTuple

from rocmpin.wording import counted


class LockMissing(NamedTuple):
    def describe(self, subject: str) -> str:
        return f"{subject} does not exist"


class LockOutdated(NamedTuple):
    changed_pins: int

    def describe(self, subject: str) -> str:
        if self.changed_pins:
            return f"{subject} is out of date: {counted(self.changed_pins, 'package')} would change"
        return f"{subject} is out of date: its versions would stay, but its header, a source or a hash would change"
