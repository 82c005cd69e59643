"""How a new lock's pins differ from those of the one before."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from packaging.version import Version

from rocmpin.model import Distribution

Pins = Mapping[str, Version | None]
"""A folder or a checkout has no version in a lock."""


class Moved(NamedTuple):
    name: str
    old: Version
    new: Version


class Differences(NamedTuple):
    added: Pins
    dropped: Pins
    moved: Sequence[Moved]

    @classmethod
    def between(cls, earlier: Pins, dists: Sequence[Distribution]) -> Differences:
        now = {dist.name: dist.version for dist in dists}
        moved = []
        for name, new in now.items():
            old = earlier.get(name)
            if old and new and old != new:
                moved.append(Moved(name, old, new))
        added = {name: version for name, version in now.items() if name not in earlier}
        dropped = {name: version for name, version in earlier.items() if name not in now}
        return cls(added, dropped, moved)

    @property
    def names(self) -> list[str]:
        return sorted([*self.added, *self.dropped, *(pin.name for pin in self.moved)])

    def to_json(self) -> dict[str, Any]:
        return {
            "added": _listed(self.added),
            "dropped": _listed(self.dropped),
            "moved": [{"name": pin.name, "from": str(pin.old), "to": str(pin.new)} for pin in self.moved],
        }


def _listed(pins: Pins) -> list[dict[str, str | None]]:
    return [{"name": name, "version": str(version) if version else None} for name, version in pins.items()]
