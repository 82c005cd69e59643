"""What the resolver needs from the outside world, which it is handed and never reaches for."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from packaging.version import Version

from rocmpin.hashes import NO_HASHES, Hashes
from rocmpin.matrix import Origin
from rocmpin.model import Distribution, Reason, Requirement, SourceTree
from rocmpin.target import Target
from rocmpin.text import parse_moment


@dataclass(frozen=True)
class Artifact:
    """One file that an index offers."""

    name: str
    version: Version
    filename: str
    url: str
    index: str | None = None
    sha256: str | None = None
    size: int | None = None
    yanked: str | None = None
    """The reason, which may be empty, if it is yanked."""
    metadata: str | None = None
    """The SHA-256 of its metadata file, empty if that is not given, None if there is no such file."""
    stated: Hashes = NO_HASHES
    """What else it must match: the user's hashes, and the index's where that is no SHA-256."""
    tree: SourceTree | None = None
    uploaded: str | None = None
    """As the index wrote it."""

    @classmethod
    def of_tree(cls, name: str, version: Version, tree: SourceTree) -> Artifact:
        """The wheel that is yet to be built from it, for whichever target. Unlike an sdist, it needs no permission."""
        return cls(name, version, f"{name.replace('-', '_')}-{version}-py3-none-any.whl", tree.url, tree=tree)

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @property
    def is_read_whole(self) -> bool:
        """A wheel with no hash must be downloaded if it is chosen, so its metadata is taken from that download."""
        return self.is_wheel and not self.tree and not self.sha256 and self.metadata is None

    @property
    def day(self) -> datetime.date | None:
        """Of its upload, if the index tells."""
        moment = parse_moment(self.uploaded) if self.uploaded else None
        return moment.date() if moment else None

    def verified_against(self, hashes: Hashes) -> Artifact:
        return replace(self, stated=self.stated & hashes) if hashes else self

    @property
    def distribution(self) -> Distribution:
        return Distribution(self.name, self.version, self.index, self.url, self.sha256, self.size, tree=self.tree)


class Listing(NamedTuple):
    files: tuple[Artifact, ...] = ()
    """Those that suit the target: newest version first, and for each version the best file first."""
    skipped: Mapping[str, Reason] = {}
    """The names of other files, with why they do not."""
    fallback: Callable[[], Listing] | None = None
    """Fetches the listing of the indexes that are asked only when none of these files will do."""

    def in_turn(self) -> Iterator[Listing]:
        yield self
        if self.fallback:
            yield from self.fallback().in_turn()

    def files_in_turn(self) -> Iterator[Artifact]:
        for listing in self.in_turn():
            yield from listing.files

    def whole(self) -> Listing:
        """With all that its fallbacks have."""
        skipped = {name: why for listing in self.in_turn() for name, why in listing.skipped.items()}
        return Listing(tuple(sorted(self.files_in_turn(), key=lambda file: file.version, reverse=True)), skipped)


class Metadata(NamedTuple):
    requires: tuple[str, ...] = ()
    extras: frozenset[str] = frozenset()
    requires_python: str = ""


class Catalog(Protocol):
    def listing(self, name: str, target: Target, origin: Origin | None) -> Listing:
        """A project's files at one source, or with None at the indexes that it may come from. A tie outranks both."""

    def supplied(self, name: str, target: Target) -> Listing:
        """A project's files in the directories that the user gave with --find-links."""

    def tree(self, name: str, tree: SourceTree, target: Target) -> Artifact:
        """What a directory or a checkout holds, with the checkout pinned to a commit."""

    def metadata(self, artifact: Artifact, target: Target) -> Metadata:
        """This may build an sdist, or download a wheel that has to be hashed."""

    def stated_metadata(self, file: Artifact) -> Metadata:
        """What a file says of itself, with no code run and as little fetched as can be. An sdist may not say all."""

    def expect(self, requirement: Requirement, target: Target, origin: Origin | None, *, depth: int = 1) -> None:
        """A hint that the listing will be asked for, and the metadata of the best `depth` matches."""
