"""The shipped matrix, kept ready-made in the cache: parsing it would be a fifth of a warm run.

It is a pickle, which can run code as bytecode can. So it is read only from a file that this user alone could have
written. Whatever goes wrong, the matrix is parsed instead.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import stat
import sys
import zlib
from collections.abc import Callable
from pathlib import Path

import packaging

from rocmpin.cachedir import LAYOUT, cache_root
from rocmpin.files import write_atomically
from rocmpin.matrix.lookup import Matrix

_PACKAGE = Path(__file__).parent.parent
_CHECKSUM_SIZE = 4


def remembered(source: Path, parse: Callable[[], Matrix]) -> Matrix:
    if not hasattr(os, "getuid"):
        return parse()  # on Windows a file's mode does not tell who could have written it
    path = cache_root() / LAYOUT / "facts" / f"matrix-{os.getuid()}-{zlib.crc32(os.fsencode(source)):08x}"
    stamp = _stamp(source)
    with contextlib.suppress(OSError):
        if matrix := _read(path, stamp):
            return matrix
    matrix = parse()
    with contextlib.suppress(OSError):
        _write(path, stamp, matrix)
    return matrix


def _stamp(source: Path) -> bytes:
    """It changes with the file, and with the code whose objects are in the snapshot."""
    files = [source, _PACKAGE / "model.py", _PACKAGE / "releases.py", *sorted(Path(__file__).parent.glob("*.py"))]
    states = [(status.st_mtime_ns, status.st_size) for status in map(os.stat, files)]
    return repr((sys.hexversion, packaging.__version__, states)).encode()


def _checksum(stamp: bytes, body: bytes) -> bytes:
    return zlib.crc32(body, zlib.crc32(stamp)).to_bytes(_CHECKSUM_SIZE, "big")


def _read(path: Path, stamp: bytes) -> Matrix | None:
    with open(path, "rb") as stream:
        status = os.fstat(stream.fileno())
        if status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            return None
        checksum, body = stream.read(_CHECKSUM_SIZE), stream.read()
    if checksum != _checksum(stamp, body):
        return None  # stale, or damaged
    matrix: Matrix = pickle.loads(body)
    return matrix


def _write(path: Path, stamp: bytes, matrix: Matrix) -> None:
    body = pickle.dumps(matrix, pickle.HIGHEST_PROTOCOL)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # or the new file would take over the old one's mode
    write_atomically(path, _checksum(stamp, body) + body, durable=False, mode=0o600)
