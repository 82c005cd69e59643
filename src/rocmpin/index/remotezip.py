"""Read a few members of a wheel with range requests, without downloading it."""

from __future__ import annotations

import io
import re
from typing import TYPE_CHECKING

from rocmpin.index.transport import Fatal, Transport, read_body, status_of

if TYPE_CHECKING:
    import httpx

# Enough for the directory and METADATA of all but the largest wheels, in one request.
_TAIL = 256 * 1024
_LEAST_READ = 64 * 1024


class NoRanges(Exception):
    """The server does not serve ranges."""


class RemoteFile(io.RawIOBase):
    def __init__(self, transport: Transport, url: str, size: int | None) -> None:
        self._transport, self._url = transport, url
        self._pieces: list[tuple[int, bytes]] = []
        self._position = self._size = 0
        # Some servers refuse a suffix range, so use one only when the size is unknown.
        self._fetch(f"{max(size - _TAIL, 0)}-{size - 1}" if size else f"-{_TAIL}")

    def _fetch(self, span: str) -> None:
        headers = {"Range": f"bytes={span}", "Accept-Encoding": "identity"}
        self._pieces.append(self._transport.get(self._url, self._piece, lambda: headers))

    def _piece(self, response: httpx.Response) -> tuple[int, bytes]:
        status, length = response.status_code, response.headers.get("content-length", "")
        if status == 200 and length.isdecimal() and int(length) <= _TAIL:
            self._size = int(length)
            return 0, read_body(response)
        span = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("content-range", ""))
        if status == 206 and span:
            self._size = int(span[2])
            return int(span[1]), read_body(response)
        if status in (200, 206, 400, 405, 416, 501):
            raise NoRanges
        raise Fatal(status_of(response))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self._size if size < 0 else min(start + size, self._size)
        if start >= end:
            return b""
        if self._held(start, end) is None:
            self._fetch(f"{start}-{min(max(end, start + _LEAST_READ), self._size) - 1}")
        data = self._held(start, end)
        if data is None:
            raise NoRanges
        self._position = end
        return data

    def _held(self, start: int, end: int) -> bytes | None:
        return next((d[start - at : end - at] for at, d in self._pieces if at <= start and end <= at + len(d)), None)
