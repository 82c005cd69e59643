"""The catalog, through which the resolver learns of indexes and files, and the values that it gives."""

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
from rocmpin.urls import parse_filename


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
    """The reason for which it is yanked, which may be empty. None if it is not yanked."""
    metadata: str | None = None
    """The SHA-256 of its metadata file, empty if that is not given, None if there is no such file."""
    stated: Hashes = NO_HASHES
    """The other hashes that it is expected to have: the user's, and the index's where that is no SHA-256."""
    tree: SourceTree | None = None
    uploaded: str | None = None
    """The time of its upload, as the index wrote it. For a VCS checkout, it is the time of the commit."""

    @classmethod
    def of_tree(cls, name: str, version: Version, tree: SourceTree) -> Artifact:
        """The wheel that is yet to be built from a source tree, for any target.

        Unlike an sdist, it needs no permission.
        """
        return cls(name, version, f"{name.replace('-', '_')}-{version}-py3-none-any.whl", tree.url, tree=tree)

    @property
    def is_source(self) -> bool:
        """Whether it has to be built: it is an sdist or a source tree."""
        return self.tree is not None or not self.is_wheel

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @property
    def day(self) -> datetime.date | None:
        """The day of its upload, if the index tells."""
        moment = parse_moment(self.uploaded) if self.uploaded else None
        return moment.date() if moment else None

    def verified_against(self, hashes: Hashes) -> Artifact:
        """Return the same file, expected to have these hashes too."""
        return replace(self, stated=self.stated & hashes) if hashes else self

    @property
    def distribution(self) -> Distribution:
        return Distribution(self.name, self.version, self.index, self.url, self.sha256, self.size, tree=self.tree)


class Listing(NamedTuple):
    """The files that some indexes have of one project."""

    files: tuple[Artifact, ...] = ()
    """The files that suit the target: newest version first, and for each version the best file first."""
    skipped: Mapping[str, Reason] = {}
    """The names of the other files, each with why it does not suit."""
    fallback: Callable[[], Listing] | None = None
    """A function that fetches the listing of the indexes that are asked only when none of these files will do."""

    def in_turn(self) -> Iterator[Listing]:
        """Yield this listing and then its fallbacks, each fetched only when it is reached."""
        yield self
        if self.fallback:
            yield from self.fallback().in_turn()

    def files_in_turn(self) -> Iterator[Artifact]:
        for listing in self.in_turn():
            yield from listing.files

    @property
    def versions(self) -> set[Version]:
        """Every release that it and its fallbacks have a file of, whether that suits the target or not."""
        whole = self.whole()
        skipped = filter(None, map(parse_filename, whole.skipped))
        return {*(file.version for file in whole.files), *(version for _, version in skipped)}

    def whole(self) -> Listing:
        """Return one listing with all that this one and its fallbacks have."""
        skipped = {name: why for listing in self.in_turn() for name, why in listing.skipped.items()}
        return Listing(tuple(sorted(self.files_in_turn(), key=lambda file: file.version, reverse=True)), skipped)


class Metadata(NamedTuple):
    """The fields of a file's core metadata that the resolver reads."""

    requires: tuple[str, ...] = ()
    extras: frozenset[str] = frozenset()
    requires_python: str = ""


class Catalog(Protocol):
    """The resolver's only way to the network and the disk."""

    def listing(self, name: str, target: Target, origin: Origin | None) -> Listing:
        """List a project's files at one origin, or with None at the indexes that it may come from.

        An index that the project is tied to outranks both.
        """

    def supplied(self, name: str, target: Target) -> Listing:
        """List a project's files in the directories that the user gave with --find-links."""

    def tree(self, name: str, tree: SourceTree, target: Target) -> Artifact:
        """Return the wheel that a source tree would give, with a VCS checkout pinned to a commit."""

    def metadata(self, artifact: Artifact, target: Target) -> Metadata:
        """Read a file's metadata. This may build an sdist, or download a wheel whose server gives no part of it."""

    def stated_metadata(self, file: Artifact) -> Metadata:
        """Read a file's static metadata, with no code run and as little fetched as can be.

        An sdist's may be partial, and so may that of a vendor's wheel which would have to be downloaded.
        """

    def expect(self, requirement: Requirement, target: Target, origin: Origin | None, *, depth: int = 1) -> None:
        """Hint that the listing will be asked for, and the metadata of the best `depth` matches."""
