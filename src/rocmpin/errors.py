"""Failures that rocmpin reports as one line and a hint. A refusal is not one: it is a `Report`."""

from __future__ import annotations

from collections.abc import Sequence

from rocmpin.text import join_words


class RocmpinError(Exception):
    """The base of every error that rocmpin raises on purpose."""

    exit_code = 3

    def __init__(self, message: str, *, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint


class UsageError(RocmpinError):
    """The options or values given make no sense."""

    exit_code = 2


class InputError(UsageError):
    """A file cannot be read, or is not what it should be."""

    def __init__(self, message: str, file: str, line: int | None = None, *, hint: str = "") -> None:
        super().__init__(f"{file}:{line}: {message}" if line else f"{file}: {message}", hint=hint)
        self.fault, self.file, self.line = message, file, line


class NoDependencies(InputError):
    """A file is sound, and is no list of packages. A search skips it."""


class SeveralForRocm(InputError):
    """A file has several extras for ROCm, and nothing says which is meant."""

    def __init__(self, extras: Sequence[str], file: str) -> None:
        super().__init__(f"{join_words(extras)} are all for ROCm", file, hint="choose with --extra")
        self.extras = extras


class NoSuchExtra(InputError):
    """A file lacks the extra that was asked for."""


class NetworkError(RocmpinError):
    """A URL did not give what it should. Never a way to say that a project is absent."""

    def __init__(self, address: str, cause: str, *, hint: str = "") -> None:
        super().__init__(f"{address}: {cause}", hint=hint)
        self.address = address


class InstallError(RocmpinError):
    """The disk, pip or the environment failed."""


# Bounds on what is read from outside, past which Python itself would fail or run out of memory.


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
