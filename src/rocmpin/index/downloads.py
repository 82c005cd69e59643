"""Get a file onto the disk, whole and verified, in constant memory, resuming where it was cut."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from rocmpin.addresses import local_path
from rocmpin.errors import InstallError, NetworkError
from rocmpin.files import hash_stream, sha256_of
from rocmpin.index.cache import Cache, digest
from rocmpin.index.transport import Fatal, Transient, Transport, describe, status_of
from rocmpin.progress import Progress
from rocmpin.resolve.catalog import Artifact

if TYPE_CHECKING:
    import httpx


class LocalFile(NamedTuple):
    path: Path
    sha256: str


class Downloader:
    def __init__(self, transport: Transport, cache: Cache, progress: Progress) -> None:
        self.transport, self.cache, self.progress = transport, cache, progress
        self._scratch: Cache | None = None
        self._lock = threading.Lock()

    def local_source(self, artifact: Artifact) -> Path | None:
        return local_path(self.transport.mirrors.actual(artifact.url))

    def is_at_hand(self, artifact: Artifact) -> bool:
        return bool(
            self.local_source(artifact) or (artifact.sha256 and _home(self.cache, artifact, artifact.sha256).is_file())
        )

    def fetch(self, artifact: Artifact) -> LocalFile:
        if path := self.local_source(artifact):
            try:
                sha256, size = sha256_of(path), path.stat().st_size
            except OSError as error:
                raise NetworkError(artifact.url, error.strerror or str(error)) from None
            if mismatch := _mismatch(artifact, sha256, size):
                raise NetworkError(artifact.url, mismatch)
            return LocalFile(path, sha256)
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
        if self._scratch:
            import shutil

            shutil.rmtree(self._scratch.root, ignore_errors=True)

    def _fetch_into(self, cache: Cache, artifact: Artifact) -> LocalFile:
        # Without a hash, only the server can say that the file at an address is still the same.
        key = f"last file at {self.transport.mirrors.actual(artifact.url)}"
        last = {} if artifact.sha256 else cache.read("facts", key) or {}
        kept = _intact(cache, artifact, artifact.sha256 or last.get("sha256"))
        if kept and (artifact.sha256 or self.transport.offline):
            return kept
        with (
            _partial_file(cache, artifact) as (path, stream),
            self.progress.transfer(artifact.filename, artifact.size) as tell,
        ):
            transfer = _Transfer(
                artifact, stream, tell, self.transport.stopped, last.get("validator") if kept else None
            )
            if not self.transport.get(artifact.url, transfer.consume, transfer.headers):
                assert kept
                return kept
            stream.flush()
            sha256 = transfer.hasher.hexdigest()
            home = _home(cache, artifact, sha256)
            home.parent.mkdir(parents=True, exist_ok=True)
            os.replace(path, home)
        if not artifact.sha256:
            cache.write("facts", key, {"sha256": sha256, "validator": transfer.validator})
        return LocalFile(home, sha256)


def _home(cache: Cache, artifact: Artifact, sha256: str) -> Path:
    return cache.folder("files") / sha256 / artifact.filename


def _intact(cache: Cache, artifact: Artifact, sha256: str | None) -> LocalFile | None:
    with contextlib.suppress(OSError):
        if sha256 and sha256_of(_home(cache, artifact, sha256)) == sha256:
            return LocalFile(_home(cache, artifact, sha256), sha256)
    return None


def _mismatch(artifact: Artifact, sha256: str, size: int) -> str:
    if artifact.sha256 and sha256 != artifact.sha256:
        return f"wrong hash: expected sha256 {artifact.sha256}, got {sha256}"
    if artifact.size is not None and size != artifact.size:
        return f"wrong size: expected {artifact.size} bytes, got {size}"
    return ""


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
    stream = open(path, "a+b")  # noqa: SIM115
    try:
        import fcntl

        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(stream.fileno()), path.stat()):  # else its last holder has just moved it home
            return stream
    except (ImportError, OSError):
        pass
    stream.close()
    return None


class _Transfer:
    def __init__(
        self,
        artifact: Artifact,
        stream: BinaryIO,
        tell: Callable[[int, int | None], None],
        stopped: threading.Event,
        unless_changed: str | None,
    ) -> None:
        self.artifact, self.stream, self.tell, self.stopped, self.unless_changed = (
            artifact,
            stream,
            tell,
            stopped,
            unless_changed,
        )
        stream.seek(0)
        self.hasher = hash_stream(stream)
        self.done = self.furthest = stream.tell()
        self.validator: str | None = None
        self.may_resume = True

    def headers(self) -> dict[str, str]:
        headers = {"Accept-Encoding": "identity"}
        if self.done and self.may_resume and (self.artifact.sha256 or self.validator):
            headers["Range"] = f"bytes={self.done}-"
            if self.validator:
                headers["If-Range"] = self.validator
        elif self.unless_changed:
            headers["If-None-Match" if self.unless_changed.endswith('"') else "If-Modified-Since"] = self.unless_changed
        return headers

    def _restart(self) -> None:
        self.stream.seek(0)
        self.stream.truncate()
        self.hasher, self.done = hashlib.sha256(), 0

    def _start_over(self, cause: str) -> Transient:
        self._restart()
        self.may_resume = False
        return Transient(cause, progressed=True)

    def consume(self, response: httpx.Response) -> bool:
        """False if the server says that the copy at hand is current."""
        import httpx

        status, headers = response.status_code, response.headers
        if status == 304 and self.unless_changed:
            return False
        span = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", headers.get("content-range", ""))
        resumed = status == 206 and span is not None and int(span[1]) == self.done and self.done > 0
        if status in (206, 416) and not resumed and "range" in response.request.headers:
            raise self._start_over("the server did not resume where it was asked to")
        if status != 200 and not resumed:
            raise Fatal(status_of(response))
        if not resumed:
            self._restart()
        etag = headers.get("etag", "")
        self.validator = etag if etag.startswith('"') else headers.get("last-modified")
        length = headers.get("content-length", "")
        total = self.artifact.size or (self.done + int(length) if length.isdecimal() else None)
        try:
            for chunk in response.iter_raw():
                self._append(chunk, total)
            if total and self.done < total and not length:
                raise httpx.ReadError("the connection closed before the end of the file")
        except httpx.TransportError as error:
            progressed, self.furthest = resumed and self.done > self.furthest, max(self.done, self.furthest)
            raise Transient(describe(error), progressed=progressed) from None
        if mismatch := _mismatch(self.artifact, self.hasher.hexdigest(), self.done):
            if resumed:
                raise self._start_over(mismatch)
            self._restart()
            raise Fatal(mismatch)
        return True

    def _append(self, chunk: bytes, total: int | None) -> None:
        if self.stopped.is_set():
            raise Fatal("stopped")
        self.stream.write(chunk)
        self.hasher.update(chunk)
        self.done += len(chunk)
        self.tell(self.done, total)
        if self.artifact.size is not None and self.done > self.artifact.size:
            self._restart()
            raise Fatal(f"wrong size: more than the {self.artifact.size} bytes expected")
