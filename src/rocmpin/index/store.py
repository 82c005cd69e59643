"""An artifact's file on disk, downloaded or built at most once in a run."""

from __future__ import annotations

import sys
from functools import partial

from rocmpin.errors import NetworkError
from rocmpin.files import digest_of
from rocmpin.hashes import Hash, Hashes
from rocmpin.index.downloads import Downloader, LocalFile
from rocmpin.index.sources import Sources
from rocmpin.index.workers import Workers
from rocmpin.matrix import Matrix
from rocmpin.matrix.sdk import build_variables
from rocmpin.model import Distribution
from rocmpin.resolve.catalog import Artifact
from rocmpin.target import Target


class FileStore:
    def __init__(self, matrix: Matrix, sources: Sources, downloader: Downloader, workers: Workers) -> None:
        self.downloader = downloader
        self.pip_command = [sys.executable, "-m", "pip"]
        self._matrix = matrix
        self._sources = sources
        self._workers = workers

    def file(self, artifact: Artifact) -> LocalFile:
        """The file on disk, held to every hash that is stated for it. Nothing is built or installed but from here."""
        file = self._workers.once(("file", artifact.url), partial(self.downloader.fetch, artifact))
        # The same address may have been fetched already for another requirement, under other hashes.
        stated = artifact.stated & Hashes.all_of([Hash("sha256", artifact.sha256)] if artifact.sha256 else [])
        if mismatch := stated.mismatch(partial(self.digest, file)):
            raise NetworkError(artifact.url, mismatch)
        return file

    def digest(self, file: LocalFile, algorithm: str) -> str:
        if algorithm == "sha256":
            return file.sha256
        return self._workers.once((algorithm, file.sha256), partial(digest_of, file.path, algorithm))

    def wheel(self, artifact: Artifact, target: Target) -> LocalFile:
        if artifact.is_wheel:
            return self.file(artifact)
        self.file(artifact)  # before any of its code runs, and also if it has been built before
        return self._workers.once(("built", artifact.url), partial(self._build, artifact, target))

    def _build(self, artifact: Artifact, target: Target) -> LocalFile:
        from rocmpin.index.sdists import build_wheel

        sdist = self.file(artifact)
        self.downloader.progress.say(f"Building {artifact.filename}")
        dist = Distribution(artifact.name, artifact.version, artifact.index, artifact.url)
        variables = build_variables(self._matrix, dist, target) | self._pip_variables()
        caches = [self.downloader.cache, self.downloader.scratch()]
        return build_wheel(sdist, target, self.pip_command, variables, caches)

    def _pip_variables(self) -> dict[str, str]:
        """Have pip take a build's own requirements from where this run takes its packages."""
        sources, transport = self._sources, self.downloader.transport
        variables = {"PIP_FIND_LINKS": " ".join(sources.find_links)}
        if sources.no_index or transport.offline:
            variables["PIP_NO_INDEX"] = "1"
        else:
            variables["PIP_INDEX_URL"] = transport.mirrors.actual(sources.main)
            variables["PIP_EXTRA_INDEX_URL"] = " ".join(sources.extra)
        if trusted := sources.config.text("trusted-host"):
            variables["PIP_TRUSTED_HOST"] = trusted
        return variables
