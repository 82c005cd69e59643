"""Find the files of a repository that may install something for ROCm, and tell which platform a file is for.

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
from rocmpin.scripts.kinds import ScriptKind, kind_by_name
from rocmpin.target import Platform, Release, names_rocm, platform_named, platform_of_last

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


_DEPENDENCY_FILE = re.compile(
    r".*(?:requirements|constraints|rocm).*\.(?:txt|in)|.*(?:env|conda|rocm).*\.ya?ml"
    r"|pylock.*\.toml|(?:pyproject|pixi)\.toml|(?:uv|poetry|pdm|pipfile|pixi)\.lock|pipfile"
)
_DEPENDENCY_DIRECTORIES = frozenset({"requirements", "constraints"})
_SKIPPED_DIRECTORIES = (".git", ".hg", "node_modules", "site-packages", "__pycache__")
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")
_SHEBANG = re.compile(rb"#![^\n]*sh\b")
_HINTS_OF_ROCM = (b"rocm", b"amd", b"radeon")
_INSTALL = re.compile(rb"pip(?![a-z])[\s\S]{0,200}?(?:install|sync)")


_Entries = Sequence[os.DirEntry[str]]


class DiscoveredFile(NamedTuple):
    """A file that may install something for ROCm, or a directory that could not be searched."""

    path: str
    """The path to open it by."""
    kind: ScriptKind | None
    """The kind of script, or None for a dependency file."""
    platform: Platform | None
    """The platform that its path names."""
    error: OSError | None = None
    """The reason, if it is a directory that cannot be listed."""


def discover(directory: Path, root: Path) -> Iterator[DiscoveredFile]:
    """Yield the files under a directory in order, each directory's own before those below it. No link is followed."""
    start = f"{relative_path(root, directory)}/".removeprefix("./")
    waiting = [(str(directory), start, _inherited_rules(str(root), start))]
    while waiting:
        path, relative, rules = waiting.pop()
        try:
            with os.scandir(path) as listing:
                entries = {entry.name: entry for entry in listing}
        except OSError as error:
            yield DiscoveredFile(os.path.normpath(path), None, None, error)
            continue
        if relative != start and not entries.keys().isdisjoint(_ENVIRONMENT_MARKERS):
            continue
        if ".gitignore" in entries:
            rules = rules.with_file(entries[".gitignore"].path, relative)
        in_order = [entries[name] for name in sorted(entries)]
        yield from _files_among(in_order, relative, rules, is_first=relative == start)
        waiting += reversed(list(_directories_among(in_order, relative, rules)))


def repository_root(directory: Path) -> Path:
    """Return the root of the repository that a directory is in, or else the directory itself.

    The result is relative if the directory is.
    """
    here = Path(os.path.abspath(directory))
    root = next((above for above in (here, *here.parents) if (above / ".git").exists()), here)
    return root if directory.is_absolute() else Path(os.path.relpath(root))


def relative_path(root: Path, path: str | Path) -> str:
    return Path(os.path.relpath(path, root)).as_posix()


def platform_of_path(path_from_root: str) -> Platform | None:
    return platform_of_last(path_from_root.split("/"))


def _directories_among(
    entries: _Entries, relative: str, rules: _IgnoreRules
) -> Iterator[tuple[str, str, _IgnoreRules]]:
    for entry in entries:
        is_directory = entry.is_dir(follow_symlinks=False) and entry.name not in _SKIPPED_DIRECTORIES
        if is_directory and not rules.ignores(inner := f"{relative}{entry.name}/"):
            yield entry.path, inner, rules


def _files_among(entries: _Entries, relative: str, rules: _IgnoreRules, *, is_first: bool) -> Iterator[DiscoveredFile]:
    """Yield the files worth parsing. The first directory's dependency files always are, being the project's own."""
    for entry, kind in _with_kinds(entries, directories=["", *relative.split("/")[:-1]]):
        path = relative + entry.name
        is_read_anyway = is_first and kind is None
        if (is_read_anyway or _may_be_for_rocm(entry.path, path, kind)) and not rules.ignores(path):
            yield DiscoveredFile(os.path.normpath(entry.path), kind, platform_of_path(path))


def _with_kinds(entries: _Entries, directories: Sequence[str]) -> Iterator[tuple[os.DirEntry[str], ScriptKind | None]]:
    """Yield the scripts with their kinds, and the dependency files with None."""
    for entry in entries:
        name = entry.name
        if name.endswith(".py") or not entry.is_file(follow_symlinks=False):
            continue
        if (kind := kind_by_name(name, directories[-1])) or _is_dependency_file(name, directories):
            yield entry, kind
        elif "." not in name and _SHEBANG.match(_read_bytes(entry.path, 128) or b""):
            yield entry, ScriptKind.SHELL


def _is_dependency_file(name: str, directories: Sequence[str]) -> bool:
    if name.endswith((".txt", ".in")) and not _DEPENDENCY_DIRECTORIES.isdisjoint(directories):
        return True
    return _DEPENDENCY_FILE.fullmatch(name.lower()) is not None


def _may_be_for_rocm(path: str, relative: str, kind: ScriptKind | None) -> bool:
    data = _read_bytes(path, SIZE_LIMIT)
    if data is None:
        return True  # so that it is reported
    data = data.replace(b"\0", b"").lower()  # without its zero bytes, UTF-16 is searched as ASCII is
    if not names_rocm(relative) and not _mentions_rocm(data):
        return False
    return kind is None or _INSTALL.search(data) is not None


def _mentions_rocm(data: bytes) -> bool:
    """Whether lower-case bytes name ROCm. The plain search is far quicker than the pattern, and rules out most."""
    return any(hint in data for hint in _HINTS_OF_ROCM) and names_rocm(data.decode("latin-1"))


def _read_bytes(path: str, limit: int) -> bytes | None:
    """Return a file's first bytes, or None if it is unreadable. A file object would take longer than the reading."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, min(limit, os.fstat(descriptor).st_size))
        finally:
            os.close(descriptor)
    except OSError:
        return None


# What git would ignore


class _IgnoreRules(NamedTuple):
    """The gitignore patterns that are in force in one directory.

    git itself is not asked, since a repository's settings can make it run a program.
    """

    layers: tuple[tuple[str, GitIgnoreSpec], ...] = ()
    """Each file's patterns with their directory, as a path from the root that is empty or ends in a slash."""

    def with_file(self, file: str, directory: str) -> _IgnoreRules:
        """Return these rules with those of an ignore file. One that is missing or unreadable adds none."""
        try:
            with open(file, encoding="utf-8-sig", errors="replace") as stream:
                lines = [line for line in stream.read().splitlines() if line and not line.startswith("#")]
        except OSError:
            return self
        return _IgnoreRules((*self.layers, (directory, _compile_patterns(lines)))) if lines else self

    def ignores(self, path: str) -> bool:
        """Whether a path from the root is ignored. A directory's ends in a slash, and the innermost match decides."""
        for directory, patterns in reversed(self.layers):
            verdict = patterns.check_file(path[len(directory) :]).include
            if verdict is not None:
                return verdict
        return False


def _inherited_rules(root: str, directory: str) -> _IgnoreRules:
    """Return the patterns that reach a directory from outside it."""
    rules, above = _IgnoreRules().with_file(os.path.join(root, ".git/info/exclude"), ""), ""
    for name in directory.split("/")[:-1]:
        rules = rules.with_file(os.path.join(root, above, ".gitignore"), above)
        above += f"{name}/"
    return rules


def _compile_patterns(lines: list[str]) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(lines)
    except ValueError:
        # git skips a pattern that it cannot read.
        return GitIgnoreSpec.from_lines(filter(_is_valid_pattern, lines))


def _is_valid_pattern(line: str) -> bool:
    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True


# Which platform a dependency file or a command is written for


def platform_of(matrix: Matrix, document: Document) -> Platform | None:
    """Return the platform that a file's requirements and indexes name, if any.

    One sign of ROCm outweighs any others, which are then faults in a ROCm file.
    """
    hints = list(_platform_hints(matrix, document))
    if document.header or any(map(names_rocm, hints)):
        return Platform.ROCM
    return Platform.OTHER if any(map(platform_named, hints)) else None


def is_for_rocm(matrix: Matrix, document: Document, by_path: Platform | None) -> bool:
    """Whether a dependency file has a framework or an add-on, and wants it for ROCm."""
    managed = [line for line in (*document.requirements, *document.constraints) if matrix.is_managed(line.name)]
    if platform_of(matrix, document) is Platform.ROCM:
        return bool(managed)
    # Its name speaks only for its own lines. A file that it includes is every platform's, and expects a framework.
    return by_path is Platform.ROCM and any(line.location and line.location.file == document.name for line in managed)


def rocm_of(matrix: Matrix, document: Document) -> Release | None:
    """Return the ROCm release that a file's indexes and labels name, if any."""
    named = (rocm_named_in(hint) for hint in _platform_hints(matrix, document) if matrix.package(hint) is None)
    return next(filter(None, named), None)


def _platform_hints(matrix: Matrix, document: Document) -> Iterator[str]:
    """Yield the texts of a file that may name a platform: its extras, indexes, packages and labels."""
    yield from document.chosen
    indexes = (document.index_url or "", *document.extra_index_urls, *document.find_links, *document.routing.shared)
    yield from map(unquote, indexes)
    for requirement in (*document.requirements, *document.constraints):
        if matrix.role(requirement.name) and requirement.applies(document.target):
            yield from _hints_of(matrix, requirement)
        else:
            yield from requirement.extras
    for unnamed in document.unpinnable:
        yield from unnamed.requirement.extras


def _hints_of(matrix: Matrix, requirement: Requirement) -> Iterator[str]:
    # NVIDIA's libraries are left out: a freeze of any environment may have some.
    if matrix.part(requirement.name) is not Part.CUDA:
        yield requirement.name
    yield from requirement.extras
    yield (requirement.pin and requirement.pin.local) or requirement.variant or ""
    yield requirement.index or ""
    # A path on this machine may hold any word by chance.
    url = unquote(requirement.url or "")
    yield url.rpartition("/")[2] if url.startswith("file:") else url
