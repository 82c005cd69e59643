"""One file's way from a server into an open file, hashed as it comes and resumed where it was cut."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, BinaryIO

from rocmpin.files import hash_stream
from rocmpin.host.disk import start_writeback
from rocmpin.index.transport import Fatal, Transient, content_length, content_range, describe, status_of
from rocmpin.resolve.catalog import Artifact

if TYPE_CHECKING:
    import httpx


def mismatch_with(artifact: Artifact, sha256: str, size: int) -> str | None:
    """How a file differs from what was stated of it, if it does."""
    if artifact.sha256 and sha256 != artifact.sha256:
        return f"wrong hash: expected sha256 {artifact.sha256}, got {sha256}"
    if artifact.size is not None and size != artifact.size:
        return f"wrong size: expected {artifact.size} bytes, got {size}"
    return None


class Transfer:
    """Keeps its place between the attempts of one `Transport.get`, which calls `headers` and `consume` for each."""

    def __init__(
        self,
        artifact: Artifact,
        stream: BinaryIO,
        report_progress: Callable[[int, int | None], None],
        stopped: threading.Event,
        cached_validator: str | None,
    ) -> None:
        """`stream` may hold the start of the file already. `cached_validator` is that of a whole copy at hand."""
        self._artifact = artifact
        self._stream = stream
        self._report_progress = report_progress
        self._stopped = stopped
        self._cached_validator = cached_validator
        stream.seek(0)
        self._hasher = hash_stream(stream)
        self._received = stream.tell()
        self._furthest = self._received
        self._may_resume = True
        self.validator: str | None = None
        """The ETag or date by which the server knows this version of the file."""

    @property
    def sha256(self) -> str:
        return str(self._hasher.hexdigest())

    def headers(self) -> dict[str, str]:
        headers = {"Accept-Encoding": "identity"}
        # Only a hash or a validator can show that the two parts are of one file.
        can_join = self._artifact.sha256 or self.validator
        if self._received and self._may_resume and can_join:
            headers["Range"] = f"bytes={self._received}-"
            if self.validator:
                headers["If-Range"] = self.validator
        elif self._cached_validator:
            is_etag = self._cached_validator.endswith('"')
            headers["If-None-Match" if is_etag else "If-Modified-Since"] = self._cached_validator
        return headers

    def consume(self, response: httpx.Response) -> bool:
        """False if the server says that the copy at hand is current."""
        if response.status_code == 304 and self._cached_validator:
            return False
        resumed = self._continues(response)
        if not resumed:
            self._begin(response)
        self.validator = _validator_of(response.headers)
        self._receive(response, resumed)
        if mismatch := mismatch_with(self._artifact, self.sha256, self._received):
            if resumed:  # the part from before may be what is wrong
                raise self._start_over(mismatch)
            self._discard()
            raise Fatal(mismatch)
        return True

    def _continues(self, response: httpx.Response) -> bool:
        span = content_range(response)
        return span is not None and self._received > 0 and span.start == self._received

    def _begin(self, response: httpx.Response) -> None:
        """Make ready for the whole file, or raise if that is not what is coming."""
        if response.status_code in (206, 416) and "range" in response.request.headers:
            raise self._start_over("the server did not resume where it was asked to")
        if response.status_code != 200:
            raise Fatal(status_of(response))
        self._discard()

    def _receive(self, response: httpx.Response, resumed: bool) -> None:
        import httpx

        length = content_length(response)
        total = self._artifact.size or None
        if total is None and length is not None:
            total = self._received + length
        self._report_progress(self._received, total)
        try:
            for chunk in response.iter_raw():
                self._append(chunk, total)
        except httpx.TransportError as error:
            raise self._cut_off(describe(error), resumed) from None
        # With no Content-Length, httpx cannot tell a cut from the end.
        if length is None and total and self._received < total:
            raise self._cut_off("the connection closed before the end of the file", resumed)

    def _append(self, chunk: bytes, total: int | None) -> None:
        if self._stopped.is_set():
            raise Fatal("stopped")
        self._stream.write(chunk)
        self._stream.flush()
        self._hasher.update(chunk)
        self._received += len(chunk)
        start_writeback(self._stream, written=self._received, last_write=len(chunk))
        self._report_progress(self._received, total)
        if self._artifact.size is not None and self._received > self._artifact.size:
            self._discard()
            raise Fatal(f"wrong size: more than the {self._artifact.size} bytes expected")

    def _cut_off(self, cause: str, resumed: bool) -> Transient:
        """A download may be cut any number of times, so long as each resumption gets further."""
        progressed = resumed and self._received > self._furthest
        self._furthest = max(self._received, self._furthest)
        return Transient(cause, progressed=progressed)

    def _start_over(self, cause: str) -> Transient:
        """Give up on ranges. That happens only once, so it need not use up a retry."""
        self._discard()
        self._may_resume = False
        return Transient(cause, progressed=True)

    def _discard(self) -> None:
        self._stream.seek(0)
        self._stream.truncate()
        self._hasher = hashlib.sha256()
        self._received = 0


def _validator_of(headers: Mapping[str, str]) -> str | None:
    """A weak ETag, which starts with W/, cannot be used with ranges."""
    etag = headers.get("etag", "")
    return etag if etag.startswith('"') else headers.get("last-modified")
