"""The API of `cache`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rocmpin.model import Report
from rocmpin.network.cache import Cache


class _SectionUsage(NamedTuple):
    files: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class CacheReport(Report):
    """The result of `manage_cache`."""

    directory: Path
    sections: Mapping[str, _SectionUsage]
    """What each section of the cache held, before any pruning or clearing."""
    cleared: bool
    pruned: int | None = None
    """How many bytes pruning removed."""

    def _details(self) -> dict[str, Any]:
        sections = {name: usage._asdict() for name, usage in self.sections.items()}
        return {"folder": str(self.directory), "sections": sections, "cleared": self.cleared, "pruned": self.pruned}


def manage_cache(*, clear: bool, prune: bool = False) -> CacheReport:
    """Measure the cache, and empty or prune it if asked. Neither harms an environment or a running install."""
    cache = Cache()
    sections = {name: _SectionUsage(*usage) for name, usage in cache.usage().items()}
    pruned = None
    if clear:
        cache.clear()
    elif prune:
        _prune(cache)
        left = sum(size for _, size in cache.usage().values())
        pruned = max(0, sum(usage.bytes for usage in sections.values()) - left)
    return CacheReport(directory=cache.root, sections=sections, cleared=clear, pruned=pruned)


def _prune(cache: Cache) -> None:
    """Remove all that is large, except what takes no space of its own, and builds, which can take hours."""
    from rocmpin.store.wheels import prune_store

    prune_store(cache)
    cache.empty("files")
    cache.empty("partial")
    cache.empty("logs")
