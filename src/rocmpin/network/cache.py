"""A disk cache that many processes can share, and whose failure only ever costs time."""

from __future__ import annotations

import contextlib
import hashlib
import json
import logging
import os
import zlib
from pathlib import Path
from typing import Any

from rocmpin.errors import InstallError
from rocmpin.files import LAYOUT, cache_root, write_atomically

logger = logging.getLogger(__name__)

_SECTIONS = ("pages", "metadata", "files", "unpacked", "built", "checkouts", "partial", "facts", "logs")


class Cache:
    """The cache directory, with a subdirectory for each section. Small values are stored as JSON, by key."""

    def __init__(self, root: Path | None = None) -> None:
        self.root = root or cache_root()

    def directory(self, section: str) -> Path:
        return self.root / LAYOUT / section

    def path(self, section: str, key: str) -> str:
        """Return the path of a key's file.

        It is a string, since a `Path` takes longer to make than the file does to read, and a search may read thousands.
        """
        return f"{self.root}/{LAYOUT}/{section}/{digest(key)}"

    def read(self, section: str, key: str) -> Any:
        """Return the stored value, or None if it is missing or damaged. The next write replaces a damaged one."""
        return read_checked(self.path(section, key))

    def write(self, section: str, key: str, value: object) -> None:
        with contextlib.suppress(OSError):  # the write will fail too, and log it
            self.directory(section).mkdir(parents=True, exist_ok=True)
        write_checked(Path(self.path(section, key)), value)

    def usage(self) -> dict[str, tuple[int, int]]:
        """Return the number of files and of bytes in each section."""
        usage = {}
        for section in _SECTIONS:
            sizes = _file_sizes(self.directory(section))
            usage[section] = (len(sizes), sum(sizes))
        return usage

    def clear(self) -> None:
        """Remove rocmpin's own directories only: the root may be one that the user keeps other things in."""
        for section in _SECTIONS:
            self.empty(section)

    def empty(self, section: str) -> None:
        """Remove one section with all that it holds."""
        for path in self.directory(section).glob("*"):
            discard(path)
        with contextlib.suppress(OSError):  # another run may be filling it again
            self.directory(section).rmdir()


def digest(text: str) -> str:
    """Return a short hash of the text, fit for a file name."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:40]


def read_checked(path: str | Path) -> Any:
    """Return what `write_checked` wrote, or None if the file is missing or damaged."""
    try:
        with open(path, "rb", buffering=0) as stream:
            checksum, _, body = stream.read().partition(b"\n")
        return json.loads(body) if int(checksum, 16) == zlib.crc32(body) else None
    except (OSError, ValueError):
        return None


def write_checked(path: Path, value: object) -> None:
    """Write a value as JSON after a line with its checksum, which is cheaper than syncing to the disk.

    A failure is only logged.
    """
    body = json.dumps(value, separators=(",", ":")).encode()
    try:
        write_atomically(path, b"%x\n%s" % (zlib.crc32(body), body), durable=False)
    except OSError as error:
        logger.debug("cannot write to %s: %s", path.parent, error.strerror)


def discard(path: Path) -> None:
    """Remove a file or a directory that other runs may be using. It is renamed first, so they see all of it or none."""
    import shutil

    doomed = path.with_name(f"removed-{os.urandom(8).hex()}")
    try:
        path.rename(doomed)
        if doomed.is_dir() and not doomed.is_symlink():
            shutil.rmtree(doomed, ignore_errors=True)  # a write that was under way may still land in it
            shutil.rmtree(doomed)
        else:
            doomed.unlink()
    except FileNotFoundError:
        return
    except OSError as error:
        raise InstallError(f"{path}: cannot be removed: {error.strerror}") from None


def _file_sizes(root: Path) -> list[int]:
    sizes = []
    for directory, _, names in os.walk(root):
        for name in names:
            with contextlib.suppress(OSError):  # another process may have just moved it
                sizes.append(os.lstat(os.path.join(directory, name)).st_size)
    return sizes
