"""A section's bytes in bounded memory. One that holds GPU code can be gigabytes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO, Any

BLOCK_SIZE = 4 * 1024 * 1024
_OVERLAP = 1024


def blocks_of(stream: IO[bytes], section: Any) -> Iterator[tuple[int, bytes]]:
    """A section in pieces that overlap, so that no name is cut in two, each with its offset in the file."""
    for start in range(0, section["sh_size"], BLOCK_SIZE):
        offset = section["sh_offset"] + start
        stream.seek(offset)
        block = stream.read(min(BLOCK_SIZE + _OVERLAP, section["sh_size"] - start))
        if not block:
            return
        yield offset, block
