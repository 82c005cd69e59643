"""Failures that rocmpin reports as one line and a hint. A refusal is not one: it is a `Report`."""

from __future__ import annotations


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


class NetworkError(RocmpinError):
    """An address did not give what it should. Never a way to say that a project is absent."""

    def __init__(self, address: str, cause: str, *, hint: str = "") -> None:
        super().__init__(f"{address}: {cause}", hint=hint)
        self.address = address


class InstallError(RocmpinError):
    """The disk, pip or the environment failed."""
