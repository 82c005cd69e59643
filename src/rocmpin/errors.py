"""The errors that rocmpin reports as one line and a hint, and the limits past which it rejects input.

A refusal is not an error: it is a `Report`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rocmpin.text import join_words, split_words

# Limits on input, past which Python itself would fail or run out of memory.
MOST_LINES = 2_000_000
"""Enough lines for a lock of 20,000 packages with a hundred hashes each. Each line costs memory."""

MOST_DIGITS = 600
"""The longest number allowed. Python can be set to refuse a longer one, and would fail while comparing versions."""

_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_TOO_MANY_ZEROS = b"0" * (MOST_DIGITS + 1)
_MOST_CHOICES_LISTED = 19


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
    """A file is valid, but is not a list of packages. A search for files skips it."""


class NotJudged(InputError):
    """A file was not read, and an audit does not hold that against it."""


class BeyondLimit(NotJudged):
    """A file may well be valid, but is too large or too intricate for rocmpin."""


class SeveralForRocm(InputError):
    """A file has several extras for ROCm, and nothing says which is meant."""

    def __init__(self, extras: Sequence[str], file: str) -> None:
        super().__init__(f"{join_words(extras)} are all for ROCm", file, hint="choose with --extra")
        self.extras = extras


class NoSuchExtra(InputError):
    """A file lacks the extra that was asked for."""


class NetworkError(RocmpinError):
    """A request for a URL failed. It never means that a project is absent from an index."""

    def __init__(self, address: str, cause: str, *, hint: str = "") -> None:
        super().__init__(f"{address}: {cause}", hint=hint)
        self.address = address


class InstallError(RocmpinError):
    """The disk, pip or the environment failed."""


class BuildFailed(InstallError):
    """A build back end ran and failed. `shown` is the source, which for a directory is its absolute path.

    `sdist` is the name of its package, if it is an sdist.
    """

    def __init__(self, shown: str, cause: str, *, hint: str, sdist: str | None = None) -> None:
        super().__init__(f"the build of {shown} failed:\n{cause}", hint=hint)
        self.shown, self.sdist = shown, sdist


class NeedsFramework(InstallError):
    """A build asks for a framework that it has not been given. A caller that can give it tries again."""

    def __init__(self, shown: str, name: str) -> None:
        super().__init__(f"{shown} is built against {name}, which was not asked for", hint=f"add {name} to the command")


def find_overlong_number(text: str) -> int | None:
    """Return the offset of the first run of more than `MOST_DIGITS` digits, or None."""
    if len(text) <= MOST_DIGITS:
        return None
    # One byte for each character. A regular expression would take several times as long over a large lock.
    offset = text.encode("ascii", "replace").translate(_DIGITS_AS_ZEROS).find(_TOO_MANY_ZEROS)
    return None if offset < 0 else offset


def has_overlong_number(text: str) -> bool:
    return find_overlong_number(text) is not None


def names_among(values: Sequence[str] | None, known: Iterable[str], kind: str) -> frozenset[str]:
    """Return the names in the values, and refuse any that is not `known`."""
    names, choices = frozenset(split_words(values)), list(known)
    if unknown := names.difference(choices):
        raise UsageError(f"{min(unknown)!r} is not a {kind}", hint=suggestion(min(unknown), choices))
    return names


def suggestion(name: str, choices: Sequence[str], most_listed: int = _MOST_CHOICES_LISTED) -> str:
    """Return a "did you mean" hint with the closest choices, or with all of them if they are few and none is close."""
    import difflib

    close: Sequence[str] = difflib.get_close_matches(name, choices, 3)
    if not close and len(choices) <= most_listed:
        close = choices
    return f"did you mean {join_words(close, 'or')}?" if close else ""
