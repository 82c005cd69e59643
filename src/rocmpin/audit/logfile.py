"""Read an error log of any size, in any encoding, in constant memory."""

from __future__ import annotations

import codecs
import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from rocmpin.errors import InputError
from rocmpin.files import STDIN, detect_encoding

_BLOCK_SIZE = 1024 * 1024
_CARRIED_OVER = 1024
"""Of a line that must be cut, this many characters wait for the next block, so that a message there stays whole."""


def log_name(path: str | Path) -> str:
    return STDIN if path == "-" else str(path)


def read_log(path: str | Path) -> Iterator[str]:
    """Runs of whole lines, about a megabyte at a time, from a file or, for `-`, standard input."""
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as stream:
            yield from _whole_lines(_decoded_blocks(stream))
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", log_name(path)) from None


def _decoded_blocks(stream: BinaryIO) -> Iterator[str]:
    block = stream.read(_BLOCK_SIZE)
    encoding, _ = detect_encoding(block)
    # A crashing program writes what it likes, and a stray byte must not hide the lines round it.
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    while block:
        yield decoder.decode(block)
        block = stream.read(_BLOCK_SIZE)


def _whole_lines(blocks: Iterator[str]) -> Iterator[str]:
    unfinished = ""
    for block in blocks:
        text = unfinished + block
        cut = text.rfind("\n") + 1 if "\n" in text else max(len(text) - _CARRIED_OVER, 0)
        yield text[:cut]
        unfinished = text[cut:]
    yield unfinished
