"""What a wheel, or an installed copy of one, says about itself."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from rocmpin.files import SIZE_LIMIT
from rocmpin.model import normalize

if TYPE_CHECKING:
    from zipfile import ZipFile

_FIELD = re.compile(r"^(name|version|requires-dist|requires-python|provides-extra|summary):[ \t]*(.*)$", re.I | re.M)


class BadWheel(ValueError):
    pass


class CoreMetadata(NamedTuple):
    name: str
    version: str
    requires: tuple[str, ...]
    extras: tuple[str, ...]
    requires_python: str
    summary: str = ""


def parse_metadata(data: bytes) -> CoreMetadata:
    """The few fields that matter. The email parser would cost a warm run more than resolving does."""
    head = data.replace(b"\r\n", b"\n").partition(b"\n\n")[0].decode(errors="replace")
    fields: dict[str, list[str]] = {}
    for key, value in _FIELD.findall(re.sub(r"\n[ \t]+", " ", head)):
        fields.setdefault(key.lower(), []).append(value.strip())
    if "name" not in fields or "version" not in fields:
        raise BadWheel("its METADATA has no name or version")
    return CoreMetadata(
        normalize(fields["name"][0]),
        fields["version"][0],
        tuple(fields.get("requires-dist", ())),
        tuple(map(normalize, fields.get("provides-extra", ()))),
        fields.get("requires-python", [""])[0],
        fields.get("summary", [""])[0],
    )


@contextmanager
def open_wheel(source: Path | IO[bytes]) -> Iterator[ZipFile]:
    """Raises `BadWheel` for whatever is wrong with the archive, also while it is being read."""
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(source) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError) as error:
        raise BadWheel(f"it is not a sound zip archive: {error}") from None


def read_dist_info(archive: ZipFile, filename: str) -> bytes:
    members = [
        m for m in archive.infolist() if m.filename.endswith(f".dist-info/{filename}") and m.filename.count("/") == 1
    ]
    if len(members) != 1:
        raise BadWheel(f"it has {len(members)} .dist-info/{filename} files, not one")
    if members[0].file_size > SIZE_LIMIT:
        raise BadWheel(f"its {filename} is larger than the limit of 64 MiB")
    if members[0].flag_bits & 1:
        raise BadWheel("it is encrypted")
    return archive.read(members[0])


def record_hash(sha256: str) -> str:
    """A hexadecimal SHA-256 as RECORD writes it."""
    import base64

    return "sha256=" + base64.urlsafe_b64encode(bytes.fromhex(sha256)).rstrip(b"=").decode()


def parse_record(data: bytes) -> dict[str, tuple[str, int | None]]:
    """Each path of a RECORD file, with its hash and size where they are given."""
    import csv

    try:
        rows = [[*row, "", ""] for row in csv.reader(data.decode(errors="surrogateescape").splitlines()) if row]
    except csv.Error as error:
        raise BadWheel(f"its RECORD is malformed: {error}") from None
    return {row[0]: (row[1], int(row[2]) if row[2].isdecimal() else None) for row in rows if row[0]}
