"""Read a few members of a wheel with range requests, without downloading it."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING, NamedTuple

from rocmpin.network.transport import FatalError, Transport, content_length, content_range, describe_status, read_body

if TYPE_CHECKING:
    import httpx


# Enough for the directory and METADATA of all but the largest wheels, in one request.
_TAIL_SIZE = 256 * 1024
_MIN_READ_SIZE = 64 * 1024


class RemoteFile(io.RawIOBase):
    """A seekable file over HTTP, with enough of the interface for `zipfile`.

    It fetches the tail first, where an archive keeps its central directory.
    """

    def __init__(self, transport: Transport, url: str, size: int | None) -> None:
        self._transport = transport
        self._url = url
        self._pieces: list[_Piece] = []
        self._position = 0
        self._size = 0
        # Some servers refuse a suffix range, so use one only when the size is unknown.
        self._fetch(f"{max(size - _TAIL_SIZE, 0)}-{size - 1}" if size else f"-{_TAIL_SIZE}")

    def _fetch(self, span: str) -> None:
        headers = {"Range": f"bytes={span}", "Accept-Encoding": "identity"}
        self._pieces.append(self._transport.get(self._url, self._read_piece, lambda: headers))

    def _read_piece(self, response: httpx.Response) -> _Piece:
        status = response.status_code
        length = content_length(response)
        if status == 200 and length is not None and length <= _TAIL_SIZE:
            # The range was ignored, but the whole file is no larger.
            self._size = length
            return _Piece(0, read_body(response))
        span = content_range(response)
        if span and span.file_size is not None:
            self._size = span.file_size
            return _Piece(span.start, read_body(response))
        if status in (200, 206, 400, 405, 416, 501):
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


class _Piece(NamedTuple):
    """A downloaded range of the file."""

    start: int
    data: bytes
