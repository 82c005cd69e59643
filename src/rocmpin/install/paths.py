"""Questions about paths that the swap and its recovery both ask."""

from __future__ import annotations

import os
from pathlib import Path


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def is_folder(path: Path) -> bool:
    """A link to a folder is not one: it moves as a file does."""
    return path.is_dir() and not path.is_symlink()


def same_bytes(first: Path, second: Path) -> bool:
    import filecmp

    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)
