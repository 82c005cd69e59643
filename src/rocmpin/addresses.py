"""What can be read from an address or a file name without asking anyone."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

from packaging.version import InvalidVersion, Version

from rocmpin.model import normalize

SDIST_SUFFIXES = (".tar.gz", ".zip", ".tar.bz2", ".tar.xz", ".tgz", ".tar")
# Up to the last @ before the path. The second form is a password with spaces in it, which pip accepts.
_USERINFO = re.compile(r"(?<=://)(?:[^/\s]*|[^/\s:@]+:[^/\n@]{0,200}(?<! ))@")
_SECRET_QUERY = re.compile(r"([?&][\w.-]*(?:token|key|secret|sig|password|credential)[\w.-]*=)[^&\s'\"]+", re.I)
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://|file:")
_SHA256_FRAGMENT = re.compile(r"[#&]sha256=([0-9a-fA-F]{64})")
_PROJECT = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")


def without_credentials(text: str) -> str:
    """Drop the user and password from every address in the text."""
    return _USERINFO.sub("", text)


def without_secrets(text: str) -> str:
    """As `without_credentials`, and mask signed queries too: for what is shown, not for what is fetched."""
    return _SECRET_QUERY.sub(r"\1****", without_credentials(text))


def is_url(text: str) -> bool:
    return _SCHEME.match(text) is not None


def as_url(text: str, base: Path | None = None) -> str:
    """An address as it is, or a path as a `file:` address."""
    if is_url(text):
        return text
    path = (base or Path()) / os.path.expanduser(text)
    return Path(os.path.realpath(path)).as_uri()


def local_path(url: str) -> Path | None:
    """The path of a `file:` address, or None for any other."""
    if not url.startswith("file:"):
        return None
    return Path(unquote(re.sub(r"^file:(//(localhost)?)?", "", url.partition("#")[0])))


def split_hash(url: str) -> tuple[str, str | None]:
    """The address without its fragment, and the SHA-256 that the fragment gave."""
    found = _SHA256_FRAGMENT.search(url)
    return url.partition("#")[0], found[1].lower() if found else None


def filename_of(url: str) -> str:
    path = url.partition("#")[0].partition("?")[0]
    return unquote(path).rstrip("/").rpartition("/")[2]


def parse_filename(filename: str) -> tuple[str, Version] | None:
    """The project and version that a wheel's or an sdist's name gives."""
    if "/" in filename or "\0" in filename:
        return None
    if filename.endswith(".whl"):
        parts = filename.split("-")
        if len(parts) not in (5, 6):  # name, version, perhaps a build number, and three tags
            return None
        return _parse_release(parts[0], parts[1])
    for suffix in SDIST_SUFFIXES:
        if filename.endswith(suffix):
            name, _, version = filename.removesuffix(suffix).rpartition("-")
            return _parse_release(name, version)
    return None


@lru_cache(maxsize=8192)
def _parse_release(name: str, version: str) -> tuple[str, Version] | None:
    """Remembered, as a release has many files; one object for them all also makes sorting them quick."""
    if not _PROJECT.fullmatch(name):
        return None
    try:
        return normalize(name), Version(version)
    except InvalidVersion:
        return None
