"""Read an error log of any size, in UTF-8 or UTF-16, in constant memory."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import webencodings

from rocmpin.errors import InputError
from rocmpin.files import STDIN

_BLOCK_SIZE = 1024 * 1024
_LONGEST_LINE = 1024 * 1024
_OVERLAP = 2048
"""A longer line comes in pieces that share this many characters, so that a message at a cut is whole in the next."""


def log_name(path: str | Path) -> str:
    return STDIN if path == "-" else str(path)


def read_log(path: str | Path) -> Iterator[str]:
    """Runs of whole lines, about a megabyte at a time, from a file or, for `-`, standard input."""
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as stream:
            blocks = iter(lambda: stream.read(_BLOCK_SIZE), b"")
            # A crashing program writes what it likes, and a stray byte must not hide the lines round it.
            texts, _ = webencodings.iter_decode(blocks, "utf-8", errors="replace")
            yield from _whole_lines(texts)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", log_name(path)) from None


def _whole_lines(blocks: Iterator[str]) -> Iterator[str]:
    unfinished = ""
    for block in blocks:
        text = unfinished + block
        end_of_lines = text.rfind("\n") + 1
        unfinished = text[end_of_lines:]
        if end_of_lines:
            yield text[:end_of_lines]
        if len(unfinished) > _LONGEST_LINE:
            yield unfinished
            unfinished = unfinished[-_OVERLAP:]
    yield unfinished
