"""The resolver's catalog over real indexes: the one way to listings, metadata and files, with prefetching."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.version import Version

from rocmpin.errors import InstallError, NeedsFramework, NetworkError
from rocmpin.hashes import Hashes
from rocmpin.index.artifacts import ArtifactStore, BuildOptions, BuildPlan
from rocmpin.index.client import PageClient
from rocmpin.index.cuda_indexes import is_for_cuda
from rocmpin.index.listings import Listings, Sources
from rocmpin.index.metadata import MetadataReader
from rocmpin.index.pages import Link
from rocmpin.index.wheel_reader import WheelReader
from rocmpin.matrix import Matrix, Origin, profile_of
from rocmpin.model import MAIN_INDEX, Requirement, SourceTree, extras_tested_in, parse_applicable
from rocmpin.network.download import Downloader, LocalFile
from rocmpin.network.transport import Transport
from rocmpin.network.workers import Workers
from rocmpin.progress import Progress
from rocmpin.resolve.catalog import Artifact, Listing, Metadata
from rocmpin.target import Target
from rocmpin.wheels import BadWheel, CoreMetadata, parse_metadata, top_level_names

if TYPE_CHECKING:
    from rocmpin.index.build.builder import Builder, BuiltWheel
    from rocmpin.index.build.configuration import BuildConfiguration
    from rocmpin.index.build.source_trees import SourceTrees
    from rocmpin.index.build.static_metadata import BuildSource


_SMALL_WHEEL = 32 * 1024 * 1024
_ALWAYS_SUPPORTED = (3, 10)
"""The first Python that every pip which rocmpin can be installed with runs on."""


class IndexCatalog:
    """The `resolve.catalog.Catalog` of real indexes, which also gets a plan's files.

    Each thing is fetched once in a run.
    """

    def __init__(
        self, matrix: Matrix, sources: Sources, transport: Transport, progress: Progress, *, refresh: bool = False
    ) -> None:
        self.sources = sources
        self.transport = transport
        self.build_options = BuildOptions()
        self._matrix = matrix
        self._workers = Workers()
        pages = PageClient(transport, sources.cache, progress, matrix.system, refresh=refresh)
        self._listings = Listings(matrix, sources, pages, self._workers, progress)
        downloader = Downloader(transport, sources.cache, progress)
        self._store = ArtifactStore(downloader, self._workers)
        self._wheels = WheelReader(downloader)
        self._metadata = MetadataReader(self._store, self._wheels, self._workers, self.wheel)
        self._prefetcher = Prefetcher(self._listings, self._metadata, self._workers)
        self._resolved_with: dict[str, CoreMetadata] = {}
        # Prefetching starts with the first real request, so a run from a warm cache has no threads.
        transport.on_request = self._workers.wake

    @cached_property
    def builder(self) -> Builder:
        from rocmpin.index.build.builder import Builder, Installers

        installers = Installers(self._pip_for, self._pip_variables, self._build_constraints)
        return Builder(self._matrix, self._store, self.build_options, installers)

    @cached_property
    def trees(self) -> SourceTrees:
        from rocmpin.index.build.source_trees import SourceTrees

        return SourceTrees(self._store, self._workers, lambda: self.builder)

    def tree(self, name: str, tree: SourceTree, target: Target) -> Artifact:
        return self.trees.artifact(name, tree, target)

    def close(self) -> None:
        self._workers.stop()
        self.transport.close()
        self._store.downloader.close()

    def listing(self, name: str, target: Target, origin: Origin | None) -> Listing:
        return self._listings.listing(name, target, origin)

    def ordinary_listing(self, name: str, target: Target) -> Listing:
        """List a project's files without asking an index that is for CUDA."""
        return self._listings.listing(name, target, None, on_a_guess=True)

    def supplied(self, name: str, target: Target) -> Listing:
        return self._listings.supplied(name, target)

    def links(self, name: str, origin: Origin) -> list[Link]:
        """Return all that a source lists for a project, whatever the Python."""
        return self._listings.links(name, origin)

    def expect(self, requirement: Requirement, target: Target, origin: Origin | None, *, depth: int = 1) -> None:
        if not self.transport.offline and not requirement.tree:
            self._prefetcher.expect(requirement, target, origin, depth)

    def metadata(self, artifact: Artifact, target: Target) -> Metadata:
        if artifact.tree:
            core = self.trees.metadata(artifact.tree, target)
        else:
            with suppress(NeedsFramework):
                if not self.needs_plan_to_build(artifact, target):
                    core = self._resolved_with[artifact.url] = self._metadata.read(artifact, target)
                    return _resolver_metadata(core)
            # It cannot be built until the plan is known, so it is taken at its word if it gives one.
            source = self.source(artifact)
            core = source.contents.metadata or self.builder.metadata(source, target, lambda: "an sdist")
        return _resolver_metadata(self.builder.with_frameworks(core, self.source(artifact), target))

    def stated_metadata(self, file: Artifact) -> Metadata:
        if file.is_wheel:
            is_at_hand = file.url in self._resolved_with or self._metadata.peek(file) is not None
            if not is_at_hand and (listed := _as_the_matrix_states(self._matrix, file)) is not None:
                return listed
        return self._static_metadata(file)

    def _static_metadata(self, file: Artifact) -> Metadata:
        """Return what a file says of itself, with no code run."""
        core = self._metadata.of_wheel(file) if file.is_wheel else self._store.contents(file).metadata
        return _resolver_metadata(core) if core else Metadata()

    def read_dist_info(self, artifact: Artifact, target: Target, filename: str) -> bytes:
        """Return one file of the wheel's .dist-info directory, without downloading the wheel if possible."""
        return self._metadata.read_dist_info(artifact, target, filename)

    def top_level_names(self, file: Artifact) -> frozenset[str] | None:
        """Return the names that a wheel makes importable, or None if they cannot be told without a download.

        A wheel with a .pth file may provide any name, and has `*` among them.
        """
        if file.is_source:
            return None
        read = partial(self._wheels.read, file, "top-level names", top_level_names)
        try:
            names = self._workers.once(("top-level names", file.url), read)
        except (NetworkError, BadWheel, OSError):
            return None
        return None if names is None else frozenset(names)

    def file(self, artifact: Artifact) -> LocalFile:
        """Return the file on disk, verified against the artifact's hash and size."""
        return self._store.file(artifact)

    def sha256(self, artifact: Artifact) -> str:
        """Return the hash that the index gives. If it gives none, the file is downloaded to learn it."""
        if artifact.sha256:
            return artifact.sha256
        file = self._store.file(artifact, "Downloading the files whose source gives no hash, to hash them")
        is_remote_wheel = artifact.is_wheel and not self._store.downloader.local_source(artifact)
        if is_remote_wheel and (resolved_with := self._resolved_with.get(artifact.url)):
            # The metadata came by another request, and no hash shows that both were of one file.
            self._metadata.check_wheel(artifact, file.path, resolved_with)
        return file.sha256

    def matches(self, artifact: Artifact, hashes: Hashes) -> bool:
        """Whether the file has these hashes. It is downloaded only if its listing cannot tell."""
        if hashes.confirmed_by(artifact.sha256) or hashes.refuted_by(artifact.sha256):
            return hashes.confirmed_by(artifact.sha256)
        return hashes.mismatch(partial(self._store.digest, self.file(artifact))) is None

    def wheel(self, artifact: Artifact, target: Target) -> LocalFile:
        """Return the wheel on disk: downloaded, or built from an sdist or a source tree."""
        return self.builder.wheel(self.source(artifact), target).file if artifact.is_source else self.file(artifact)

    def verified_wheel(self, artifact: Artifact, target: Target) -> LocalFile:
        """Return the wheel on disk, checked against the metadata that the plan was made from, which no hash covered."""
        wheel = self.wheel(artifact, target)
        self._metadata.check_wheel(artifact, wheel.path, self._resolved_with.get(artifact.url))
        return wheel

    # Building from source

    def source(self, artifact: Artifact) -> BuildSource:
        """Describe an sdist or a source tree for a build. An sdist is fetched and verified first."""
        return self.trees.source(artifact.name, artifact.tree) if artifact.tree else self._store.source(artifact)

    def scratch_directory(self) -> Path:
        """Make a directory that is removed when the run ends."""
        return self._store.scratch_directory()

    def build_configuration(self, artifact: Artifact, target: Target) -> BuildConfiguration:
        return self.builder.configuration(self.source(artifact), target)

    def needs_plan_to_build(self, artifact: Artifact, target: Target) -> bool:
        """Whether the artifact can be built only against the rest of its plan."""
        return artifact.is_source and self.build_configuration(artifact, target).needs_plan

    def build(self, artifact: Artifact, target: Target, plan: BuildPlan | None = None) -> BuiltWheel:
        """Build a wheel, and check that it is the release that was planned.

        Against a plan, its requirements may well differ from those that were declared.
        """
        built = self.builder.wheel(self.source(artifact), target, plan)
        resolved_with = None if plan else self._resolved_with.get(artifact.url)
        return built._replace(requires=self._metadata.check_wheel(artifact, built.file.path, resolved_with).requires)

    def older_pip(self, target: Target) -> Artifact | None:
        """Return the newest pip wheel that runs on the target, if rocmpin's own pip might not.

        pip installs a build's requirements under the target's Python, and current pip refuses the oldest ones.
        """
        own_bounds = _own_pip_bounds()
        own_pip_fits = all(map(target.accepts, own_bounds))
        if own_pip_fits and target.python >= _ALWAYS_SUPPORTED:
            return None
        # Below that, a wheelhouse needs a pip even if this one fits: the rocmpin that installs it may have a newer one.
        for file in self.listing("pip", target, None).files:
            if is_ordinary_wheel(file) and target.accepts(self.metadata(file, target).requires_python):
                return file
        if own_bounds and own_pip_fits:
            return None
        raise InstallError(f"no pip that runs on Python {target.python.series} was found on the index")

    def _pip_for(self, target: Target) -> Path:
        """Return the pip package that runs under the Python that builds."""
        # That is not the target's while a refusal tries other Pythons.
        python = self.build_options.python
        older = self.older_pip(target.with_python(python.version)) if python else None
        return self.file(older).path / "pip" if older else _own_pip()

    def _pip_variables(self) -> dict[str, str]:
        """Return the PIP_* variables that make a build take its requirements from where this run takes its packages."""
        sources, transport = self.sources, self.transport

        def joined(urls: Iterable[str]) -> str:
            return " ".join(url for url in urls if not is_for_cuda(self._matrix, url))

        variables = {"PIP_FIND_LINKS": joined(sources.find_links)}
        if sources.no_index or transport.offline:
            variables["PIP_NO_INDEX"] = "1"
        else:
            main = transport.mirrors.actual(sources.main)
            if sources.chosen_index or main != sources.main:
                variables["PIP_INDEX_URL"] = main
            variables["PIP_EXTRA_INDEX_URL"] = joined(sources.extra)
        if trusted := sources.config.text("trusted-host"):
            variables["PIP_TRUSTED_HOST"] = trusted
        return variables

    def _build_constraints(self, requirements: Sequence[Requirement], target: Target) -> list[str]:
        """Return pip's constraints for the build requirements, direct or not, that do not come from the main index.

        pip installs a build's requirements and knows only the main index, so it would run the code of a package of the
        same name there.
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
            may_come_from_elsewhere = options.routing.tied_to(name) or options.routing.has_own_indexes
            if urls[name] or not may_come_from_elsewhere:
                continue
            file = self._best_build_requirement(requirement, target)
            if file.index != MAIN_INDEX:
                urls[name] = self.file(file).path.as_uri()
                pending += parse_applicable(self._static_metadata(file).requires, target, requirement.extras)
        return [f"{name} @ {url}" for name, url in urls.items() if url]

    def _best_build_requirement(self, requirement: Requirement, target: Target) -> Artifact:
        for listing in self.listing(requirement.name, target, None).in_turn():
            files = [file for file in listing.files if file.yanked is None]
            if best := next(requirement.specifier.filter(files, key=lambda file: file.version), None):
                return best
        raise InstallError(f"a build requires {requirement}, which is on none of the indexes that it may come from")


def is_ordinary_wheel(file: Artifact) -> bool:
    """Whether it is a file that can be chosen without the user's asking for it."""
    return file.is_wheel and file.yanked is None and not file.version.is_prerelease


def _own_pip() -> Path:
    spec = PathFinder.find_spec("pip")
    if spec is None or spec.origin is None:
        raise InstallError("pip is missing from rocmpin's own environment", hint="install rocmpin again")
    return Path(spec.origin).parent


def _own_pip_bounds() -> list[str]:
    """Return the Requires-Python of rocmpin's own pip, if its metadata is there."""
    paths = _own_pip().parent.glob("pip-*.dist-info/METADATA")
    return [parse_metadata(path.read_bytes()).requires_python for path in paths]


def _resolver_metadata(core: CoreMetadata) -> Metadata:
    return Metadata(core.requires, frozenset(core.extras), core.requires_python)


def _as_the_matrix_states(matrix: Matrix, wheel: Artifact) -> Metadata | None:
    """Return the requirements that the matrix lists for a vendor's build, which may take gigabytes to download.

    They are only those on managed packages. That will do to try a build out, and not to plan with it.
    """
    profile = profile_of(matrix, wheel.distribution)
    source = profile.origin.source if profile.origin else None
    # The extras that bring each GPU's kernels are in no row.
    if profile.build is None or source is None or source.is_main or source.device_extras:
        return None
    return Metadata(profile.requires, frozenset(extra for text in profile.requires for extra in extras_tested_in(text)))


class Prefetcher:
    """Fetches the pages and metadata that the resolver is likely to ask for next. It never downloads a wheel."""

    def __init__(self, listings: Listings, metadata: MetadataReader, workers: Workers) -> None:
        self._listings = listings
        self._metadata = metadata
        self._workers = workers
        self._expected: set[Hashable] = set()

    def expect(self, requirement: Requirement, target: Target, origin: Origin | None, depth: int) -> None:
        """Queue a prefetch of the requirement's listing, and of the metadata of its `depth` newest versions."""
        key = (requirement.name, requirement.specifier, origin and origin.url, target.python, depth)
        if key not in self._expected:
            self._expected.add(key)
            self._workers.prefetch(partial(self._fetch, requirement, target, origin, depth))

    def _fetch(self, requirement: Requirement, target: Target, origin: Origin | None, depth: int) -> None:
        if origin and self._is_supplied(requirement, target):
            return  # the user's own copy wins, so the vendor's server need not be asked
        files = self._listings.listing(requirement.name, target, origin, on_a_guess=True).files
        for file in _likeliest(requirement, files, depth):
            if depth == 1:
                self._metadata.peek(file)
            elif _is_cheap_to_read(file):
                self._workers.prefetch(partial(self._metadata.peek, file))

    def _is_supplied(self, requirement: Requirement, target: Target) -> bool:
        files = self._listings.supplied(requirement.name, target).files
        return any(requirement.allows(file.version) for file in files)


def _likeliest(requirement: Requirement, files: Iterable[Artifact], count: int) -> Iterable[Artifact]:
    """Return the best file of each of the `count` newest versions that match."""
    best: dict[Version, Artifact] = {}
    for file in files:
        if len(best) == count:
            break
        if is_ordinary_wheel(file) and requirement.allows(file.version):
            best.setdefault(file.version, file)
    return best.values()


def _is_cheap_to_read(file: Artifact) -> bool:
    """Whether its metadata is a small download.

    With no metadata file, the wheel's directory has to be read, which in a large one takes megabytes.
    """
    if file.metadata is not None:
        return True
    return 0 < (file.size or 0) < _SMALL_WHEEL
