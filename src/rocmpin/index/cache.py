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

from rocmpin.cachedir import LAYOUT, cache_root
from rocmpin.errors import InstallError
from rocmpin.files import write_atomically

logger = logging.getLogger(__name__)

SECTIONS = ("pages", "metadata", "files", "built", "checkouts", "partial", "facts")


def digest(text: str) -> str:
    """A file name for any key."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:40]


class Cache:
    def __init__(self, root: Path | None = None) -> None:
        self.root = root or cache_root()

    def folder(self, section: str) -> Path:
        return self.root / LAYOUT / section

    def read(self, section: str, key: str) -> Any:
        """The value, or None if it is missing or damaged. The next write heals it."""
        try:
            checksum, _, body = (self.folder(section) / digest(key)).read_bytes().partition(b"\n")
            return json.loads(body) if int(checksum, 16) == zlib.crc32(body) else None
        except (OSError, ValueError):
            return None

    def write(self, section: str, key: str, value: object) -> None:
        """A checksum goes on the first line, which is cheaper than syncing each entry to the disk."""
        body = json.dumps(value, separators=(",", ":")).encode()
        try:
            self.folder(section).mkdir(parents=True, exist_ok=True)
            write_atomically(self.folder(section) / digest(key), b"%x\n%s" % (zlib.crc32(body), body), durable=False)
        except OSError as error:
            logger.debug("cannot write to %s: %s", self.folder(section), error.strerror)

    def usage(self) -> dict[str, tuple[int, int]]:
        """The number of files and of bytes in each section."""
        usage = {}
        for section in SECTIONS:
            sizes = _file_sizes(self.folder(section))
            usage[section] = (len(sizes), sum(sizes))
        return usage

    def clear(self) -> None:
        """Remove rocmpin's own folders only: the root may be one that the user keeps other things in."""
        import shutil

        for section in SECTIONS:
            try:
                shutil.rmtree(self.folder(section))
            except FileNotFoundError:
                continue
            except OSError as error:
                raise InstallError(f"{error.filename}: cannot be removed: {error.strerror}") from None


def _file_sizes(root: Path) -> list[int]:
    sizes = []
    for folder, _, names in os.walk(root):
        for name in names:
            with contextlib.suppress(OSError):  # another process may have just moved it
                sizes.append(os.lstat(os.path.join(folder, name)).st_size)
    return sizes
