"""Bounds on what is read from outside, past which Python itself would fail or run out of memory."""

from __future__ import annotations

MOST_LINES = 2_000_000
"""A lock of 20,000 packages with a hundred hashes each. Every line costs memory once a file is split."""

MOST_DIGITS = 600
"""Python can be set to refuse to convert a longer number, and would then do so in the middle of comparing versions."""

_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_TOO_MANY_ZEROS = b"0" * (MOST_DIGITS + 1)


def find_overlong_number(text: str) -> int | None:
    """The offset of the first run of more than `MOST_DIGITS` digits."""
    if len(text) <= MOST_DIGITS:
        return None
    # One byte for each character. A regular expression would take several times as long over a large lock.
    offset = text.encode("ascii", "replace").translate(_DIGITS_AS_ZEROS).find(_TOO_MANY_ZEROS)
    return None if offset < 0 else offset


def has_overlong_number(text: str) -> bool:
    return find_overlong_number(text) is not None
