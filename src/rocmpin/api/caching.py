"""`cache`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rocmpin.index.cache import Cache
from rocmpin.model import Report


class SectionUsage(NamedTuple):
    files: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class CacheReport(Report):
    folder: Path
    sections: Mapping[str, SectionUsage]
    """What each held, before it was cleared if it was."""
    cleared: bool

    def _details(self) -> dict[str, Any]:
        sections = {name: usage._asdict() for name, usage in self.sections.items()}
        return {"folder": str(self.folder), "sections": sections, "cleared": self.cleared}


def manage_cache(*, clear: bool) -> CacheReport:
    """Measure the cache, and empty it if asked."""
    cache = Cache()
    sections = {name: SectionUsage(*usage) for name, usage in cache.usage().items()}
    if clear:
        cache.clear()
    return CacheReport(folder=cache.root, sections=sections, cleared=clear)
