"""Get what has been written onto the disk, so that it survives a power cut."""

from __future__ import annotations

import errno
import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from ctypes import CDLL

_WRITEBACK_STEP = 8 * 1024 * 1024
_SYNC_FILE_RANGE_WRITE = 2
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP)


def flush(path: Path) -> None:
    """Wait until a file's contents, or the names in a directory, are on the disk. Raises `OSError`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    finally:
        os.close(descriptor)


def flush_file_system(directory: Path) -> None:
    """Wait until all that was written to the directory's file system is on the disk. Raises `OSError`.

    One `syncfs` does the work of an `fsync` for each of ten thousand files, and covers what subprocesses wrote.
    """
    libc = _libc()
    if libc is None:
        os.sync()
        return
    import ctypes

    descriptor = os.open(directory, os.O_RDONLY)
    try:
        if libc.syncfs(descriptor) == 0:
            return
        number = ctypes.get_errno()
    finally:
        os.close(descriptor)
    if number not in _UNSUPPORTED:
        raise OSError(number, os.strerror(number), str(directory))
    os.sync()


def start_writeback(stream: BinaryIO, *, written: int, last_write: int) -> None:
    """Have the disk start on a growing file, every few megabytes, so that a later flush has little to wait for.

    Left alone, the kernel would begin only after half a minute. This is a hint: it neither waits nor fails.
    """
    has_passed_a_step = written % _WRITEBACK_STEP < last_write
    if has_passed_a_step and (libc := _libc()):
        from ctypes import c_int64

        libc.sync_file_range(stream.fileno(), c_int64(0), c_int64(written), _SYNC_FILE_RANGE_WRITE)


@cache
def _libc() -> CDLL | None:
    """Load the C library, for two Linux calls that `os` lacks. Return None on other systems, or without ctypes."""
    if os.name != "posix":
        return None
    try:
        import ctypes
    except ImportError:
        return None
    libc = ctypes.CDLL(None, use_errno=True)
    return libc if hasattr(libc, "syncfs") and hasattr(libc, "sync_file_range") else None
