"""Read a few members of a wheel with range requests, without downloading it."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING, NamedTuple

from rocmpin.network.transport import (
    FatalError,
    Transport,
    content_length,
    content_range,
    describe_status,
    read_body,
    unless_current,
    validator_of,
)

if TYPE_CHECKING:
    import httpx


# Enough for the directory and METADATA of all but the largest wheels, in one request.
_TAIL_SIZE = 256 * 1024
_MIN_READ_SIZE = 64 * 1024
_SMALL_FILE = 1024 * 1024
"""A file up to this size is read to its end when the server ignores the range and sends it all."""


class RemoteFile(io.RawIOBase):
    """A seekable file over HTTP, with enough of the interface for `zipfile`.

    It fetches the tail first, where an archive keeps its central directory.
    """

    def __init__(self, transport: Transport, url: str, size: int | None, known_validator: str | None = None) -> None:
        """Fetch the tail. Raises `RangesUnsupported`, or `Unchanged` if the file still has `known_validator`."""
        self._transport = transport
        self._url = url
        self._pieces: list[_Piece] = []
        self._position = 0
        self._size = size or 0
        self._condition = unless_current(known_validator)
        self.validator: str | None = None
        """The ETag or date by which the server knows this version of the file."""
        self._fetch_tail()

    def _fetch_tail(self) -> None:
        """Fetch the end of the file. Some servers refuse a suffix range, so one is used only if the size is unknown."""
        if not self._size:
            try:
                self._fetch(f"-{_TAIL_SIZE}")
                return
            except _RangeRefused:
                self._fetch("0-0")  # the answer tells the size
        self._fetch(f"{max(self._size - _TAIL_SIZE, 0)}-{self._size - 1}")

    def _fetch(self, span: str) -> None:
        headers = {"Range": f"bytes={span}", "Accept-Encoding": "identity", **self._condition}
        self._pieces.append(self._transport.get(self._url, self._read_piece, lambda: headers))
        self._condition = {}

    def _read_piece(self, response: httpx.Response) -> _Piece:
        status = response.status_code
        if status == 304 and self._condition:
            raise Unchanged
        self.validator = validator_of(response)
        length = content_length(response)
        if status == 200 and length is not None and length <= _SMALL_FILE:
            self._size = length
            return _Piece(0, read_body(response))
        span = content_range(response)
        if span and span.file_size is not None:
            self._size = span.file_size
            return _Piece(span.start, read_body(response))
        if status in (400, 405, 416, 501) or (status == 200 and response.headers.get("accept-ranges") == "bytes"):
            raise _RangeRefused
        if status in (200, 206):
            raise RangesUnsupported
        raise FatalError(describe_status(response))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        position = origins[whence] + offset
        if position < 0:
            raise OSError("before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self._size if size < 0 else min(start + size, self._size)
        if start >= end:
            return b""
        if self._downloaded(start, end) is None:
            read_ahead_to = min(max(end, start + _MIN_READ_SIZE), self._size)
            self._fetch(f"{start}-{read_ahead_to - 1}")
        data = self._downloaded(start, end)
        if data is None:
            raise RangesUnsupported
        self._position = end
        return data

    def _downloaded(self, start: int, end: int) -> bytes | None:
        """Return the bytes of a range, or None unless one downloaded piece has them all."""
        for piece in self._pieces:
            if piece.start <= start and end <= piece.start + len(piece.data):
                return piece.data[start - piece.start : end - piece.start]
        return None


class RangesUnsupported(Exception):
    """The server does not answer range requests."""


class _RangeRefused(RangesUnsupported):
    """The server would not send this range, though it may send one that is written otherwise."""


class Unchanged(Exception):
    """The file is the one that was read before."""


class _Piece(NamedTuple):
    """A downloaded range of the file."""

    start: int
    data: bytes
