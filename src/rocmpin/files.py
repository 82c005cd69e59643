"""Files and paths: reading text as people save it, writing all or nothing, and telling that a file is unchanged."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
import sys
import time
from collections.abc import Iterator
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import tomli
import webencodings

from rocmpin.errors import MOST_DIGITS, MOST_LINES, InputError, InstallError, UsageError, find_overlong_number

# Reading text as people save it, and writing it all or not at all.


SIZE_LIMIT = 64 * 1024 * 1024
STDIN = "<stdin>"
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


class TextFile(NamedTuple):
    """A file's text, and what it takes to write it back the same way."""

    name: str
    raw: str
    """With its own line ends. A byte that is not valid, as from a Windows code page, is kept as a surrogate."""
    encoding: str = "utf-8"
    mark: bytes = b""

    @property
    def with_line_feeds(self) -> str:
        """`raw` with every line ending in a line feed."""
        return self.raw.replace("\r\n", "\n").replace("\r", "\n") if "\r" in self.raw else self.raw

    @property
    def text(self) -> str:
        """What a parser reads: `with_line_feeds`, and U+FFFD for each surrogate, which most parsers refuse."""
        text = self.with_line_feeds
        return text if text.isascii() else _UNDECODED_BYTE.sub("\ufffd", text)

    def encode(self, raw: str) -> bytes:
        return self.mark + raw.encode(self.encoding, errors="surrogateescape")


def read_text(path: str | Path) -> TextFile:
    """Read a file, or standard input for `-`."""
    name = STDIN if path == "-" else str(path)
    return decode_file(name, _read_bytes(path, name))


def decode_file(name: str, data: bytes) -> TextFile:
    """A file is UTF-8, unless its byte order mark says UTF-16. Raises `InputError`."""
    try:
        raw, encoding = webencodings.decode(data, "utf-8", errors="surrogateescape")
        body = raw.encode(encoding.name, errors="surrogateescape")
    except UnicodeError:  # in UTF-8, every stray byte can be kept
        raise InputError("is not valid UTF-16", name) from None
    file = TextFile(name, raw, encoding.name, mark=data.removesuffix(body))
    _check_text(file)
    return file


def _check_text(file: TextFile) -> None:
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
    """Replace a file in one step. Raises `OSError`.

    Symbolic links to it stay, and so do its owner, mode and extended attributes as far as we may set them. Another
    hard link keeps the old content. `mode`, less the umask, is for a file that is new.
    """
    if path.exists() and not path.is_file() and not path.is_dir():
        path.write_bytes(data)  # a device or a pipe, which must not be replaced
        return
    path = Path(os.path.realpath(path))
    with _draft_of(path, data, durable=durable, mode=mode) as draft:
        os.replace(draft, path)


def save(path: Path, data: bytes) -> None:
    """Write a file that the user asked for. One that exists keeps its owner, mode, extended attributes and links."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.is_file():
            write_atomically(path, data)
        elif not _replace_unnoticed(real := Path(os.path.realpath(path)), data):
            _overwrite(real, data)
    except OSError as error:
        raise InstallError(f"{path}: cannot be written: {error.strerror}") from None


def _replace_unnoticed(path: Path, data: bytes) -> bool:
    """Replace a file in one step, if nothing but its content would differ afterwards. Says whether it did."""
    if path.stat().st_nlink > 1:
        return False
    with _draft_of(path, data) as draft:
        if _Attributes.of(draft) != _Attributes.of(path):
            return False
        try:
            os.replace(draft, path)
        except OSError as error:
            if error.errno != errno.EBUSY:  # a file that is mounted into a container
                raise
            return False
    return True


def _overwrite(path: Path, data: bytes) -> None:
    """Write into the file itself. Meanwhile its old content is in a copy beside it, which outlasts a power cut."""
    old = path.read_bytes()
    with open(path, "r+b", buffering=0) as stream, _draft_of(path, old) as copy:
        try:
            _fill(stream, data)
        except BaseException:
            try:
                _fill(stream, old)
            except OSError as error:
                kept = copy.rename(copy.with_suffix(".orig"))
                raise OSError(error.errno, f"{error.strerror}; its old content is in {kept}") from None
            raise


def _fill(stream: BinaryIO, data: bytes) -> None:
    """Truncating comes last, so that the old content's room on the disk is there for putting it back."""
    stream.seek(0)
    while data:
        data = data[stream.write(data) :]
    stream.truncate()
    os.fsync(stream.fileno())


@contextlib.contextmanager
def _draft_of(path: Path, data: bytes, *, durable: bool = True, mode: int = 0o666) -> Iterator[Path]:
    """A temporary file beside `path` that holds the data, with as many of that one's attributes as we may set."""
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        attributes, mode = _Attributes.of(path), 0o600  # private until it has the file's own mode
    except FileNotFoundError:
        attributes = None
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            stream.write(data)
            stream.flush()
            if attributes and os.name == "posix":
                attributes.give_to(stream.fileno())
            if durable:
                os.fsync(stream.fileno())
        yield draft
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


class _Attributes(NamedTuple):
    """What a file has beside its content. An access control list is one of its extended attributes."""

    owner: int
    group: int
    mode: int
    extended: dict[str, bytes]

    @classmethod
    def of(cls, path: Path) -> _Attributes:
        status, extended = path.stat(), {}
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # not every file system has them
                extended = {name: os.getxattr(path, name) for name in os.listxattr(path)}
        return cls(status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode), extended)

    def give_to(self, descriptor: int) -> None:
        """Set those that we may on an open file. The mode is last, since a change of owner clears the set-id bits."""
        with contextlib.suppress(OSError):
            os.chown(descriptor, -1, self.group)  # which a member of the group may do too
            os.chown(descriptor, self.owner, -1)
        for name, value in self.extended.items():
            with contextlib.suppress(OSError):
                os.setxattr(descriptor, name, value)
        os.chmod(descriptor, self.mode)


# Tell that a file is unchanged without reading it.


LONGEST_TICK = 2 * 10**9
"""Of any file system's clock, in nanoseconds. An edit in the tick of the one before does not move the ctime."""
_STARTED = time.time_ns()


class Stamp(NamedTuple):
    """What `stat` says of a file. The cache stores the fields in this order."""

    size: int
    mode: int
    owner: int
    group: int
    inode: int
    modified: int
    changed: int
    """The ctime. Every edit moves it and no tool can set it back, but a new or removed hard link moves it too."""

    @classmethod
    def of(cls, path: str | Path) -> Stamp:
        found = os.lstat(path)
        return cls(
            found.st_size, found.st_mode, found.st_uid, found.st_gid, found.st_ino, found.st_mtime_ns, found.st_ctime_ns
        )

    def looks_like(self, other: Stamp) -> bool:
        """The same size, mode and owners."""
        return (self.size, self.mode, self.owner, self.group) == (other.size, other.mode, other.owner, other.group)

    def equals_but_for_ctime(self, other: Stamp) -> bool:
        return self._replace(changed=other.changed) == other


def trusted_before(note: str | Path, written_in_boot: str) -> int:
    """The stamps in a note count only if their ctime is below this.

    A file system's clock ticks as seldom as once a second, so a file that was stamped in the tick in which the note
    was written may have been edited since with no change of ctime. A power cut can lose contents and keep the stamp.
    """
    try:
        return os.stat(note).st_mtime_ns if written_in_boot == this_boot() else 0
    except OSError:
        return 0


def may_have_changed_in_this_run(path: Path) -> bool:
    return max(path.stat().st_ctime_ns, path.lstat().st_ctime_ns) > _STARTED - LONGEST_TICK


def has_added_attributes(path: Path) -> bool:
    """As `setfattr` and `setcap` add. Others, such as SELinux's label, are the system's own and on every file."""
    try:
        return any(name.startswith(("user.", "security.capability")) for name in os.listxattr(path))
    except OSError:
        return False  # the file system has none


@cache
def this_boot() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return os.urandom(16).hex()  # so no other run's stamps are trusted


# Where the cache is.


LAYOUT = "v1"
"""The directory under the root that holds the sections. A change to what they hold gets a new one."""


def cache_root() -> Path:
    if chosen := os.environ.get("ROCMPIN_CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()
    from platformdirs import user_cache_path

    return user_cache_path("rocmpin", appauthor=False)


# How an environment gets its files from the store.


class LinkMode(Enum):
    """Where the file system cannot do what a mode names, the environment gets files of its own."""

    AUTO = "auto"
    """A reflink. Never a hard link, through which one environment could change another."""
    REFLINK = "reflink"
    HARDLINK = "hardlink"
    COPY = "copy"

    @classmethod
    def parse(cls, text: str | None) -> LinkMode:
        try:
            return cls(text or "auto")
        except ValueError:
            raise UsageError(f"{text!r} is not a link mode", hint="choose auto, reflink, hardlink or copy") from None


# Questions about paths that the swap, its recovery and a repair ask.


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def is_directory(path: Path) -> bool:
    """A link to a directory is not one: it moves as a file does."""
    return path.is_dir() and not path.is_symlink()


def is_bytecode(path: Path) -> bool:
    return path.parent.name == "__pycache__" and path.suffix == ".pyc"


def source_of(path: Path) -> Path:
    """The source that a bytecode file was compiled from. Any other file stands for itself."""
    return path.parent.with_name(f"{path.name.partition('.')[0]}.py") if is_bytecode(path) else path


def same_bytes(first: Path, second: Path) -> bool:
    import filecmp

    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)
