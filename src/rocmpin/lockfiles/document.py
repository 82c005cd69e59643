"""What any dependency file comes down to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rocmpin.lockfiles.header import Header
from rocmpin.lockfiles.selection import Selection
from rocmpin.model import Location, Requirement
from rocmpin.target import Target

__all__ = ["Document", "Selection"]


@dataclass(frozen=True)
class Document:
    """A dependency file as it reads for one `Selection`, whatever its format."""

    name: str
    format: str
    target: Target
    """The one that it was read for, with the file's own Python if none was given."""
    requirements: Sequence[Requirement]
    closed: bool = False
    """It lists everything that would be installed, as a lock does."""
    constraints: Sequence[Requirement] = ()
    index_url: str | None = None
    extra_index_urls: Sequence[str] = ()
    find_links: Sequence[str] = ()
    fallback_index_urls: Sequence[str] = ()
    """Looked in only for what the others lack."""
    routes: Sequence[tuple[str, str]] = ()
    """Patterns of names that come from one index alone, dependencies included."""
    resets_indexes: bool = False
    """It has an `--index-url`, at which pip forgets the extra indexes of its settings and of earlier files."""
    trusted_hosts: Sequence[str] = ()
    no_index: bool = False
    pre: bool = False
    first_index_wins: bool = False
    """uv's and Poetry's way with several indexes. pip's is to pool them."""
    left_out: frozenset[str] = frozenset()
    unpinnable: Sequence[tuple[str, Location]] = ()
    """Checkouts and folders, which have no file to hash."""
    chosen: Sequence[str] = ()
    """The extras, groups or environment that were read."""
    header: Header | None = None
    remake: str = ""
    """The command that makes the file again, if a tool wrote it."""
    line_waivers: Mapping[Location, frozenset[str]] = field(default_factory=dict)

    @property
    def is_lock(self) -> bool:
        """It lists everything, and pins each by hash."""
        if not self.closed:
            return False
        if self.header and self.header.kind == "lock":
            return True
        return all(map(_is_pinned_by_hash, self.requirements))


def _is_pinned_by_hash(requirement: Requirement) -> bool:
    if requirement.url:
        return bool(requirement.all_hashes)
    return bool(requirement.hashes and requirement.pin)
