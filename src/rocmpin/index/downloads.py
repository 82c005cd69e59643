"""Get a file onto the disk, whole and verified, in constant memory, resuming where it was cut."""

from __future__ import annotations

import contextlib
import logging
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from rocmpin.addresses import local_path, without_login
from rocmpin.errors import InstallError, NetworkError
from rocmpin.index.cache import Cache, digest
from rocmpin.index.known_hashes import KnownHashes
from rocmpin.index.transfer import Transfer, mismatch_with
from rocmpin.index.transport import Transport
from rocmpin.progress import Progress
from rocmpin.resolve.catalog import Artifact
from rocmpin.variables import expand_address
from rocmpin.wording import format_size

logger = logging.getLogger(__name__)

_Reporter = Callable[[int, "int | None"], None]


class LocalFile(NamedTuple):
    path: Path
    sha256: str


class Downloader:
    def __init__(self, transport: Transport, cache: Cache, progress: Progress) -> None:
        self.transport = transport
        self.cache = cache
        self.progress = progress
        self._hashes = KnownHashes(cache)
        self._scratch: Cache | None = None
        self._lock = threading.Lock()

    def local_source(self, artifact: Artifact) -> Path | None:
        """The file's path, if its address or its mirror is on this machine."""
        return local_path(self.transport.mirrors.actual(artifact.url))

    def is_at_hand(self, artifact: Artifact) -> bool:
        """Whether `fetch` is likely to need no network. Nothing is hashed to find out."""
        if self.local_source(artifact):
            return True
        return artifact.sha256 is not None and _is_readable(_cached_path(self.cache, artifact, artifact.sha256))

    def fetch(self, artifact: Artifact) -> LocalFile:
        if path := self.local_source(artifact):
            return self._checked_local_file(artifact, path)
        try:
            return self._fetch_into(self.cache, artifact)
        except OSError as error:
            self.progress.warn(
                f"the cache cannot take {artifact.filename} ({error.strerror}); using a temporary folder"
            )
        try:
            return self._fetch_into(self.scratch(), artifact)
        except OSError as error:
            hint = "free some space, or point ROCMPIN_CACHE_DIR or TMPDIR at a larger disk"
            raise InstallError(f"{artifact.filename} cannot be stored: {error.strerror}", hint=hint) from None

    def scratch(self) -> Cache:
        """A cache for this run only."""
        import tempfile

        with self._lock:
            self._scratch = self._scratch or Cache(Path(tempfile.mkdtemp(prefix="rocmpin-")))
            return self._scratch

    def close(self) -> None:
        self._hashes.save()
        if self._scratch:
            import shutil

            shutil.rmtree(self._scratch.root, ignore_errors=True)

    def _fetch_into(self, cache: Cache, artifact: Artifact) -> LocalFile:
        if not artifact.sha256:
            return self._fetch_unhashed(cache, artifact)
        if cached := self._intact_copy(cache, artifact, artifact.sha256):
            return cached
        file, _ = self._download(cache, artifact)
        return file

    def _fetch_unhashed(self, cache: Cache, artifact: Artifact) -> LocalFile:
        """Without a hash, only the server can say that the file at an address is still the same."""
        key = f"last file at {without_login(expand_address(self.transport.mirrors.actual(artifact.url)))}"
        stored = cache.read("facts", key) or {}
        cached = self._intact_copy(cache, artifact, stored.get("sha256"))
        if cached and self.transport.offline:
            return cached
        cached_validator = stored.get("validator") if cached else None
        file, validator = self._download(cache, artifact, cached, cached_validator)
        if file is not cached:
            cache.write("facts", key, {"sha256": file.sha256, "validator": validator})
        return file

    def _download(
        self, cache: Cache, artifact: Artifact, cached: LocalFile | None = None, validator: str | None = None
    ) -> tuple[LocalFile, str | None]:
        """The file and its validator: `cached` itself, if the server says that `validator` is still current."""
        with (
            _partial_file(cache, artifact) as (path, stream),
            self.progress.transfer(artifact.filename, artifact.size) as report_progress,
        ):
            if artifact.is_wheel and not artifact.sha256:
                report_progress = self._announcing(artifact, report_progress)
            transfer = Transfer(artifact, stream, report_progress, self.transport.stopped, validator)
            if not self.transport.get(artifact.url, transfer.consume, transfer.headers):
                assert cached
                return cached, validator
            destination = _cached_path(cache, artifact, transfer.sha256)
            destination.parent.mkdir(parents=True, exist_ok=True)
            os.replace(path, destination)
        if cache is self.cache:
            self._hashes.note_download(destination, transfer.sha256)
        return LocalFile(destination, transfer.sha256), transfer.validator

    def _announcing(self, unhashed: Artifact, report_progress: _Reporter) -> _Reporter:
        """Nobody expects `lock` to fetch gigabytes. Only the server's answer tells the size, or that a copy will do."""
        is_announced = False

        def report(done: int, total: int | None) -> None:
            nonlocal is_announced
            if not is_announced:
                is_announced = True
                size = format_size(total) if total else "size unknown"
                self.progress.say(f"Downloading {unhashed.filename} ({size}) to hash it, as its source gives no hash")
            report_progress(done, total)

        return report

    def _checked_local_file(self, artifact: Artifact, path: Path) -> LocalFile:
        try:
            sha256, size = self._hashes.sha256_of(path), path.stat().st_size
        except OSError as error:
            raise NetworkError(artifact.url, error.strerror or str(error)) from None
        if mismatch := mismatch_with(artifact, sha256, size):
            raise NetworkError(artifact.url, mismatch)
        return LocalFile(path, sha256)

    def _intact_copy(self, cache: Cache, artifact: Artifact, sha256: str | None) -> LocalFile | None:
        """The cache's copy, checked again: anything may have happened to it since it was stored."""
        if sha256:
            path = _cached_path(cache, artifact, sha256)
            with contextlib.suppress(OSError):
                if self._hashes.sha256_of(path) == sha256:
                    logger.debug("cache hit: file %s", artifact.filename)
                    return LocalFile(path, sha256)
        logger.debug("cache miss: file %s", artifact.filename)
        return None


def _is_readable(path: Path) -> bool:
    """Unlike `Path.is_file`, this does not raise where another user's umask has closed a directory."""
    return os.path.isfile(path) and os.access(path, os.R_OK)


def _cached_path(cache: Cache, artifact: Artifact, sha256: str) -> Path:
    return cache.folder("files") / sha256 / artifact.filename


@contextlib.contextmanager
def _partial_file(cache: Cache, artifact: Artifact) -> Iterator[tuple[Path, BinaryIO]]:
    """The file that an earlier run left, if this process can have it alone; otherwise one of its own."""
    import socket

    folder = cache.folder("partial")
    folder.mkdir(parents=True, exist_ok=True)
    # The host is in the name because some cluster file systems keep locks for each node.
    path = folder / digest(f"{artifact.sha256} {socket.gethostname()}")
    stream = _claim(path) if artifact.sha256 else None
    resumable = stream is not None
    if stream is None:
        path = folder / os.urandom(12).hex()
        stream = open(path, "x+b")  # noqa: SIM115
    try:
        with stream:
            try:
                yield path, stream
            except OSError:
                resumable = False  # the disk is full, so give the space back
                raise
            finally:
                resumable = resumable and stream.tell() > 0
    finally:
        if not resumable:
            with contextlib.suppress(OSError):
                path.unlink()


def _claim(path: Path) -> BinaryIO | None:
    """Open and lock the file. None if another process has it, or if locks do not work here."""
    stream = open(path, "a+b")  # noqa: SIM115
    try:
        import fcntl

        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(stream.fileno()), path.stat()):  # else its last holder has just moved it away
            return stream
    except (ImportError, OSError):
        pass
    stream.close()
    return None
