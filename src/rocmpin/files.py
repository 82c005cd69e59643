"""Reading text as people save it, and writing it all or not at all."""

from __future__ import annotations

import codecs
import contextlib
import os
import re
import stat
import sys
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import tomli

from rocmpin.errors import InputError, InstallError
from rocmpin.limits import MOST_DIGITS, MOST_LINES, find_overlong_number

SIZE_LIMIT = 64 * 1024 * 1024
STDIN = "<stdin>"
# UTF-32 comes before UTF-16, whose little-endian mark is the start of its own.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


class TextFile(NamedTuple):
    """A file's text, and what it takes to write it back the same way."""

    name: str
    raw: str
    encoding: str = "utf-8"
    mark: bytes = b""

    @property
    def text(self) -> str:
        """The text with every line ending in a line feed."""
        return self.raw.replace("\r\n", "\n").replace("\r", "\n") if "\r" in self.raw else self.raw

    def encode(self, raw: str) -> bytes:
        return self.mark + raw.encode(self.encoding, errors="replace")


def detect_encoding(head: bytes) -> tuple[str, bytes]:
    """The encoding that a file's first bytes show, and its byte order mark."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding, mark
    # With no mark, UTF-16 shows by the zero byte beside each ASCII character.
    if re.match(rb"([^\0]\0){2}", head):
        return "utf-16-le", b""
    if re.match(rb"(\0[^\0]){2}", head):
        return "utf-16-be", b""
    return "utf-8", b""


def read_text(path: str | Path) -> TextFile:
    """Read a file, or standard input for `-`."""
    name = STDIN if path == "-" else str(path)
    file = _decode(name, _read_bytes(path, name))
    check_text(file)
    return file


def check_text(file: TextFile) -> None:
    """Refuse what no reader could cope with, so that none has to."""
    raw, name = file.raw, file.name
    if "\0" in raw:
        raise InputError("is not a text file: it holds a NUL byte", name, _line_at(raw, raw.index("\0")))
    if max(raw.count("\n"), raw.count("\r")) > MOST_LINES:
        raise InputError(f"has more than the limit of {MOST_LINES:,} lines", name)
    if (offset := find_overlong_number(raw)) is not None:
        raise InputError(f"has a number of more than the limit of {MOST_DIGITS} digits", name, _line_at(raw, offset))


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _read_bytes(path: str | Path, name: str) -> bytes:
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as stream:
            data = stream.read(SIZE_LIMIT + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot be read: {getattr(error, 'strerror', None) or error}", name) from None
    if len(data) > SIZE_LIMIT:
        raise InputError("is larger than the limit of 64 MiB", name)
    return data


def _decode(name: str, data: bytes) -> TextFile:
    encoding, mark = detect_encoding(data[:4])
    body = data[len(mark) :]
    try:
        return TextFile(name, body.decode(encoding), encoding, mark)
    except UnicodeDecodeError as error:
        if encoding != "utf-8":
            raise InputError(f"is not valid {encoding.upper()} at byte {error.start + len(mark)}", name) from None
    # A Windows code page, most likely in a comment. Latin-1 writes the same bytes back.
    return TextFile(name, body.decode("latin-1"), "latin-1", mark)


def parse_toml(file: TextFile) -> dict[str, Any]:
    try:
        return tomli.loads(file.text)
    except tomli.TOMLDecodeError as error:
        raise InputError(f"invalid TOML: {error.msg}", file.name, error.lineno) from None
    except (RecursionError, ValueError) as error:
        raise InputError(f"invalid TOML: {error}", file.name) from None


def digest_of(path: Path, algorithm: str) -> str:
    import hashlib

    # An index that still gives MD5 must be readable on a machine that forbids it for security's sake.
    hasher = hashlib.new(algorithm, usedforsecurity=False)
    with open(path, "rb") as stream:
        while block := stream.read(1024 * 1024):
            hasher.update(block)
    return hasher.hexdigest()


def sha256_of(path: Path) -> str:
    with open(path, "rb") as stream:
        return str(hash_stream(stream).hexdigest())


def has_sha256(path: Path, sha256: str) -> bool:
    """False too if the file cannot be read."""
    try:
        return sha256_of(path) == sha256
    except OSError:
        return False


def hash_stream(stream: BinaryIO) -> Any:
    """A SHA-256 hasher that has been fed the rest of the stream."""
    import hashlib

    hasher = hashlib.sha256()
    while block := stream.read(1024 * 1024):
        hasher.update(block)
    return hasher


def write_atomically(path: Path, data: bytes, *, durable: bool = True, mode: int = 0o666) -> None:
    """Replace a file in one step, keeping its mode and any symbolic link to it. Raises `OSError`.

    `mode`, less the umask, is for a file that is new.
    """
    if path.exists() and not path.is_file() and not path.is_dir():
        path.write_bytes(data)  # a device or a pipe, which must not be replaced
        return
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            stream.write(data)
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        with contextlib.suppress(FileNotFoundError):
            draft.chmod(stat.S_IMODE(path.stat().st_mode))
        os.replace(draft, path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def save(path: Path, data: bytes) -> None:
    """Write a file that the user asked for."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)
    except OSError as error:
        raise InstallError(f"{path}: cannot be written: {error.strerror}") from None
