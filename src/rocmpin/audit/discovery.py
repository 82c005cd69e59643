"""Find the files of a repository that may install something for ROCm.

Most files are ruled out by name, and most of the rest by a look at their bytes, so that few are ever parsed.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from rocmpin.files import SIZE_LIMIT
from rocmpin.lockfiles.document import Document
from rocmpin.matrix import Matrix, Part, rocm_named_in
from rocmpin.model import Requirement
from rocmpin.scripts.kinds import Kind, kind_by_name
from rocmpin.target import Platform, Release, names_rocm, platform_named, platform_of_last

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


_DEPENDENCY_FILE = re.compile(
    r".*(?:requirements|constraints|rocm).*\.(?:txt|in)|.*(?:env|conda|rocm).*\.ya?ml"
    r"|pylock.*\.toml|(?:pyproject|pixi)\.toml|(?:uv|poetry|pdm|pipfile|pixi)\.lock|pipfile"
)
_DEPENDENCY_DIRECTORIES = frozenset({"requirements", "constraints"})
_NEVER_ENTERED = (".git", ".hg", "node_modules", "site-packages", "__pycache__")
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_SHEBANG = re.compile(rb"#![^\n]*sh\b")
_HINTS_OF_ROCM = (b"rocm", b"amd", b"radeon")
_INSTALL = re.compile(rb"pip(?![a-z])[\s\S]{0,200}?(?:install|sync)")


_Entries = Sequence[os.DirEntry[str]]


class Found(NamedTuple):
    path: str
    """To open it by."""
    kind: Kind | None
    """None for a dependency file."""
    platform: Platform | None
    """The one that its path names."""
    error: OSError | None = None
    """Where it is a directory that cannot be listed."""


def top_of(directory: Path) -> Path:
    """The top of the repository that a directory is in, spelled as the directory is. The directory itself, if it is in none."""
    here = Path(os.path.abspath(directory))
    top = next((above for above in (here, *here.parents) if (above / ".git").exists()), here)
    return top if directory.is_absolute() else Path(os.path.relpath(top))


def path_from(top: Path, path: str | Path) -> str:
    return Path(os.path.relpath(path, top)).as_posix()


def platform_of_path(path_from_top: str) -> Platform | None:
    return platform_of_last(path_from_top.split("/"))


def search(directory: Path, top: Path) -> Iterator[Found]:
    """In the order of their paths, but for a directory's files coming before its directories. No link is followed."""
    start = f"{path_from(top, directory)}/".removeprefix("./")
    waiting = [(str(directory), start, ignored_above(str(top), start))]
    while waiting:
        path, relative, ignored = waiting.pop()
        try:
            with os.scandir(path) as listing:
                entries = {entry.name: entry for entry in listing}
        except OSError as error:
            yield Found(os.path.normpath(path), None, None, error)
            continue
        if relative != start and not entries.keys().isdisjoint(_MARKS_OF_AN_ENVIRONMENT):
            continue
        if ".gitignore" in entries:
            ignored = ignored.and_those_in(entries[".gitignore"].path, relative)
        in_order = [entries[name] for name in sorted(entries)]
        yield from _files_among(in_order, relative, ignored, is_first=relative == start)
        waiting += reversed(list(_directories_among(in_order, relative, ignored)))


def _directories_among(
    entries: _Entries, relative: str, ignored: IgnoreRules
) -> Iterator[tuple[str, str, IgnoreRules]]:
    for entry in entries:
        is_directory = entry.is_dir(follow_symlinks=False) and entry.name not in _NEVER_ENTERED
        if is_directory and not ignored.has(inner := f"{relative}{entry.name}/"):
            yield entry.path, inner, ignored


def _files_among(entries: _Entries, relative: str, ignored: IgnoreRules, *, is_first: bool) -> Iterator[Found]:
    """The first directory's dependency files are read whatever they mention: they are the project's own."""
    for entry, kind in _with_kinds(entries, directories=["", *relative.split("/")[:-1]]):
        path = relative + entry.name
        is_read_anyway = is_first and kind is None
        if (is_read_anyway or _may_be_for_rocm(entry.path, path, kind)) and not ignored.has(path):
            yield Found(os.path.normpath(entry.path), kind, platform_of_path(path))


def _with_kinds(entries: _Entries, directories: Sequence[str]) -> Iterator[tuple[os.DirEntry[str], Kind | None]]:
    """The scripts, and the dependency files, which have no kind."""
    for entry in entries:
        name = entry.name
        if name.endswith(".py") or not entry.is_file(follow_symlinks=False):
            continue
        if (kind := kind_by_name(name, directories[-1])) or _is_dependency_file(name, directories):
            yield entry, kind
        elif "." not in name and _SHEBANG.match(_bytes_of(entry.path, 128) or b""):
            yield entry, Kind.SHELL


def _is_dependency_file(name: str, directories: Sequence[str]) -> bool:
    if name.endswith((".txt", ".in")) and not _DEPENDENCY_DIRECTORIES.isdisjoint(directories):
        return True
    return _DEPENDENCY_FILE.fullmatch(name.lower()) is not None


def _may_be_for_rocm(path: str, relative: str, kind: Kind | None) -> bool:
    data = _bytes_of(path, SIZE_LIMIT)
    if data is None:
        return True  # so that it is reported
    data = data.replace(b"\0", b"").lower()  # without its zero bytes, UTF-16 is searched as ASCII is
    if not names_rocm(relative) and not _mentions_rocm(data):
        return False
    return kind is None or _INSTALL.search(data) is not None


def _mentions_rocm(data: bytes) -> bool:
    """The plain search is far quicker than the pattern, and rules out most files."""
    return any(hint in data for hint in _HINTS_OF_ROCM) and names_rocm(data.decode("latin-1"))


def _bytes_of(path: str, most: int) -> bytes | None:
    """None if it cannot be read. Python's file objects would take longer than the reading itself."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, min(most, os.fstat(descriptor).st_size))
        finally:
            os.close(descriptor)
    except OSError:
        return None


# What git would ignore. git itself is not asked, since a repository's settings can make it run a program.


class IgnoreRules(NamedTuple):
    """The patterns that are in force in one directory."""

    layers: tuple[tuple[str, GitIgnoreSpec], ...] = ()
    """Each with the directory that it starts from, as a path from the top that is empty or ends in a slash."""

    def and_those_in(self, file: str, directory: str) -> IgnoreRules:
        """A file that is missing or cannot be read adds none."""
        try:
            with open(file, encoding="utf-8-sig", errors="replace") as stream:
                lines = [line for line in stream.read().splitlines() if line and not line.startswith("#")]
        except OSError:
            return self
        return IgnoreRules((*self.layers, (directory, _compiled(lines)))) if lines else self

    def has(self, path: str) -> bool:
        """The path is from the top, and a directory's ends in a slash. The innermost file with a word on it decides."""
        for directory, patterns in reversed(self.layers):
            verdict = patterns.check_file(path[len(directory) :]).include
            if verdict is not None:
                return verdict
        return False


def ignored_above(top: str, directory: str) -> IgnoreRules:
    """The patterns that reach a directory from outside it."""
    ignored, above = IgnoreRules().and_those_in(os.path.join(top, ".git/info/exclude"), ""), ""
    for name in directory.split("/")[:-1]:
        ignored = ignored.and_those_in(os.path.join(top, above, ".gitignore"), above)
        above += f"{name}/"
    return ignored


def _compiled(lines: list[str]) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(lines)
    except ValueError:
        # git skips a pattern that it cannot read.
        return GitIgnoreSpec.from_lines(filter(_is_valid, lines))


def _is_valid(line: str) -> bool:
    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True


# Which platform a dependency file or a command is written for, by what it asks for and from where.


def platform_of(matrix: Matrix, document: Document) -> Platform | None:
    """None if nothing in it says. One sign of ROCm outweighs any others, which are then faults in a ROCm file."""
    signs = list(_signs(matrix, document))
    if document.header or any(map(names_rocm, signs)):
        return Platform.ROCM
    return Platform.OTHER if any(map(platform_named, signs)) else None


def is_for_rocm(matrix: Matrix, document: Document, by_path: Platform | None) -> bool:
    """Whether a dependency file has a framework or an add-on, and wants it for ROCm."""
    governed = [one for one in (*document.requirements, *document.constraints) if matrix.is_managed(one.name)]
    if platform_of(matrix, document) is Platform.ROCM:
        return bool(governed)
    # Its name speaks only for its own lines. A file that it includes is every platform's, and expects a framework.
    return by_path is Platform.ROCM and any(one.location and one.location.file == document.name for one in governed)


def rocm_of(matrix: Matrix, document: Document) -> Release | None:
    """The release that its indexes and labels name."""
    named = (rocm_named_in(sign) for sign in _signs(matrix, document) if matrix.package(sign) is None)
    return next(filter(None, named), None)


def _signs(matrix: Matrix, document: Document) -> Iterator[str]:
    yield from document.chosen
    indexes = (document.index_url or "", *document.extra_index_urls, *document.find_links, *document.routing.shared)
    yield from map(unquote, indexes)
    for requirement in (*document.requirements, *document.constraints):
        if matrix.role(requirement.name) and requirement.applies(document.target):
            yield from _signs_of(matrix, requirement)
        else:
            yield from requirement.extras
    for unnamed in document.unpinnable:
        yield from unnamed.requirement.extras


def _signs_of(matrix: Matrix, requirement: Requirement) -> Iterator[str]:
    # NVIDIA's libraries are left out: a freeze of any environment may have some.
    if matrix.part(requirement.name) is not Part.CUDA:
        yield requirement.name
    yield from requirement.extras
    yield (requirement.pin and requirement.pin.local) or requirement.variant or ""
    yield requirement.index or ""
    # A path on this machine may hold any word by chance.
    url = unquote(requirement.url or "")
    yield url.rpartition("/")[2] if url.startswith("file:") else url
