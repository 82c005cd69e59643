"""Fetch the pages and metadata that the resolver is likely to ask for next."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import partial

from packaging.version import Version

from rocmpin.index.listings import Listings
from rocmpin.index.metadata import MetadataReader
from rocmpin.index.workers import Workers
from rocmpin.matrix import Origin
from rocmpin.model import Requirement
from rocmpin.resolve.catalog import Artifact
from rocmpin.target import Target

_SMALL_WHEEL = 32 * 1024 * 1024


class Prefetcher:
    def __init__(self, listings: Listings, metadata: MetadataReader, workers: Workers) -> None:
        self._listings = listings
        self._metadata = metadata
        self._workers = workers
        self._expected: set[Hashable] = set()

    def expect(self, requirement: Requirement, target: Target, origin: Origin | None, depth: int) -> None:
        key = (requirement.name, requirement.specifier, origin and origin.address, target.python, depth)
        if key not in self._expected:
            self._expected.add(key)
            self._workers.guess(partial(self._fetch, requirement, target, origin, depth))

    def _fetch(self, requirement: Requirement, target: Target, origin: Origin | None, depth: int) -> None:
        if origin and self._is_supplied(requirement, target):
            return  # the user's own copy wins, so the vendor's server need not be asked
        files = self._listings.listing(requirement.name, target, origin).files
        for file in _likeliest(requirement, files, depth):
            if depth == 1:
                self._metadata.read(file, target)
            elif _is_cheap_to_read(file):
                self._workers.guess(partial(self._metadata.read, file, target))

    def _is_supplied(self, requirement: Requirement, target: Target) -> bool:
        files = self._listings.supplied(requirement.name, target).files
        return any(requirement.allows(file.version) for file in files)


def is_ordinary_wheel(file: Artifact) -> bool:
    """Whether it is a file that can be chosen without the user's asking for it."""
    return file.is_wheel and file.yanked is None and not file.version.is_prerelease


def _likeliest(requirement: Requirement, files: Iterable[Artifact], count: int) -> Iterable[Artifact]:
    """The best file of each of the newest versions that match."""
    best: dict[Version, Artifact] = {}
    for file in files:
        if len(best) == count:
            break
        if is_ordinary_wheel(file) and requirement.allows(file.version):
            best.setdefault(file.version, file)
    return best.values()


def _is_cheap_to_read(file: Artifact) -> bool:
    """With no metadata file, reading the metadata can mean downloading the whole wheel."""
    if file.metadata is not None:
        return True
    return 0 < (file.size or 0) < _SMALL_WHEEL
