"""Get an artifact's file onto the disk, downloaded or built at most once in a run."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from rocmpin.errors import NetworkError
from rocmpin.files import digest_of
from rocmpin.hashes import Hash, Hashes
from rocmpin.index.listings import Sources
from rocmpin.matrix import Matrix
from rocmpin.matrix.availability import build_variables
from rocmpin.model import Requirement
from rocmpin.network.cache import Cache
from rocmpin.network.download import Downloader, LocalFile
from rocmpin.network.workers import Workers
from rocmpin.resolve.catalog import Artifact
from rocmpin.target import Target

if TYPE_CHECKING:
    from rocmpin.index.build.frontend import BuildEnvironment, BuildSource
    from rocmpin.index.build.static_metadata import SourceContents


logger = logging.getLogger(__name__)

_BuildConstraints = Callable[[Sequence[Requirement], Target], Sequence[str]]
"""A function from a build's requirements to the constraint lines that tie them to their sources."""


class ArtifactStore:
    """Downloads artifacts, verifies their hashes, and builds wheels from sources."""

    def __init__(
        self,
        matrix: Matrix,
        sources: Sources,
        downloader: Downloader,
        workers: Workers,
        build_constraints: _BuildConstraints,
    ) -> None:
        self.downloader = downloader
        self.pip_command = [sys.executable, "-m", "pip"]
        self._matrix = matrix
        self._sources = sources
        self._workers = workers
        self._build_constraints = build_constraints
        # A framework with plugins is the same on any hardware. The main index has the others as CUDA builds.
        self.frameworks = [family.lead for family in matrix.families.values() if not family.has_plugins]

    def file(self, artifact: Artifact) -> LocalFile:
        """Return the file on disk, verified against every expected hash.

        Whatever is built or installed comes from here.
        """
        file = self._workers.once(("file", artifact.url), partial(self.downloader.fetch, artifact))
        if not file.path.exists():  # the cache has been pruned or cleared since
            file = self.downloader.fetch(replace(artifact, sha256=file.sha256))
        # The same URL may have been fetched already for another requirement, under other hashes.
        expected = artifact.stated & Hashes.all_of([Hash("sha256", artifact.sha256)] if artifact.sha256 else [])
        if mismatch := expected.mismatch(partial(self.digest, file)):
            raise NetworkError(artifact.url, mismatch)
        return file

    def digest(self, file: LocalFile, algorithm: str) -> str:
        """Return the file's hash under any algorithm, computed at most once."""
        if algorithm == "sha256":
            return file.sha256
        return self._workers.once((algorithm, file.sha256), partial(digest_of, file.path, algorithm))

    def wheel(self, artifact: Artifact, target: Target) -> LocalFile:
        """Return the artifact as a wheel on disk, which for an sdist means building it."""
        if artifact.is_wheel:
            return self.file(artifact)
        self.file(artifact)  # before any of its code runs, and also if it has been built before
        return self._workers.once(("built", artifact.url), partial(self._build_sdist, artifact, target))

    def _build_sdist(self, artifact: Artifact, target: Target) -> LocalFile:
        source = self.source(artifact)
        return self.build(source, target, self.build_environment(source, target))

    def source(self, artifact: Artifact) -> BuildSource:
        """Fetch an sdist, and describe it for a build."""
        from rocmpin.index.build.frontend import BuildSource

        path, sha256 = self.file(artifact)
        return BuildSource(artifact.distribution, lambda: path, sha256, artifact.filename, self.contents(artifact))

    def build(self, source: BuildSource, target: Target, environment: BuildEnvironment) -> LocalFile:
        """Return a wheel for the source: a cached one if it may be reused, and otherwise a new build."""
        from rocmpin.index.build.frontend import build_key, build_wheel

        key = build_key(source.identity, target, environment.variables)
        if wheel := self.cached_wheel(source, key):
            return wheel
        self.downloader.progress.say(f"Building {source.shown}")
        return build_wheel(source, key, target, environment, self.caches_for(source))

    def cached_wheel(self, source: BuildSource, key: str) -> LocalFile | None:
        """Return the cached wheel of an earlier build, unless the package must be rebuilt."""
        from rocmpin.index.build.frontend import cached_wheel

        wheel = None if self.must_rebuild(source.dist.name) else cached_wheel(self.caches_for(source)[0], key)
        logger.debug("cache %s: wheel built from %s", "hit" if wheel else "miss", source.shown)
        return wheel

    def must_rebuild(self, name: str) -> bool:
        return name in self._sources.options.rebuilt

    def contents(self, sdist: Artifact) -> SourceContents:
        """Read what an sdist says about itself, without running its code."""
        from rocmpin.index.build.static_metadata import read_sdist

        return self._workers.once(("contents", sdist.url), partial(read_sdist, self.file(sdist).path))

    def caches_for(self, source: BuildSource) -> list[Cache]:
        """Return the caches for a source's wheel, which goes into the first that can take it.

        The scratch cache lasts for this run only.
        """
        scratch = self.downloader.scratch()
        return [self.downloader.cache, scratch] if source.is_immutable else [scratch]

    def build_environment(self, source: BuildSource, target: Target) -> BuildEnvironment:
        """Decide what a build runs with. This is the only place that does."""
        from rocmpin.index.build.frontend import BuildEnvironment

        variables = {} if source.dist.tree else build_variables(self._matrix, source.dist, target)
        tools = [tool for tool in source.contents.build_requirements if tool.name not in self.frameworks]
        constraints = partial(self._build_constraints, tools, target)
        return BuildEnvironment(self.pip_command, variables | self._pip_variables(), self.frameworks, constraints)

    def _pip_variables(self) -> dict[str, str]:
        """Return the PIP_* variables that make a build take its requirements from where this run takes its packages."""
        sources, transport = self._sources, self.downloader.transport
        variables = {"PIP_FIND_LINKS": " ".join(sources.find_links)}
        if sources.no_index or transport.offline:
            variables["PIP_NO_INDEX"] = "1"
        else:
            main = transport.mirrors.actual(sources.main)
            if sources.chosen_index or main != sources.main:
                variables["PIP_INDEX_URL"] = main
            variables["PIP_EXTRA_INDEX_URL"] = " ".join(sources.extra)
        if trusted := sources.config.text("trusted-host"):
            variables["PIP_TRUSTED_HOST"] = trusted
        return variables
