"""What `setup.py install` and `setup.py develop` leave: .egg-info folders, egg links and easy-install.pth."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from rocmpin.files import write_atomically
from rocmpin.host.machine import distinct_folders, matches, read
from rocmpin.wheels import BadWheel, open_wheel

_PATH_FILE = "easy-install.pth"


def linked_folders(site: Path) -> list[Path]:
    """The checkouts and eggs that setuptools has put on the import path of this site-packages."""
    folders = [_target_of(link) for link in matches(site, "*.egg-link")]
    folders += [site / line for line in _lines(site / _PATH_FILE) if not line.startswith(("#", "import "))]
    return distinct_folders(Path(os.path.realpath(folder)) for folder in folders)


def links_to(folder: Path, site: Path) -> list[Path]:
    return [link for link in matches(site, "*.egg-link") if Path(os.path.realpath(_target_of(link))) == folder]


def take_off_path(folder: Path, site: Path) -> None:
    """Drop the folder's line from easy-install.pth, as pip does when it uninstalls. Raises `OSError`."""
    path_file = site / _PATH_FILE
    if not path_file.exists():
        return
    lines = path_file.read_bytes().splitlines(keepends=True)
    kept = [line for line in lines if Path(os.path.realpath(site / os.fsdecode(line.strip()))) != folder]
    write_atomically(path_file, b"".join(kept))


def _target_of(link: Path) -> Path:
    lines = _lines(link)
    return link.parent / lines[0] if lines else link.parent


def metadata_of(info: Path) -> bytes:
    """An .egg-info is a folder, or from distutils the metadata file itself. Raises `OSError`."""
    return info.read_bytes() if info.is_file() else _member(info, "PKG-INFO")


def _member(info: Path, name: str) -> bytes:
    """A file of a metadata folder, which may lie in a zipped egg. Empty if it cannot be read."""
    try:
        if not info.parent.is_file():
            return (info / name).read_bytes()
        with open_wheel(info.parent) as archive:
            return archive.read(f"{info.name}/{name}")
    except (OSError, KeyError, RuntimeError, BadWheel):
        return b""


def requirements_of(info: Path) -> tuple[str, ...]:
    """requires.txt as PEP 508. Its sections are headed `[extra]`, `[:marker]` or `[extra:marker]`."""
    requirements, condition = [], ""
    for line in _lines_of(_member(info, "requires.txt").decode(errors="replace")):
        if line.startswith("["):
            condition = _condition_of(line.strip("[]"))
        else:
            requirements.append(f"{line} ; {condition}" if condition else line)
    return tuple(requirements)


def _condition_of(section: str) -> str:
    extra, _, marker = section.partition(":")
    if extra and marker:
        return f'({marker}) and extra == "{extra}"'
    return f'extra == "{extra}"' if extra else marker


def files_of(info: Path, place: Path) -> list[Path] | None:
    """What pip would uninstall. None where nothing tells, as after distutils.

    `place` is where the .egg-info folder is while it is installed.
    """
    if listed := _lines(info / "installed-files.txt"):
        return [place / line for line in listed]
    top_level = _lines(info / "top_level.txt")
    if not top_level:
        return None
    shared = _lines(info / "namespace_packages.txt")
    files: list[Path] = []
    for module in top_level:
        if module.isidentifier() and module not in shared:
            files += files_under(place.parent / module)
            files += [*matches(place.parent, f"{module}.py"), *matches(place.parent, f"{module}.*so")]
    return files


def files_under(path: Path) -> Iterator[Path]:
    """The path itself if it is no folder, and nothing if it is not there. A link counts as a file."""
    if os.path.isdir(path) and not os.path.islink(path):
        for child in path.iterdir():
            yield from files_under(child)
    elif os.path.lexists(path):
        yield path


def _lines(path: Path) -> list[str]:
    return _lines_of(read(path))


def _lines_of(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip() and "\0" not in line]
