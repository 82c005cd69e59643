"""What an sdist, or a project's folder, says about itself and its build, read without running any of it."""

from __future__ import annotations

import contextlib
import re
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import tomli

from rocmpin.files import SIZE_LIMIT
from rocmpin.model import Requirement, normalize
from rocmpin.variables import as_literal
from rocmpin.wheels import BadWheel, CoreMetadata, parse_metadata

# Below the top folder. The egg-info of a project with a `src` layout lies one deeper.
_TELLING_FILE = re.compile(
    r"(?:\./)?[^/]+/(?:(PKG-INFO|pyproject\.toml|setup\.py)|(?:[^/]+/)?[^/]+\.egg-info/(requires\.txt))"
)
_IMPORT = re.compile(r"^[ \t]*(?:import|from)[ \t]+(\w+)", re.M)
_DEFAULT_BUILD_REQUIREMENTS = (Requirement("setuptools"), Requirement("wheel"))


class SdistContents(NamedTuple):
    metadata: CoreMetadata | None
    """As it was where the sdist was made. A build elsewhere may come to other requirements."""
    build_requirements: tuple[Requirement, ...]
    setup_imports: frozenset[str]
    """What setup.py imports, which many need without declaring it."""

    def needs_of(self, packages: Collection[str]) -> set[str]:
        """Those of the packages that the build declares or imports."""
        declared = {requirement.name for requirement in self.build_requirements}
        return (declared | self.setup_imports).intersection(packages)


def read_sdist(path: Path) -> SdistContents:
    """What cannot be read is left out, for the build to complain of."""
    files: dict[str, bytes] = {}
    with contextlib.suppress(tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError):
        files = dict(_from_zip(path) if zipfile.is_zipfile(path) else _from_tar(path))
    return _contents(files)


def read_folder(folder: Path) -> SdistContents:
    files = {}
    for name in ("pyproject.toml", "setup.py"):
        with contextlib.suppress(OSError):
            files[name] = (folder / name).read_bytes()
    return _contents(files)


def _contents(files: Mapping[str, bytes]) -> SdistContents:
    imports = _IMPORT.findall(files.get("setup.py", b"").decode(errors="replace"))
    return SdistContents(_metadata(files), _build_requirements(files), frozenset(imports))


def _from_tar(path: Path) -> Iterator[tuple[str, bytes]]:
    with tarfile.open(path) as archive:
        for member in archive:
            name = _telling_name(member.name, member.size)
            if name and member.isfile() and (stream := archive.extractfile(member)):
                yield name, stream.read()


def _from_zip(path: Path) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if name := _telling_name(member.filename, member.file_size):
                yield name, archive.read(member)


def _telling_name(path: str, size: int) -> str | None:
    match = _TELLING_FILE.fullmatch(path)
    return match[1] or match[2] if match and size <= SIZE_LIMIT else None


def _metadata(files: Mapping[str, bytes]) -> CoreMetadata | None:
    try:
        metadata = parse_metadata(files.get("PKG-INFO", b""))
    except BadWheel:
        return None
    if metadata.requires:
        return metadata
    # Until 2023 setuptools kept the requirements out of PKG-INFO.
    requires = _egg_requirements(files.get("requires.txt", b"").decode(errors="replace"))
    return metadata._replace(requires=tuple(map(as_literal, requires)))


def _egg_requirements(text: str) -> Iterator[str]:
    """A heading such as `[cli:python_version < "3.11"]` gives the lines below it an extra, a marker or both."""
    conditions: list[str] = []
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("["):
            extra, _, marker = line.strip("[]").partition(":")
            conditions = [f"({marker})"] if marker else []
            if extra:
                conditions.append(f'extra == "{normalize(extra)}"')
        else:
            yield f"{line} ; {' and '.join(conditions)}" if conditions else line


def _build_requirements(files: Mapping[str, bytes]) -> tuple[Requirement, ...]:
    try:
        requires = tomli.loads(files["pyproject.toml"].decode())["build-system"]["requires"]
        return tuple(Requirement.parse(as_literal(text)) for text in requires)
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        return _DEFAULT_BUILD_REQUIREMENTS
