"""What a wheel holds, read from its archive and checked before anything is unpacked."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rocmpin.errors import InstallError
from rocmpin.model import normalize
from rocmpin.wheels import (
    BadWheel,
    CoreMetadata,
    is_encrypted,
    is_executable,
    open_wheel,
    parse_metadata,
    read_dist_info,
)

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

_SCHEME_KEYS = ("purelib", "platlib", "scripts", "headers", "data")
_SCRIPT_GROUPS = ("console_scripts", "gui_scripts")
_LEADS_OUTSIDE = re.compile(r"^[/\\]|(^|[/\\])\.\.($|[/\\])")
_CALLABLE = re.compile(r"(?P<module>[\w.]+)\s*:\s*(?P<function>[\w.]+)\s*(\[.*\])?")


class Member(NamedTuple):
    """A file in the archive."""

    name: str
    size: int
    crc: int
    is_executable: bool
    method: int
    """How it is compressed."""
    offset: int
    """Of its header in the archive."""
    packed_size: int


class EntryPoint(NamedTuple):
    """A script that the installer has to write."""

    name: str
    module: str
    function: str


class Contents(NamedTuple):
    """The store keeps these fields, and theirs, in this order."""

    metadata: CoreMetadata
    info: str
    """The name of its .dist-info folder."""
    is_purelib: bool
    entry_points: Sequence[EntryPoint]
    members: Sequence[Member]

    @classmethod
    def from_json(cls, stored: Any) -> Contents:
        (name, version, requires, extras, *rest), info, is_purelib, entry_points, members = stored
        metadata = CoreMetadata(name, version, tuple(requires), tuple(extras), *rest)
        return cls(metadata, info, is_purelib, [*map(EntryPoint._make, entry_points)], [*map(Member._make, members)])

    @property
    def size(self) -> int:
        return sum(member.size for member in self.members)

    @property
    def source_size(self) -> int:
        """The part of `size` that is Python source. Its bytecode is about as large."""
        return sum(member.size for member in self.members if member.name.endswith(".py"))


def scheme_of(name: str) -> tuple[str | None, str]:
    """Which of an environment's folders a member goes to, and its path in there. None stands for the wheel's root."""
    top, _, rest = name.partition("/")
    if not top.endswith(".data"):
        return None, name
    key, _, path = rest.partition("/")
    return key, path


def read_contents(path: Path) -> Contents:
    """Refuses a wheel that cannot be installed, or would write outside the environment."""
    try:
        with open_wheel(path) as archive:
            metadata = parse_metadata(read_dist_info(archive, "METADATA"))
            info = _info_folder(archive, metadata.name)
            entry_points = _entry_points(archive, info)
            for name in (*archive.namelist(), *(script.name for script in entry_points)):
                if _LEADS_OUTSIDE.search(name):
                    raise InstallError(f"{path.name} would write outside the environment: {name}")
            return Contents(metadata, info, _is_purelib(archive), entry_points, _members(archive))
    except BadWheel as error:
        raise InstallError(f"{path.name}: {error}") from None


def _info_folder(archive: ZipFile, project: str) -> str:
    tops = {name.partition("/")[0] for name in archive.namelist()}
    folders = sorted(top for top in tops if top.endswith(".dist-info"))
    if len(folders) != 1 or not normalize(folders[0]).startswith(project):
        raise BadWheel(f"it must have one .dist-info folder, named after {project}, and has {', '.join(folders)}")
    return folders[0]


def _is_purelib(archive: ZipFile) -> bool:
    from installer.utils import parse_metadata_file

    fields = parse_metadata_file(read_dist_info(archive, "WHEEL").decode(errors="replace"))
    version = fields.get("Wheel-Version", "").strip()
    if version.partition(".")[0] != "1":
        raise BadWheel(f"its Wheel-Version is {version or 'missing'}, and only 1.x can be installed")
    return fields.get("Root-Is-Purelib", "").strip().lower() == "true"


def _entry_points(archive: ZipFile, info: str) -> list[EntryPoint]:
    """Read line by line, as pip's importlib.metadata does: configparser refuses files that pip installs."""
    if f"{info}/entry_points.txt" not in archive.namelist():
        return []
    scripts, group = [], ""
    for line in map(str.strip, read_dist_info(archive, "entry_points.txt").decode(errors="replace").splitlines()):
        if line.startswith("["):
            group = line.strip("[] ")
        elif group in _SCRIPT_GROUPS and line and not line.startswith(("#", ";")):
            name, _, value = map(str.strip, line.partition("="))
            target = _CALLABLE.fullmatch(value)
            if not target or not name or "\0" in name:
                raise BadWheel(f"its script {line!r} is not of the form `name = module:function`")
            scripts.append(EntryPoint(name, target["module"], target["function"]))
    return scripts


def _members(archive: ZipFile) -> list[Member]:
    """Of two with one name the later counts, as it does for pip."""
    members = (_member(file) for file in archive.infolist() if not file.filename.endswith("/"))
    by_name = {member.name: member for member in members}
    _check_folders(by_name)
    return list(by_name.values())


def _check_folders(names: Collection[str]) -> None:
    for folder in sorted({name.rpartition("/")[0] for name in names}):
        while folder:
            if folder in names:
                raise BadWheel(f"it has {folder} both as a file and as a folder")
            folder = folder.rpartition("/")[0]


def _member(file: ZipInfo) -> Member:
    name = posixpath.normpath(file.filename)
    key, path = scheme_of(name)
    if key is not None and not (key in _SCHEME_KEYS and path):
        raise BadWheel(f"its file {name} is in none of the folders {', '.join(_SCHEME_KEYS)}")
    if is_encrypted(file):
        raise BadWheel("it is encrypted")
    return Member(
        name, file.file_size, file.CRC, is_executable(file), file.compress_type, file.header_offset, file.compress_size
    )
