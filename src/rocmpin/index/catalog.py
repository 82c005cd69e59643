"""The resolver's catalog over real indexes: the one door to listings, metadata and files."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.version import Version

from rocmpin.errors import InstallError
from rocmpin.hashes import Hashes
from rocmpin.index.artifacts import FileStore
from rocmpin.index.client import PageClient
from rocmpin.index.listings import Listings, Sources
from rocmpin.index.metadata import MetadataReader
from rocmpin.index.pages import Link
from rocmpin.matrix import Matrix, Origin
from rocmpin.model import MAIN_INDEX, Distribution, Requirement, SourceTree, applicable
from rocmpin.network.download import Downloader, LocalFile
from rocmpin.network.transport import Transport
from rocmpin.network.workers import Workers
from rocmpin.progress import Progress
from rocmpin.resolve.catalog import Artifact, Listing, Metadata
from rocmpin.target import Target
from rocmpin.wheels import CoreMetadata

if TYPE_CHECKING:
    from rocmpin.index.build.frontend import Source
    from rocmpin.index.build.source_trees import Trees
    from rocmpin.index.build.static_metadata import SdistContents
    from rocmpin.index.build.with_framework import FrameworkBuilds


class IndexCatalog:
    """Implements `resolve.catalog.Catalog`, and gets the files of a plan. Each thing is fetched once in a run."""

    def __init__(
        self, matrix: Matrix, sources: Sources, transport: Transport, progress: Progress, *, refresh: bool = False
    ) -> None:
        self.sources = sources
        self.transport = transport
        self._workers = Workers()
        pages = PageClient(transport, sources.cache, progress, refresh=refresh)
        self._listings = Listings(matrix, sources, pages, self._workers, progress)
        downloader = Downloader(transport, sources.cache, progress)
        self._store = FileStore(matrix, sources, downloader, self._workers, self._build_constraints)
        self._metadata = MetadataReader(self._store, self._workers)
        self._prefetcher = Prefetcher(self._listings, self._metadata, self._workers)
        self._resolved_with: dict[str, CoreMetadata] = {}
        # Prefetching starts with the first real request, so a run from a warm cache has no threads.
        transport.on_request = self._workers.wake

    @property
    def pip_command(self) -> list[str]:
        """How to run pip for a build; an install points it at its own interpreter."""
        return self._store.pip_command

    @pip_command.setter
    def pip_command(self, command: list[str]) -> None:
        self._store.pip_command = command

    @cached_property
    def trees(self) -> Trees:
        from rocmpin.index.build.source_trees import Trees

        return Trees(self._store, self._workers)

    def tree(self, name: str, tree: SourceTree, target: Target) -> Artifact:
        return self.trees.artifact(name, tree, target)

    def close(self) -> None:
        self._workers.stop()
        self.transport.close()
        self._store.downloader.close()

    def listing(self, name: str, target: Target, origin: Origin | None) -> Listing:
        return self._listings.listing(name, target, origin)

    def supplied(self, name: str, target: Target) -> Listing:
        return self._listings.supplied(name, target)

    def links(self, name: str, origin: Origin) -> list[Link]:
        """All that a source lists for a project, whatever the Python."""
        return self._listings.links(name, origin)

    def expect(self, requirement: Requirement, target: Target, origin: Origin | None, *, depth: int = 1) -> None:
        if not self.transport.offline and not requirement.tree:
            self._prefetcher.expect(requirement, target, origin, depth)

    def metadata(self, artifact: Artifact, target: Target) -> Metadata:
        if artifact.tree:
            return _for_the_resolver(self.trees.metadata(artifact.tree, target))
        if self.is_built_late(artifact):
            return self.stated_metadata(artifact)  # it cannot be built until the plan is known
        core = self._resolved_with[artifact.url] = self._metadata.read(artifact, target)
        return _for_the_resolver(core)

    def stated_metadata(self, file: Artifact) -> Metadata:
        if file.is_wheel:
            return _for_the_resolver(self._resolved_with.get(file.url) or self._metadata.peek(file))
        core = self._store.contents(file).metadata
        return _for_the_resolver(core) if core else Metadata()

    def is_built_late(self, artifact: Artifact) -> bool:
        """Whether its build needs a framework. Its wheel then comes from `framework_builds`."""
        if artifact.is_wheel and not artifact.tree:
            return False
        return bool(self._contents(artifact).needs_of(self._store.frameworks))

    def _contents(self, artifact: Artifact) -> SdistContents:
        return self.trees.contents(artifact.tree) if artifact.tree else self._store.contents(artifact)

    def read_dist_info(self, artifact: Artifact, target: Target, filename: str) -> bytes:
        """One file of the wheel's .dist-info directory, without downloading the wheel where that can be helped."""
        return self._metadata.read_dist_info(artifact, target, filename)

    def file(self, artifact: Artifact) -> LocalFile:
        """The file on disk, held to the artifact's hash and size."""
        return self._store.file(artifact)

    def sha256(self, artifact: Artifact) -> str:
        """The hash that the index states. If it states none, the file is downloaded to learn it."""
        return artifact.sha256 or self.file(artifact).sha256

    def matches(self, artifact: Artifact, hashes: Hashes) -> bool:
        """Whether the file has these hashes. It is downloaded only if its listing cannot tell."""
        if hashes.confirmed_by(artifact.sha256) or hashes.refuted_by(artifact.sha256):
            return hashes.confirmed_by(artifact.sha256)
        return hashes.mismatch(partial(self._store.digest, self.file(artifact))) is None

    def wheel(self, artifact: Artifact, target: Target) -> LocalFile:
        """The wheel on disk: downloaded, or built from an sdist or a tree."""
        if artifact.tree:
            return self.trees.wheel(artifact.name, artifact.tree, target)
        return self._store.wheel(artifact, target)

    def verified_wheel(self, artifact: Artifact, target: Target) -> LocalFile:
        """As `wheel`, and held against the metadata that the plan was made from, which no hash covered."""
        wheel = self.wheel(artifact, target)
        self._metadata.check_wheel(artifact, wheel.path, self._resolved_with.get(artifact.url))
        return wheel

    def _build_constraints(self, requirements: Sequence[Requirement], target: Target) -> list[str]:
        """pip's constraints for the build requirements that do not come from the main index, and for theirs in turn.

        pip installs a build's requirements, and knows only the main index. A namesake's code would be run.
        """
        options = self.sources.options
        pending = [requirement for requirement in requirements if requirement.applies(target) and not requirement.url]
        urls: dict[str, str | None] = {}
        while pending:
            requirement = pending.pop()
            name = requirement.name
            if name in urls:
                continue
            urls[name] = options.urls.get(name)
            if urls[name] or not (options.routing.tied_to(name) or options.routing.has_own_indexes):
                continue
            file = self._best_build_requirement(requirement, target)
            if file.index != MAIN_INDEX:
                urls[name] = self.file(file).path.as_uri()
                pending += applicable(self.stated_metadata(file).requires, target, requirement.extras)
        return [f"{name} @ {url}" for name, url in urls.items() if url]

    def _best_build_requirement(self, requirement: Requirement, target: Target) -> Artifact:
        for listing in self.listing(requirement.name, target, None).in_turn():
            files = [file for file in listing.files if file.yanked is None]
            if best := next(requirement.specifier.filter(files, key=lambda file: file.version), None):
                return best
        raise InstallError(f"a build requires {requirement}, which is on none of the indexes that it may come from")

    def framework_builds(
        self, target: Target, dists: Mapping[str, Distribution], wheels: Sequence[Path]
    ) -> FrameworkBuilds:
        from rocmpin.index.build.with_framework import FrameworkBuilds

        return FrameworkBuilds(self._store, target, dists, wheels)

    def source(self, artifact: Artifact) -> Source:
        return self.trees.source(artifact.name, artifact.tree) if artifact.tree else self._store.source(artifact)

    def late_wheel(self, artifact: Artifact, builds: FrameworkBuilds) -> LocalFile:
        """It is held to its name and version. Its requirements may well differ from those that were stated."""
        wheel = builds.wheel(self.source(artifact))
        self._metadata.check_wheel(artifact, wheel.path, None)
        return wheel


def _for_the_resolver(core: CoreMetadata) -> Metadata:
    return Metadata(core.requires, frozenset(core.extras), core.requires_python)


# Fetch the pages and metadata that the resolver is likely to ask for next.


_SMALL_WHEEL = 32 * 1024 * 1024


class Prefetcher:
    def __init__(self, listings: Listings, metadata: MetadataReader, workers: Workers) -> None:
        self._listings = listings
        self._metadata = metadata
        self._workers = workers
        self._expected: set[Hashable] = set()

    def expect(self, requirement: Requirement, target: Target, origin: Origin | None, depth: int) -> None:
        key = (requirement.name, requirement.specifier, origin and origin.url, target.python, depth)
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
