"""Find the files of a repository that may install something for ROCm.

Most files are ruled out by name, and most of the rest by a look at their bytes, so that few are ever parsed.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rocmpin.files import SIZE_LIMIT
from rocmpin.project.walk import Directory, is_tracked, read_bytes, walk
from rocmpin.scripts.kinds import ScriptKind, kind_by_name
from rocmpin.target import Platform, names_rocm, platform_of_last

_DEPENDENCY_FILE = re.compile(
    r".*(?:requirements|constraints|rocm).*\.(?:txt|in)|.*(?:env|conda|rocm).*\.ya?ml"
    r"|pylock.*\.toml|(?:pyproject|pixi)\.toml|(?:uv|poetry|pdm|pipfile|pixi)\.lock|pipfile"
)
_TEMPLATE_OF_CODE = re.compile(r".*\.(?:h|hpp|c|cc|cpp|cmake|pc|py|sh|json|ya?ml|toml)\.in")
_DEPENDENCY_DIRECTORIES = frozenset({"requirements", "constraints"})
_SET_ASIDE = re.compile(
    r"(?i)[._]?(third.?party|external|vendor(ed)?|archived?|legacy|deprecated|retired|old|backups?)"
)
_STATEMENT = re.compile(rb"^[ \t]*([^#\s].*)", re.MULTILINE)
_LIKE_A_REQUIREMENT = re.compile(rb"--?[a-z]|\.{0,2}/|[\w+]+://|\w[\w.-]*(?:\[[^\]]*\])?\s*(?:[=<>~!@;#]|$)")
_SHEBANG = re.compile(rb"#![^\n]*sh\b")
_HINTS_OF_ROCM = (b"rocm", b"amd", b"radeon")
_FILES_OF_UV = frozenset({"uv.lock", "uv.toml"})
_USES_UV = re.compile(rb"uv pip |\[tool\.uv\b")
_INSTALL = re.compile(rb"pip(?![a-z])[\s\S]{0,200}?(?:install|sync)")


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
    for position, listed in enumerate(walk(directory, root)):
        if listed.error:
            yield DiscoveredFile(os.path.normpath(listed.path), None, None, listed.error)
        yield from _files_in(listed, root, is_first=position == 0)


def may_install_with_uv(root: Path, requirements_file: str) -> bool:
    """Whether a repository uses uv, and none of its scripts and guides hands this file to pip."""
    name = re.escape(os.fsencode(os.path.basename(requirements_file)))
    by_pip = re.compile(rb"(?<!uv )\bpip[\d.]* install .*" + name)
    uses_uv = False
    for directory in walk(root, root):
        uses_uv |= not _FILES_OF_UV.isdisjoint(directory.entries)
        for entry, kind in _with_kinds(directory.entries.values(), ["", *directory.relative.split("/")[:-1]]):
            data = read_bytes(entry.path, SIZE_LIMIT) or b""
            if kind and by_pip.search(data):
                return False
            uses_uv |= _USES_UV.search(data) is not None
    return uses_uv


def is_passed_over(tool: str, files: Iterable[DiscoveredFile]) -> bool:
    """Whether some of these scripts and guides install with pip, and none with a tool such as uv or Poetry."""
    texts = [read_bytes(found.path, SIZE_LIMIT) or b"" for found in files if found.kind]
    return bool(texts) and not any(re.search(rf"\b{tool} (?:sync|install|run)\b".encode(), text) for text in texts)


def doubt_about(path: str, relative: str) -> str | None:
    """Say why a file that a search has found may be no part of how the project is installed on ROCm."""
    *directories, name = relative.split("/")
    if aside := next(filter(_SET_ASIDE.fullmatch, directories), None):
        return f"it lies in {aside}, and so may not be in use"
    if names_rocm(relative) and not may_be_for_rocm(path, "/".join([*directories[-1:], name])):
        return "only a directory far above it speaks of ROCm"
    return None


def is_prose(path: str) -> bool:
    """Whether it is a text file most of whose lines are not those of a requirements file."""
    if not path.lower().endswith((".txt", ".in")):
        return False
    lines = _STATEMENT.findall((read_bytes(path, SIZE_LIMIT) or b"").replace(b"\0", b""))
    return bool(lines) and 2 * sum(bool(_LIKE_A_REQUIREMENT.match(line)) for line in lines) <= len(lines)


def is_another_tools(found: DiscoveredFile) -> bool:
    """Whether a file only has the name of pip's or conda's. Build tools for C++ have a requirements.txt too."""
    if found.path.endswith((".yml", ".yaml")):
        data = read_bytes(found.path, SIZE_LIMIT)
        return data is not None and b"dependencies" not in data.replace(b"\0", b"")
    return is_prose(found.path) and found.platform is not Platform.ROCM


def platform_of_path(path_from_root: str) -> Platform | None:
    return platform_of_last(path_from_root.split("/"))


def _files_in(directory: Directory, root: Path, *, is_first: bool) -> Iterator[DiscoveredFile]:
    """Yield the files worth parsing. The first directory's dependency files always are, being the project's own."""
    for entry, kind in _with_kinds(directory.entries.values(), ["", *directory.relative.split("/")[:-1]]):
        path = directory.relative + entry.name
        is_read_anyway = is_first and kind is None
        is_wanted = is_read_anyway or may_be_for_rocm(entry.path, path, kind)
        if is_wanted and (not directory.ignores(entry.name) or is_tracked(root, path)):
            yield DiscoveredFile(os.path.normpath(entry.path), kind, platform_of_path(path))


def _with_kinds(
    entries: Iterable[os.DirEntry[str]], directories: Sequence[str]
) -> Iterator[tuple[os.DirEntry[str], ScriptKind | None]]:
    """Yield the scripts with their kinds, and the dependency files with None."""
    for entry in entries:
        name = entry.name
        if name.endswith(".py") or not entry.is_file(follow_symlinks=False):
            continue
        if (kind := kind_by_name(name, directories[-1])) or _is_dependency_file(name, directories):
            yield entry, kind
        elif "." not in name and _SHEBANG.match(read_bytes(entry.path, 128) or b""):
            yield entry, ScriptKind.SHELL


def _is_dependency_file(name: str, directories: Sequence[str]) -> bool:
    if name.endswith((".txt", ".in")) and not _DEPENDENCY_DIRECTORIES.isdisjoint(directories):
        return True
    return bool(_DEPENDENCY_FILE.fullmatch(name.lower())) and not _TEMPLATE_OF_CODE.fullmatch(name)


def may_be_for_rocm(path: str, relative: str, kind: ScriptKind | None = None) -> bool:
    data = read_bytes(path, SIZE_LIMIT)
    if data is None:
        return True  # so that it is reported
    data = data.replace(b"\0", b"").lower()  # without its zero bytes, UTF-16 is searched as ASCII is
    if not names_rocm(relative) and not _mentions_rocm(data):
        return False
    return kind is None or _INSTALL.search(data) is not None


def _mentions_rocm(data: bytes) -> bool:
    """Whether lower-case bytes name ROCm. The plain search is far quicker than the pattern, and rules out most."""
    return any(hint in data for hint in _HINTS_OF_ROCM) and names_rocm(data.decode("latin-1"))
