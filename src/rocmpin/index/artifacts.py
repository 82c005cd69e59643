"""Get an artifact's file onto the disk, at most once in a run, and say what building one from source takes."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rocmpin.errors import NetworkError
from rocmpin.files import digest_of
from rocmpin.hashes import Hash, Hashes
from rocmpin.model import BuildSettings, Distribution, Requirement
from rocmpin.network.download import Downloader, LocalFile
from rocmpin.network.workers import Workers
from rocmpin.resolve.catalog import Artifact
from rocmpin.target import Target

if TYPE_CHECKING:
    from rocmpin.host.interpreter import Interpreter
    from rocmpin.index.build.static_metadata import BuildSource, SourceContents


class BuildPlan(NamedTuple):
    """The packages that a build sees, and the GPUs that it is for."""

    dists: Mapping[str, Distribution]
    """The environment as it will be, by name."""
    gfx: tuple[str, ...]
    wheels: Callable[[], Sequence[Path]]
    """A function that gives the wheels which the environment does not have yet."""


class BuildOptions(NamedTuple):
    """What builds from source are given. Most runs build nothing, so whatever takes work to find out is a function."""

    settings: Callable[[], Sequence[BuildSettings]] = tuple
    rebuilt: frozenset[str] = frozenset()
    """The packages for which no earlier build will do."""
    python: Interpreter | None = None
    """The interpreter that builds, if not the one that runs rocmpin."""
    environment: Interpreter | None = None
    """The environment that an install is for, if it exists."""
    rocm_root: Callable[[Target], Path | None] = lambda target: None
    """A function that gives the host's ROCm to compile with."""
    provisional_plan: Callable[[Sequence[Requirement], str], BuildPlan | None] = lambda requirements, subject: None
    """A function that chooses frameworks for a project whose backend needs them to tell its metadata."""


class ArtifactStore:
    """Downloads artifacts, and verifies their hashes."""

    def __init__(self, downloader: Downloader, workers: Workers) -> None:
        self.downloader, self._workers = downloader, workers

    def file(self, artifact: Artifact, why: str = "") -> LocalFile:
        """Return the file on disk, verified against every expected hash.

        Whatever is built or installed comes from here. `why` is told to the user if it takes a download.
        """
        file = self._workers.once(("file", artifact.url), partial(self.downloader.fetch, artifact, why))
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

    def scratch_directory(self) -> Path:
        """Make a directory that is removed when the run ends."""
        directory = self.downloader.scratch().directory("built") / os.urandom(8).hex()
        directory.mkdir(parents=True)
        return directory

    def source(self, sdist: Artifact) -> BuildSource:
        """Fetch an sdist, and describe it for a build."""
        from rocmpin.index.build.static_metadata import BuildSource, unpack_sdist

        path, sha256 = self.file(sdist)

        def unpack() -> Path:
            return unpack_sdist(path, self.scratch_directory())

        return BuildSource(sdist.distribution, unpack, sha256, sdist.filename, self.contents(sdist))

    def contents(self, sdist: Artifact) -> SourceContents:
        """Read what an sdist says about itself, without running its code."""
        from rocmpin.index.build.static_metadata import read_sdist

        return self._workers.once(("contents", sdist.url), partial(read_sdist, self.file(sdist).path))
