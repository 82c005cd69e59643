"""Questions about paths that the swap, its recovery and a repair ask."""

from __future__ import annotations

import os
from pathlib import Path


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def is_folder(path: Path) -> bool:
    """A link to a folder is not one: it moves as a file does."""
    return path.is_dir() and not path.is_symlink()


def is_bytecode(path: Path) -> bool:
    return path.parent.name == "__pycache__" and path.suffix == ".pyc"


def source_of(path: Path) -> Path:
    """The source that a bytecode file was compiled from. Any other file stands for itself."""
    return path.parent.with_name(f"{path.name.partition('.')[0]}.py") if is_bytecode(path) else path


def same_bytes(first: Path, second: Path) -> bool:
    import filecmp

    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)
